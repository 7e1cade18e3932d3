"""The same work without Spark: spark-de, Lance, pypaimon, and bare pyarrow as the floor."""

from __future__ import annotations

import os
import shutil
import sys
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.data import Data
from benchmarks.measure import QUICK_RUNS, QUOTED_RUNS, Recorder
from benchmarks.turns import next_work

#: The rows that every system's function gets at once.
BATCH_ROWS = 2**17


def score_of(batch: pa.RecordBatch, offset: int) -> pa.Array:
    return pa.array(batch.column(0).to_numpy() * 2.0 + batch.column(1).to_numpy() + offset)


def warm(folder: Path) -> Callable[[], None]:
    """Gives a function that reads the folder's files once. The kernel may evict those that lie unused for minutes."""

    @cache
    def read_all() -> None:
        for file in folder.rglob("*.parquet"):
            with file.open("rb") as stream:
                while stream.read(2**23):
                    pass

    return read_all


class System:
    #: The package whose version is noted.
    package: str | None = None
    merges = False

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def load(self, parts: Iterable[pa.Table], partition: str | None) -> None:
        raise NotImplementedError

    def scan(self, columns: list[str] | None = None) -> pa.Table:
        raise NotImplementedError

    def prepare_backfill(self) -> None:
        raise NotImplementedError

    def backfill(self, inputs: list[str], offset: int) -> None:
        raise NotImplementedError

    def merge(self, source: pa.Table, keys: list[str]) -> None:
        raise NotImplementedError

    def more(self, data: Data, record: Recorder) -> None:
        """Work that only some systems take part in."""


class Floor(System):
    """Plain Parquet files with zstd. A backfill reads the inputs and writes a file beside each."""

    package = "pyarrow"

    def load(self, parts: Iterable[pa.Table], partition: str | None) -> None:
        self.folder.mkdir(parents=True)
        for number, part in enumerate(parts):
            pq.write_table(
                part, self.folder / f"rows-{number:03}.parquet", compression="zstd", row_group_size=BATCH_ROWS
            )

    def scan(self, columns: list[str] | None = None) -> pa.Table:
        files = sorted(self.folder.glob("score-*" if columns == ["score"] else "rows-*"))
        return pq.read_table(files, columns=columns)

    def prepare_backfill(self) -> None:
        for file in self.folder.glob("score-*"):
            file.unlink()

    def backfill(self, inputs: list[str], offset: int) -> None:
        def one(file: Path) -> None:
            schema = pa.schema([("score", pa.float64())])
            out = file.with_name(f"score-{file.name}")
            with pq.ParquetWriter(out, schema, compression="zstd", use_dictionary=False) as writer:
                for batch in pq.ParquetFile(file).iter_batches(BATCH_ROWS, columns=inputs):
                    writer.write_batch(pa.record_batch([score_of(batch, offset)], schema))

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(one, self.folder.glob("rows-*")))

    def more(self, data: Data, record: Recorder) -> None:
        """A fold must at least copy every file, durably."""

        def copy(file: Path) -> None:
            with file.open("rb") as old, (self.folder / f"{uuid.uuid4().hex}-copy").open("wb") as new:
                shutil.copyfileobj(old, new, 2**23)
                new.flush()
                os.fsync(new.fileno())

        def copy_all(number: int) -> None:
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(copy, self.folder.glob("*.parquet")))

        if data.partition:
            next_work()  # in which the others update embeddings
        record.time("fold", copy_all, before=warm(self.folder), runs=QUOTED_RUNS, at_least=QUOTED_RUNS)


