"""SIGTERM, by which schedulers stop a job, gets the same orderly stop as Ctrl-C."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


@contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    """The block gets a `KeyboardInterrupt`, and then the process exits. A second SIGTERM ends it at once.

    A program that handles the signal itself is left alone. Python hands signals to the main thread only.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    has_come = False

    def interrupt(number: int, frame: object) -> NoReturn:
        nonlocal has_come
        has_come = True
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if has_come:
            raise SystemExit(128 + signal.SIGTERM) from None
