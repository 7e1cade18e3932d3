"""The finished parts of a large group, noted so that another attempt at their task need not compute them again."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import NamedTuple

from spark_de.backfill.calls.function import Failure
from spark_de.storage import Store
from spark_de.write.parts import Spill


class FinishedPart(NamedTuple):
    spills: list[Spill]
    failures: list[Failure]
    #: Its rows that have a value or a failure.
    rows: int


def record(store: Store, scratch: str, rows: range, part: FinishedPart) -> None:
    store.replace(_path(scratch, rows), json.dumps(part).encode())


def find(store: Store, scratch: str, rows: range) -> FinishedPart | None:
    with suppress(FileNotFoundError, ValueError, TypeError):
        spills, failures, count = json.loads(store.read(_path(scratch, rows)))
        return FinishedPart([Spill(*each) for each in spills], [Failure(*each) for each in failures], count)
    return None


def _path(scratch: str, rows: range) -> str:
    return f"{scratch}/parts/{rows.start}.json"