class SparkDe(System):
    merges = True
    options: ClassVar[dict[str, str]] = {}

    def load(self, parts: Iterable[pa.Table], partition: str | None) -> None:
        import spark_de

        for number, part in enumerate(parts):
            if not number:
                self.table = spark_de.Table.create(
                    self.folder, part.schema, partition_by=partition or (), options=self.options, local=True
                )
            self.table.append(part)

    def scan(self, columns: list[str] | None = None) -> pa.Table:
        return self.table.to_arrow(columns)

    def prepare_backfill(self) -> None:
        if "score" in self.table.schema.names:
            self.table.drop_column("score")

    def backfill(self, inputs: list[str], offset: int) -> None:
        self.table.backfill(
            "score",
            lambda batch: score_of(batch, offset),
            inputs=inputs,
            dtype="double",
            batch_size=BATCH_ROWS,
        )

    def merge(self, source: pa.Table, keys: list[str]) -> None:
        self.table.merge(source, on=keys).when_matched_update({"score": "s.score"}).execute()

    def more(self, data: Data, record: Recorder) -> None:
        if data.partition:
            self.update_embeddings(record)
        total = pc.sum(self.scan(["score"])["score"])

        def kept(number: int, result: object) -> tuple[Any, Any]:
            return pc.sum(self.scan(["score"])["score"]), total

        read_once = warm(self.folder)

        def unfold() -> None:
            read_once()
            self.table.update({"score": "score + 0"})

        record.time(
            "fold",
            lambda n: self.table.compact(),
            folder=self.folder,
            check=kept,
            before=unfold,
            runs=QUOTED_RUNS,
            at_least=QUOTED_RUNS,
        )

    def update_embeddings(self, record: Recorder) -> None:
        """Each run meets another group, at another place."""

        def row_ids(number: int) -> list[int]:
            return list(range(1000 + 54_321 * number, 1100 + 54_321 * number))

        def vectors(number: int) -> list[list[float]]:
            return [[float(number)] * 384] * 100

        def update(number: int) -> None:
            self.table.update_by_row_id(pa.table({"_ROW_ID": row_ids(number), "embedding": vectors(number)}))

        def updated(number: int, result: object) -> tuple[Any, Any]:
            return self.table.take(row_ids(number), ["embedding"])["embedding"].to_pylist(), vectors(number)

        record.time(
            "update 100 embeddings", update, folder=self.folder, check=updated, before=warm(self.folder)
        )


class Uncompressed(SparkDe):
    options: ClassVar[dict[str, str]] = {"file.compression": "none"}

    def more(self, data: Data, record: Recorder) -> None:
        """The rest is measured at the default compression only."""


class Lance(System):
    package = "pylance"
    merges = True
    #: The metadata of every field, by which Lance chooses its encoding.
    encoding: ClassVar[dict[str, str]] = {}

    def load(self, parts: Iterable[pa.Table], partition: str | None) -> None:
        import lance

        for number, part in enumerate(parts):
            if "embedding" in part.column_names:  # Lance's own layout for vectors
                vectors = part["embedding"].cast(pa.list_(pa.float32(), 384))
                part = part.drop_columns("embedding").append_column("embedding", vectors)
            part = part.cast(pa.schema(field.with_metadata(self.encoding) for field in part.schema))
            self.dataset = lance.write_dataset(part, self.folder, mode="append" if number else "create")

    def scan(self, columns: list[str] | None = None) -> pa.Table:
        return self.dataset.to_table(columns)

    def prepare_backfill(self) -> None:
        if "score" in self.dataset.schema.names:
            self.dataset.drop_columns(["score"])

    def backfill(self, inputs: list[str], offset: int) -> None:
        import lance

        schema = pa.schema([pa.field("score", pa.float64(), metadata=self.encoding)])
        function = lance.batch_udf(schema)(lambda batch: pa.record_batch([score_of(batch, offset)], schema))
        self.dataset.add_columns(function, read_columns=inputs, batch_size=BATCH_ROWS)

    def merge(self, source: pa.Table, keys: list[str]) -> None:
        merge = self.dataset.merge_insert(keys).when_matched_update_all()
        merge.write_mode("rewrite_columns").execute(source)


class LanceZstd(Lance):
    encoding: ClassVar[dict[str, str]] = {
        "lance-encoding:compression": "zstd",
        "lance-encoding:compression-level": "1",
    }


