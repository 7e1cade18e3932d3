"""A progress bar."""

from __future__ import annotations

import sys


def is_watched() -> bool:
    """Whether this process is attached to a terminal or a notebook."""
    ipython = sys.modules.get("IPython")
    in_notebook = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())


class Bar:
    """Draws nothing unless `shown`."""

    def __init__(self, label: str, total: int, shown: bool) -> None:
        self._bar = None
        if shown and total:
            from tqdm import tqdm  # its text form also draws in notebooks, with no widget package

            self._bar = tqdm(desc=label, total=total, unit=" rows", unit_scale=True, smoothing=0.05)

    def extend(self, rows: int) -> None:
        if self._bar is not None:
            self._bar.total += rows

    def move_to(self, rows: int) -> None:
        if self._bar is not None:
            self._bar.update(max(min(rows, self._bar.total) - self._bar.n, 0))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
