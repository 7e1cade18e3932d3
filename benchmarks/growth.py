"""Ten times the columns, snapshots, schemas, added columns, partitions or groups: what does that do to the time?"""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import spark_de as de
from benchmarks.measure import Works, in_turns
from spark_de.format.metadata.schema import decode_schema

DATA = "growth"

#: Sets a table up at some size, and gives the works on it by name.
Axis = Callable[[Path, int], dict[str, Callable[[], Any]]]


def columns(path: Path, size: int) -> dict[str, Callable[[], Any]]:
    data = pa.table({f"c{n}": [1, 2] for n in range(size)})
    table = de.Table.create(path, data.schema, local=True)
    table.append(data)
    return {
        "read": lambda: de.Table(path, local=True).to_arrow(),
        "update all": lambda: table.update(dict.fromkeys(data.schema.names, 0)),
        "append": lambda: table.append(data),
    }


def snapshots(path: Path, size: int) -> dict[str, Callable[[], Any]]:
    table = de.Table.create(path, "id long", local=True)
    for _ in range(size):
        table.append({"id": [1]})
    return {
        "history": lambda: de.Table(path, local=True).history(),
        "changes": lambda: de.Table(path, local=True).changes(0),
    }


def schemas(path: Path, size: int) -> dict[str, Callable[[], Any]]:
    table = de.Table.create(path, "id long", local=True)
    for number in range(size):
        table.set_options({"note": number})
        table.append({"id": [1]})
    return {"read": lambda: de.Table(path, local=True).to_arrow()}


def additions(path: Path, size: int) -> dict[str, Callable[[], Any]]:
    """Each added column brings a file and a longer schema."""
    table = de.Table.create(path, "id long", local=True)
    table.append({"id": [1, 2]})
    for number in range(size):
        table.with_column(f"c{number}", "id")

    def first_read() -> None:
        """As in a new process, which has no schema decoded."""
        decode_schema.cache_clear()
        de.Table(path, local=True).to_arrow(["c0"])

    return {"first read": first_read, "add one": lambda: table.with_column(f"new{table.version}", "id")}


def partitions(path: Path, size: int) -> dict[str, Callable[[], Any]]:
    data = pa.table({"id": np.arange(3 * size), "p": np.arange(3 * size) % size})
    table = de.Table.create(path, data.schema, partition_by=["p"], local=True)
    return {
        "overwrite": lambda: table.overwrite(data),
        "update": lambda: table.update({"id": "id + 1"}),
    }


def groups(path: Path, size: int) -> dict[str, Callable[[], Any]]:
    table = de.Table.create(path, "id long", options={"target-file-row-num": 10}, local=True)
    table.append({"id": np.arange(10 * size)})
    return {
        "backfill": lambda: table.backfill("twice", lambda batch: batch["id"], inputs=["id"], dtype="long"),
        "delete": lambda: table.delete(f"id % 10 = {table.version % 10}"),
    }


#: With the smaller of its two sizes.
AXES: dict[Axis, int] = {
    columns: 300,
    snapshots: 100,
    schemas: 60,
    additions: 40,
    partitions: 100,
    groups: 100,
}


def main(out: str, scratch: str) -> None:
    for axis, small in AXES.items():
        folder = Path(scratch, axis.__name__)
        few = axis(folder / "few", small)
        many = axis(folder / "many", 10 * small)
        for name in few:
            works: Works = {
                (DATA, "spark-de", f"{name}, few {axis.__name__}"): few[name],
                (DATA, "spark-de", f"{name}, ten times the {axis.__name__}"): many[name],
            }
            in_turns(out, works, runs=5, warm_ups=1)
        shutil.rmtree(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
