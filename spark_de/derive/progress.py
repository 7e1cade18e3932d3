"""A progress bar. Workers may be on other machines, so they report through small files."""

from __future__ import annotations

import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from spark_de.errors import StorageError
from spark_de.storage import Store

_INTERVAL = 0.5


def is_watched() -> bool:
    """Whether this process is attached to a terminal or a notebook."""
    ipython = sys.modules.get("IPython")
    in_notebook = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())


class Reporter:
    """One task's count of rows. Without a folder it writes nothing."""

    def __init__(self, store: Store, folder: str | None) -> None:
        self._store, self._path = store, folder and f"{folder}/progress/{uuid.uuid4().hex}.rows"
        self._before, self._due = 0, 0.0

    def advance(self, rows: int) -> None:
        """`rows` counts from the start of the current unit."""
        if self._path and time.monotonic() >= self._due:
            with suppress(StorageError):
                self._store.replace(self._path, b"%d" % (self._before + rows))
            self._due = time.monotonic() + _INTERVAL * (1 if self._store.is_local else 10)

    def finish(self, rows: int) -> None:
        self._before += rows
        self.advance(0)


class Bar:
    """Draws nothing unless `shown`."""

    def __init__(self, label: str, total: int, shown: bool) -> None:
        self._bar = None
        if shown and total:
            from tqdm import tqdm  # its text form also draws in notebooks, with no widget package

            self._bar = tqdm(desc=label, total=total, unit=" rows", unit_scale=True, smoothing=0.05)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    @contextmanager
    def following(self, store: Store, folder: str, rows: int) -> Iterator[None]:
        """Move on by `rows` while the block runs, as the reports in `folder` come in."""
        bar, stop = self._bar, threading.Event()
        if bar is None:
            yield
            return
        before = bar.n

        def follow() -> None:
            while not stop.wait(_INTERVAL * (1 if store.is_local else 10)):
                with suppress(FileNotFoundError, StorageError, ValueError):
                    names = [name for name in store.list(f"{folder}/progress") if name.endswith(".rows")]
                    done = sum(int(store.read(f"{folder}/progress/{name}")) for name in names)
                    bar.update(max(before + min(done, rows) - bar.n, 0))

        thread = threading.Thread(target=follow, name="spark-de-progress", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
        bar.update(before + rows - bar.n)
