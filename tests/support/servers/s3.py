"""An S3 server on loopback: moto, in a process of its own that cannot outlive its time limit.

Import the `s3` fixture into a test module or a conftest to use it.
"""

import json
import logging
import os
import select
import subprocess
import sys
import threading
import time
import urllib.request
import uuid
from collections import Counter
from io import BytesIO

import pytest

KEY = "dummy-access-key"
SECRET = "dummy/Secret+0123456789"


class S3Server:
    """A context manager. The server stops on exit, when this process dies, or at `time_limit`."""

    bucket = "tables"

    def __init__(self, time_limit=1800):
        self._time_limit = time_limit

    @classmethod
    def at(cls, endpoint):
        """A server that another process has started."""
        server = cls()
        server.endpoint = endpoint
        return server

    def __enter__(self):
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        self._process = subprocess.Popen(
            [sys.executable, "-I", __file__, str(self._time_limit)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        try:
            ready = select.select([self._process.stdout], [], [], 60)[0]
            port = self._process.stdout.readline() if ready else b""
            if not port:
                raise RuntimeError("The S3 server did not start.")
            self.endpoint = f"http://127.0.0.1:{int(port)}"
            self._request("PUT", self.bucket)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate(timeout=30)

    @property
    def storage_options(self):
        return {"endpoint_url": self.endpoint, "key": KEY, "secret": SECRET, "region": "us-east-1"}

    def new_location(self):
        return f"s3://{self.bucket}/{uuid.uuid4().hex}"

    def counts(self):
        """Requests by GET, HEAD, PUT, POST, DELETE and LIST since `reset`."""
        return Counter(self._control()["counts"])

    def bytes_read(self, extension=None):
        """Bytes of objects sent since `reset`: of all, or of those with an extension such as ".blob"."""
        sent = self._control()["bytes_read"]
        return sum(sent.values()) if extension is None else sent.get(extension, 0)

    def access_keys(self):
        """Those that have signed a request since `reset`."""
        return set(self._control()["access_keys"])

    def reset(self):
        """Zero the counts and undo `configure`."""
        self._control(**_initial_state())

    def configure(self, *, latency=0.0, ignore_if_none_match=False, lose_answers=0, deny=False):
        """Delay each request by `latency` seconds; overwrite despite If-None-Match; answer 500 to
        the next `lose_answers` conditional puts after storing them; or refuse every request with
        a message that quotes the credentials."""
        self._control(
            latency=latency, ignore_if_none_match=ignore_if_none_match, lose_answers=lose_answers, deny=deny
        )

    def _control(self, **changes):
        return json.loads(self._request("POST", "_control", json.dumps(changes).encode()))

    def _request(self, method, path, data=None):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        request = urllib.request.Request(f"{self.endpoint}/{path}", data, method=method)
        with opener.open(request, timeout=60) as response:
            return response.read()


@pytest.fixture(scope="session")
def s3():
    with S3Server() as server:
        yield server


def _initial_state():
    faults = {"latency": 0.0, "ignore_if_none_match": False, "lose_answers": 0, "deny": False}
    return {"counts": {}, "bytes_read": {}, "access_keys": {}, **faults}


def _application():
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.wrappers import Request, Response

    moto = create_backend_app("s3")
    state = _initial_state()
    lock = threading.Lock()  # moto checks If-None-Match and then writes, so requests take turns

    def error(status, code, message):
        return Response(f"<Error><Code>{code}</Code><Message>{message}</Message></Error>", status)

    @Request.application
    def application(request):
        if request.path == "/_control":
            with lock:
                state.update(json.loads(request.get_data()))
                return Response(json.dumps(state))
        time.sleep(state["latency"])
        body = request.get_data()  # before the lock: a client may be killed halfway through
        environ = {**request.environ, "wsgi.input": BytesIO(body), "CONTENT_LENGTH": str(len(body))}
        with lock:
            kind = "LIST" if "list-type" in request.args else request.method
            state["counts"][kind] = state["counts"].get(kind, 0) + 1
            if request.authorization:
                state["access_keys"][request.headers["Authorization"].partition("=")[2].partition("/")[0]] = (
                    True
                )
            if state["deny"]:
                return error(403, "AccessDenied", f"{KEY} may not sign with {SECRET}")
            if state["ignore_if_none_match"]:
                environ.pop("HTTP_IF_NONE_MATCH", None)
            response = Response.from_app(moto, environ, buffered=True)
            if kind == "GET":
                extension = os.path.splitext(request.path)[1]
                sent = state["bytes_read"]
                sent[extension] = sent.get(extension, 0) + len(response.get_data())
            if kind == "PUT" and "HTTP_IF_NONE_MATCH" in environ and state["lose_answers"]:
                state["lose_answers"] -= 1
                return error(500, "InternalError", "The answer was lost.")
            return response

    return application


def _serve(time_limit):
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, _application(), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    select.select([sys.stdin], [], [], time_limit)  # stdin closes when the parent dies
    os._exit(0)


if __name__ == "__main__":
    _serve(float(sys.argv[1]))