class PyPaimon(System):
    package = "pypaimon"
    options: ClassVar[dict[str, str]] = {"row-tracking.enabled": "true", "data-evolution.enabled": "true"}

    def __init__(self, folder: Path) -> None:
        from pypaimon import CatalogFactory

        super().__init__(folder)
        self.catalog = CatalogFactory.create({"warehouse": str(folder)})
        self.name = "default.t"

    def load(self, parts: Iterable[pa.Table], partition: str | None) -> None:
        from pypaimon import Schema

        self.catalog.create_database("default", True)
        for part in parts:
            schema = Schema.from_pyarrow_schema(
                part.schema, partition_keys=[partition] * bool(partition), options=self.options
            )
            self.catalog.create_table(self.name, schema, True)
            builder = self.catalog.get_table(self.name).new_batch_write_builder()
            writer = builder.new_write()
            writer.write_arrow(part)
            builder.new_commit().commit(writer.prepare_commit())

    def scan(self, columns: list[str] | None = None) -> pa.Table:
        builder = self.catalog.get_table(self.name).new_read_builder()
        builder = builder.with_projection(columns) if columns else builder
        return builder.new_read().to_arrow(builder.new_scan().plan().splits())

    def prepare_backfill(self) -> None:
        from pypaimon.schema.data_types import AtomicType
        from pypaimon.schema.schema_change import SchemaChange

        if "score" not in self.catalog.get_table(self.name).field_names:
            self.catalog.alter_table(
                self.name, [SchemaChange.add_column("score", AtomicType("DOUBLE"))], False
            )

    def backfill(self, inputs: list[str], offset: int) -> None:
        builder = self.catalog.get_table(self.name).new_batch_write_builder()

        def shard(number: int) -> list[Any]:
            update = builder.new_update().with_update_type(["score"])
            update.with_read_projection(inputs)
            updator = update.new_shard_updator(number, 2)
            for batch in updator.arrow_reader():
                updator.update_by_arrow_batch(pa.record_batch({"score": score_of(batch, offset)}))
            return list(updator.prepare_commit())

        with ThreadPoolExecutor(2) as pool:
            builder.new_commit().commit([message for part in pool.map(shard, range(2)) for message in part])


class PyPaimonRust(PyPaimon):
    package = "pypaimon-rust"
    options: ClassVar[dict[str, str]] = PyPaimon.options | dict.fromkeys(
        ("scan.native-plan.enabled", "read.native.enabled", "write.native.enabled", "commit.native.enabled"),
        "true",
    )


SYSTEMS = {
    "floor": Floor,
    "spark-de": SparkDe,
    "spark-de, uncompressed": Uncompressed,
    "Lance": Lance,
    "Lance, zstd": LanceZstd,
    "pypaimon": PyPaimon,
    "pypaimon, Rust": PyPaimonRust,
}
#: On the data `long`, where a run takes seconds, these do only the work in which they are close.
ON_LONG = ("spark-de", "Lance, zstd")


def run(system: System, data: Data, record: Recorder) -> None:
    def total(column: str, table: pa.Table) -> tuple[int, Any]:
        return table.num_rows, pc.sum(table[column]).as_py()

    def scanned(number: int, table: pa.Table) -> tuple[Any, Any]:
        return total(data.a, table), (data.rows, data.sum_a)

    def filled(number: int, result: object) -> tuple[Any, Any]:
        return total("score", system.scan(["score"])), (
            data.rows,
            2 * data.sum_a + data.sum_b + number * data.rows,
        )

    def time_merge(work: str, share: str, right: int) -> None:
        source = pq.read_table(data.source(share))

        def merged(number: int, result: object) -> tuple[Any, Any]:
            return total("score", system.scan(["score"])), (data.rows, right)

        record.time(
            work,
            lambda n: system.merge(source, data.keys),
            folder=system.folder,
            check=merged,
            runs=QUICK_RUNS,
        )

    two = [data.a, data.b]
    system.load(map(pq.read_table, sorted(Path(data.files).iterdir())), data.partition)
    is_long = data.name == "long"
    if not is_long:
        record.time("scan all", lambda n: system.scan(), check=scanned, in_one_turn=True)
    pa.default_memory_pool().release_unused()
    record.time("scan 2", lambda n: system.scan(two), check=scanned, runs=QUICK_RUNS)
    record.time(
        "backfill",
        lambda n: system.backfill(two, n),
        folder=system.folder,
        check=filled,
        before=system.prepare_backfill,
        runs=QUICK_RUNS,
    )
    if is_long:
        system.prepare_backfill()
        system.backfill(two, 0)
        time_merge("merge 1%", "sparse", 2 * data.sum_a + data.sum_b - data.sparse_gain)
    else:
        for work, share, gain in (("merge 100%", "all", 0), ("merge 1%", "sparse", data.sparse_gain)):
            if system.merges:
                time_merge(work, share, data.sum_b + gain)
            else:
                next_work()
        system.more(data, record)
    shutil.rmtree(system.folder)


def main(system: str, out: str, scratch: str, folder: str, label: str) -> None:
    """The results name the data by `label`."""
    kind = SYSTEMS[system]
    if kind.package:
        Recorder(out, system, "").note("version", text=f"{kind.package} {version(kind.package)}")
    data = Data.load(folder)
    run(kind(Path(scratch, system, data.name)), data, Recorder(out, system, label))


if __name__ == "__main__":
    main(*sys.argv[1:])
