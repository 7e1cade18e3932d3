"""Servers for tests. Each is bound to loopback, and cannot outlive its time limit."""

import logging
import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

from werkzeug.serving import make_server
from werkzeug.wrappers import Request

LOOPBACK = "127.0.0.1"
SMALL_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
TIME_LIMIT = 860


def free_ports(count):
    probes = [socket.create_server((LOOPBACK, 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


def free_port():
    return free_ports(1)[0]


@contextmanager
def serving(handle):
    """Gives the address at which threads of this process answer with `handle(request)`."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server(LOOPBACK, 0, Request.application(handle), threaded=True)
    limit = threading.Timer(TIME_LIMIT, server.shutdown)
    for thread in (threading.Thread(target=server.serve_forever, args=(0.05,)), limit):
        thread.daemon = True
        thread.start()
    try:
        yield f"http://{LOOPBACK}:{server.server_port}"
    finally:
        limit.cancel()
        server.shutdown()


class Program:
    """A server in a process group of its own, writing to `log`. The keywords are those of Popen."""

    def __init__(self, *command, log, time_limit=TIME_LIMIT, **keywords):
        self.log = log
        with log.open("w") as output:
            self._process = subprocess.Popen(
                ["timeout", "-s", "KILL", str(time_limit), *map(str, command)],
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **keywords,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        """With the processes that it started."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait(30)

    def wait_for(self, port):
        self.wait_until(lambda: socket.create_connection((LOOPBACK, port), 1).close(), OSError)

    def wait_until(self, attempt, *failures):
        """Until `attempt` raises none of `failures`."""
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(*failures):
                return attempt()
            time.sleep(0.2)
        raise RuntimeError(f"The server did not start:\n{self.log.read_text()[-4000:]}")
