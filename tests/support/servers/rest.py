"""Paimon's own REST server, from its test jar, behind a gateway at which a test can step in."""

import http.client
import json
import os
import threading
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote_plus

from werkzeug.wrappers import Response

from tests.support import environments
from tests.support.servers.loopback import LOOPBACK, SMALL_JVM, Program, free_port, serving

TOKEN = "dummy-bearer-token"
DLF_KEY = "dummy-dlf-key"
DLF_SECRET = "dummy-dlf-secret"
OPTIONS = {"warehouse": "my warehouse~1", "token.provider": "bear", "token": TOKEN}
#: Paimon 2.1.0 has no test jar.
_JARS = (
    *("org.apache.paimon:paimon-core:2.0.0:tests", "org.apache.paimon:paimon-bundle:2.0.0"),
    *("com.squareup.okhttp3:mockwebserver:4.12.0", "com.squareup.okhttp3:okhttp:4.12.0"),
    *("com.squareup.okio:okio-jvm:3.6.0", "org.jetbrains.kotlin:kotlin-stdlib:1.9.10", "junit:junit:4.13.2"),
)
_OF_SPARK = ("hadoop-client-*", "slf4j-api-*", "commons-logging-*")


class RestServer:
    """`hook(request, forward)`, if it is set, gives each answer. `forward()` gives the server's."""

    def __init__(self, folder, port):
        self.folder = folder
        self.uri = None
        self.hook = None
        self._port = port
        self._lock = threading.Lock()  # the server keeps its state in plain maps

    def handle(self, request):
        def forward():
            answer = self._send(
                request.method, request.environ["RAW_URI"], request.get_data(), dict(request.headers)
            )
            if request.path.endswith("/tables/rename") and answer.status_code == 200:
                # The server moves the folder, but learns the new path only with the table's next change.
                new = json.loads(request.get_data())["destination"]
                self.call("POST", "databases", new["database"], "tables", new["object"], changes=[])
            return answer

        return self.hook(request, forward) if self.hook else forward()

    def call(self, method, *path, **body):
        """The server's answer, as JSON."""
        uri = "/".join(map(quote_plus, ("", "v1", "my prefix", *path)))
        answer = self._send(
            method, uri, json.dumps(body) if body else None, {"Authorization": f"Bearer {TOKEN}"}
        )
        assert answer.status_code == 200, answer.data
        return json.loads(answer.data or "{}")

    def _send(self, method, uri, body, headers):
        with self._lock, closing(http.client.HTTPConnection(LOOPBACK, self._port, timeout=60)) as connection:
            connection.request(method, uri, body or None, headers)
            answer = connection.getresponse()
            return Response(answer.read(), answer.status, content_type="application/json")


@contextmanager
def rest_server(folder):
    jars = [*environments.maven_jars(*_JARS), *environments.spark_jars(*_OF_SPARK)]
    port = free_port()
    server = RestServer(folder / "warehouse", port)
    with Program(
        *(environments.compiling_java(), *SMALL_JVM.split(), "-cp", os.pathsep.join(map(str, jars))),
        *(Path(__file__).with_name("RestServer.java"), port, server.folder),
        *(OPTIONS["warehouse"], TOKEN, DLF_KEY, DLF_SECRET),
        log=folder / "log",
    ) as java:
        java.wait_for(port)
        with serving(server.handle) as server.uri:
            yield server
