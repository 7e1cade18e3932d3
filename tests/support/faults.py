"""Make the local file system fail at a chosen call."""

import threading
from contextlib import ExitStack, contextmanager, suppress
from unittest import mock

from spark_de.storage.local import LocalBackend, _DurableFile

READS = ("read", "read_ranges", "open_input", "size", "children", "walk")
WRITES = ("open_output", "write", "close", "replace", "create", "delete", "delete_tree")


@contextmanager
def intercepted(around):
    """Every storage call goes through `around(name, arguments, call)`."""

    def wrap(name, real):
        return lambda *arguments, **keywords: around(name, arguments, lambda: real(*arguments, **keywords))

    def start(file, path, real=_DurableFile.__init__):
        real(file, path)
        file.write = wrap("write", file.write)

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(_DurableFile, "__init__", start))
        for name in {*READS, *WRITES} - {"write"}:
            owner = _DurableFile if name == "close" else LocalBackend
            stack.enter_context(mock.patch.object(owner, name, wrap(name, getattr(owner, name))))
        yield


class Fault:
    """Fails call number `at`: `before` or `after` it takes effect. An `outage` also fails all later ones."""

    def __init__(self, at=None, mode="before"):
        self.at, self.mode, self.calls, self._lock = at, mode, [], threading.Lock()

    def __call__(self, name, arguments, call):
        with self._lock:
            number = len(self.calls)
            self.calls.append(name)
        if number == self.at and self.mode != "before":
            with suppress(OSError):
                call()
        if number == self.at or (self.mode == "outage" and number > self.at):
            raise OSError("injected fault")
        return call()


class Killed(BaseException):
    pass


def kill_after(writes):
    """Nothing more reaches the store, as if the process were gone."""
    left = [writes]

    def around(name, arguments, call):
        left[0] -= name in WRITES
        if left[0] < 0:
            raise Killed
        return call()

    return intercepted(around)
