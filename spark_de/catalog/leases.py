"""Credentials that expire. Each process, a worker too, fetches its own and renews them in good time."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

from spark_de.errors import StorageError

#: As in Java: an upload that has begun keeps its credentials.
_MARGIN_SECONDS = 3600


class Lease(NamedTuple):
    values: Mapping[str, str]
    #: In epoch seconds.
    expires: float


class _Held(NamedTuple):
    lease: Lease
    renew_at: float


_held: dict[Hashable, _Held] = {}
_locks: dict[Hashable, threading.Lock] = {}


def leased(key: Hashable, fetch: Callable[[], Lease]) -> Mapping[str, str]:
    """The current credentials of `key`. While they last, a failure to renew them is no error."""
    with _locks.setdefault((os.getpid(), key), threading.Lock()):  # a fork may copy a lock that is held
        held = _held.get(key)
        if held is None or time.time() >= held.renew_at:
            try:
                lease = fetch()
            except StorageError:
                if held is None or time.time() >= held.lease.expires:
                    raise
                lease = held.lease
            left = lease.expires - time.time()
            held = _Held(lease, lease.expires - min(_MARGIN_SECONDS, left / 2))
            _held[key] = held
        return held.lease.values
