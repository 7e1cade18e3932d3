"""A peer as one long-lived process that runs snippets of Python."""

import contextlib
import os
import queue
import signal
import subprocess
import textwrap
import threading
from pathlib import Path

from tests.peers.workers.protocol import decode, encode
from tests.support.environments import environment_for

WORKERS = Path(__file__).with_name("workers")


class PeerError(Exception):
    """The peer raised. The text is its message, and `trace` its traceback."""

    def __init__(self, message, trace):
        super().__init__(message)
        self.trace = trace


class PeerLost(Exception):
    """The peer died or ran out of time. Not a PeerError, so it never passes for an expected refusal."""


class PeerProcess:
    """Starts on the first call, and again on the call after it was lost."""

    start_seconds = 180
    call_seconds = 180

    def __init__(self, python, worker, arguments, directory):
        self._command = [python, WORKERS / worker, *arguments]
        self._directory = directory
        self._process = None
        self.log = directory / "peer.log"

    def run(self, code, /, **values):
        """Run `code` with `values` in scope, and return what it assigns to `result`."""
        request = encode({"code": textwrap.dedent(code), "values": values})
        if self._process is None:
            self._start()
        reply = self._exchange(request, self.call_seconds)
        if "error" in reply:
            print(reply["trace"][-8000:])  # pytest shows it if the test fails
            raise PeerError(reply["error"][:4000], reply["trace"])
        return reply["result"]

    def close(self):
        process, self._process = self._process, None
        if process is None:
            return
        with contextlib.suppress(OSError):
            process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # the group is the peer's own, and holds its JVM
        process.wait()

    def _start(self):
        env = environment_for(self._command[0]) | {"TZ": "UTC", "SPARK_LOCAL_DIRS": str(self._directory)}
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self._directory,
                env=env,
                start_new_session=True,
            )
        self._exchange(b"", self.start_seconds)

    def _exchange(self, request, seconds):
        process, replies, line = self._process, queue.SimpleQueue(), b""

        def talk():
            try:
                process.stdin.write(request)
                process.stdin.flush()
                replies.put(process.stdout.readline())
            except (OSError, ValueError):
                replies.put(b"")

        threading.Thread(target=talk, daemon=True).start()
        what = "ended"
        try:
            line = replies.get(timeout=seconds)
        except queue.Empty:
            what = f"did not answer within {seconds} s"
        finally:
            if not line.endswith(b"\n"):  # also on an interrupt: a late reply would answer the wrong call
                process.kill()
                self.close()
        if not line.endswith(b"\n"):
            raise PeerLost(f"The peer {what}. Its log ends:\n{self.log.read_text(errors='replace')[-4000:]}")
        return decode(line)
