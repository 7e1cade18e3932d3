"""Which run works with a checkpoint. Copies of one job so keep apart, and a rerun finds a dead run's work.

A run writes its claim and then looks for others, so of two that come at once at most one stays.
"""

from __future__ import annotations

import json
import os
import socket
import time
import uuid
from contextlib import suppress
from typing import NamedTuple

from spark_de.catalog.log import Log
from spark_de.errors import Error
from spark_de.write import sidecar

RENEWAL_SECONDS = 5.0
_SILENT_SECONDS = 30.0

#: The claims of this process, which needs no clock to tell whether they are in use.
_held: set[str] = set()


class _Owner(NamedTuple):
    host: str
    process: int
    renewed: float


class Claim:
    def __init__(self, log: Log, key: str) -> None:
        self.key = key
        self.path = f"{_folder(log)}/{key}.{uuid.uuid4().hex}"
        self._log = log

    def renew(self) -> None:
        _held.add(self.path)
        owner = _Owner(socket.gethostname(), os.getpid(), time.time())
        self._log.store.replace(self.path, json.dumps(owner).encode())

    def take_over(self, *, patient: bool = False) -> bool:
        """False if another run has the checkpoint. With `patient`, one on another host must show life."""
        is_free = False
        try:
            if any(_is_alive(self._log, path, patient) for path in _paths(self._log, self.key)):
                return False
            self.renew()
            others = [path for path in _paths(self._log, self.key) if path != self.path]
            is_free = not any(_is_alive(self._log, path, False) for path in others)
            for path in others if is_free else ():
                self._log.store.delete(path)
        finally:
            if not is_free:
                self.release()
        return is_free

    def release(self) -> None:
        if self.path in _held:
            _held.discard(self.path)
            with suppress(Error, OSError):
                self._log.store.delete(self.path)


def is_claimed(log: Log, key: str, *, patient: bool = False) -> bool:
    return any(_is_alive(log, path, patient) for path in _paths(log, key))


def _folder(log: Log) -> str:
    return sidecar.folder(log, "running")


def _paths(log: Log, key: str) -> list[str]:
    return [f"{_folder(log)}/{name}" for name in log.store.list(_folder(log)) if name.startswith(f"{key}.")]


def _owner(log: Log, path: str) -> _Owner | None:
    with suppress(FileNotFoundError, ValueError, TypeError):
        host, process, renewed = json.loads(log.store.read(path))
        return _Owner(str(host), int(process), float(renewed))
    return None


def _is_alive(log: Log, path: str, patient: bool) -> bool:
    owner = _owner(log, path)
    if owner is None:
        return False
    is_here = owner.host == socket.gethostname()
    if is_here and owner.process == os.getpid():
        return path in _held
    deadline = min(owner.renewed, time.time()) + _SILENT_SECONDS
    if is_here and os.name == "posix":
        return time.time() < deadline and _exists(owner.process)
    while patient and time.time() < deadline:
        time.sleep(RENEWAL_SECONDS / 10)
        if (now := _owner(log, path)) != owner:
            return now is not None
    return time.time() < deadline


def _exists(process: int) -> bool:
    try:
        os.kill(process, 0)  # signal 0 only asks
    except PermissionError:
        return True
    except (OSError, OverflowError):
        return False
    return True
