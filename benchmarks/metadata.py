"""What metadata costs as files and history grow."""

from __future__ import annotations

import gc
import shutil
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

import spark_de as de
from benchmarks.launch import ask_peers
from benchmarks.measure import Recorder
from spark_de.commit.apply.delta import Delta
from spark_de.commit.apply.manifests import ManifestWriter
from spark_de.commit.apply.snapshots import write_snapshot
from spark_de.commit.change import RowChange
from spark_de.format.metadata.manifest import DataFile, Partition
from spark_de.format.types import DataType
from spark_de.read.scan import planner, query
from spark_de.table.context import context_of

SCHEMA = "part int, " + ", ".join(f"c{n} long" for n in range(10))
FILES = 100_000
PARTITIONS = 100
#: Of the tables that are backfilled.
PARTITION_FILES = 10
FILE_ROWS = 100
BACKFILLS = 9


def create(path: Path) -> de.Table:
    options = {"target-file-row-num": FILE_ROWS}
    return de.Table.create(path, SCHEMA, partition_by=["part"], options=options, local=True)


def real_files(path: Path, part: int, rows: int) -> list[DataFile]:
    """They lie in the folder of the table at `path`, which does not list them yet."""
    twin = create(path.with_name("twin"))
    twin.append(dict.fromkeys(twin.schema.names, np.arange(rows)) | {"part": np.full(rows, part)})
    files = context_of(twin).state().files()
    shutil.move(Path(twin.path, f"part={part}"), path)
    shutil.rmtree(twin.path)
    return files


def copies(model: DataFile, part: int, count: int) -> list[DataFile]:
    """Planning opens no data file, so one real file's entry serves under many names."""
    placed = model.changed(partition=Partition.of([part], [DataType("INT")]))
    return [placed.changed(name=f"data-{part}-{n}.parquet") for n in range(count)]


def add(table: de.Table, files: Iterable[DataFile]) -> None:
    """Commit as an append does, but without looking whether the files exist."""
    state = context_of(table).state()
    sequence = state.snapshot_id + 1
    delta = Delta(state.next_row_id)
    for file in files:
        delta.added.append(
            file.changed(first_row_id=delta.next_row_id, min_sequence=sequence, max_sequence=sequence)
        )
        delta.next_row_id += file.row_count
    result = de.WriteResult(snapshot_id=sequence)
    snapshot = write_snapshot(RowChange(state, "APPEND"), state, delta, result, ManifestWriter(state))
    assert state.log.publish_snapshot(snapshot, state.snapshot)


def planning(out: str, scratch: Path) -> None:
    path = scratch / "default.db" / "planning"
    table = create(path)
    (model,) = real_files(path, 1, 1)
    for part in range(PARTITIONS):
        add(table, copies(model, part, FILES // PARTITIONS))
    del table  # with the manifests that it has read

    def plan(where: str) -> tuple[int, int]:
        state = context_of(de.Table(path)).state()
        pieces = planner.plan_scan(state, query.bind_filter(state.schema, where, "UTC"))
        return len(pieces), sum(map(len, state.log._entries.values()))

    record = Recorder(out, "spark-de", "100,000 files")
    record.time(
        "plan one partition",
        lambda n: plan("part = 7"),
        check=lambda n, found: (found[0], FILES // PARTITIONS),
    )
    record.note("entries read for one partition", value=plan("part = 7")[1])
    record.trace("plan a tenth", lambda: plan(f"part < {PARTITIONS // 10}"))
    functions = {"spark-de": "our_plan", "pypaimon": "pypaimon_plan"}
    ask_peers(out, record.data, {system: (name, path, FILES) for system, name in functions.items()})


def table_of(files: int, path: Path) -> int:
    """Gives the one partition whose files are real. It shares its manifest with its neighbours."""
    table = create(path)
    parts = range(files // PARTITION_FILES)
    chosen = parts[len(parts) * 5 // 9]
    real = real_files(path, chosen, PARTITION_FILES * FILE_ROWS)
    for some in np.array_split(parts, 10):
        own = (real if part == chosen else copies(real[0], part, len(real)) for part in some.tolist())
        add(table, (file for each in own for file in each))
    return chosen


def backfill(path: Path, part: int, column: str) -> None:
    """Another writer commits meanwhile, or there would be no conflict to look for."""
    pending = [{"part": [-1]}]

    def twice(batch: pa.RecordBatch) -> np.ndarray:
        with suppress(IndexError):
            de.Table(path, local=True).append(pending.pop())
        return 2 * batch["c0"].to_numpy()

    table = de.Table(path, local=True)
    table.backfill(column, twice, inputs=["c0"], dtype="long", where=f"part = {part}", version="1")


def backfills(out: str, scratch: Path) -> None:
    """The two tables take turns, and are opened anew each time."""
    sizes = {"a thousand files": 1000, "a million files": 1_000_000}
    chosen = {name: table_of(files, scratch / name) for name, files in sizes.items()}
    seconds: dict[str, list[float]] = {name: [] for name in sizes}
    for run in range(BACKFILLS):
        for name, part in chosen.items():
            gc.collect()
            started = time.perf_counter()
            backfill(scratch / name, part, f"new{run}")
            seconds[name].append(time.perf_counter() - started)
    for name, part in chosen.items():
        filled = de.Table(scratch / name, local=True).count(f"part = {part} AND new{BACKFILLS - 1} = 2 * c0")
        assert filled == PARTITION_FILES * FILE_ROWS
        Recorder(out, "spark-de", "one partition").note(f"backfill, {name}", seconds=seconds[name])


def commits(out: str, scratch: Path) -> None:
    """The mean of 30 commits, so that it includes a manifest merge. The two tables take turns."""
    row = pa.table({"id": [1]})
    tables = {}
    for count in (20, 2000):
        tables[count] = de.Table.create(scratch / f"commits-{count}", "id long", local=True)
        for _ in range(count - 15):
            tables[count].append(row)
    seconds = dict.fromkeys(tables, 0.0)
    for _ in range(30):
        for count, table in tables.items():
            started = time.perf_counter()
            de.Table(table.path, local=True).append(row)
            seconds[count] += (time.perf_counter() - started) / 30
    for count, mean in seconds.items():
        Recorder(out, "spark-de", "one-row appends").note(f"commit {count}", seconds=[mean])


if __name__ == "__main__":
    for topic in (planning, backfills, commits):
        topic(sys.argv[1], Path(sys.argv[2]))
