"""Hold off Python's cycle collector while a plan builds many objects that form no cycles.

It would walk all of them again and again, which takes as long as decoding the manifests.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY = 2000


@contextmanager
def collector_paused(objects: int) -> Iterator[None]:
    """Only the caller that turned the collector off turns it on, so threads and a user's own choice are safe."""
    pause = objects >= _MANY and gc.isenabled()
    if pause:
        gc.disable()
    try:
        yield
    finally:
        if pause:
            gc.enable()
