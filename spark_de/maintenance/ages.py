"""The `older_than` argument."""

from __future__ import annotations

import time
from datetime import datetime, timedelta

from spark_de.errors import InvalidInput
from spark_de.format import options

#: An age, as a timedelta or as text such as "7 d", or a moment.
Age = timedelta | datetime | str


def cutoff(older_than: Age) -> float:
    """The moment that it stands for, in epoch seconds."""
    if isinstance(older_than, datetime):
        return older_than.timestamp()
    if isinstance(older_than, timedelta) and older_than >= timedelta(0):
        return time.time() - older_than.total_seconds()
    # Paimon takes a bare number for milliseconds, which nobody means here.
    if isinstance(older_than, str) and not older_than.strip().isdigit():
        try:
            return time.time() - options.seconds(older_than)
        except ValueError:
            pass
    raise InvalidInput(
        f"`older_than` is {older_than!r}, but it must be an age such as timedelta(days=7) or '7 d', "
        "or a datetime."
    )
