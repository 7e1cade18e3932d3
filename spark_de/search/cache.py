"""What a process keeps from one search for the next.

A key names the files that its value came from. Those never change, so no value goes stale.
"""

from __future__ import annotations

import threading
from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import Any

from cachetools import LRUCache

KEPT_BYTES = 256 * 2**20
_ENTRY_BYTES = 1024  # a key and its bookkeeping

_lock = threading.Lock()
_kept: LRUCache[Hashable, tuple[Any, int]] = LRUCache(KEPT_BYTES, getsizeof=lambda entry: entry[1])


def find(key: Hashable) -> Any:
    """None if nothing is kept under the key."""
    with _lock:
        entry = _kept.get(key)
    return entry and entry[0]


def keep(key: Hashable, value: Any, size: int) -> None:
    with _lock, suppress(ValueError):  # it is larger than all the room
        _kept[key] = (value, size + _ENTRY_BYTES)


def forget(keys: Iterable[Hashable]) -> None:
    with _lock:
        for key in keys:
            _kept.pop(key, None)
