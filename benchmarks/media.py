"""Random access, training, BLOB traffic and worker memory on 2 GB tables."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import spark_de as de
from benchmarks.launch import ask_peers
from benchmarks.measure import Recorder, consume, folder_bytes
from benchmarks.on_spark import start
from spark_de.cli.demo import flight_data

SIZE = 2 * 10**9


def image_batches() -> Iterator[pa.RecordBatch]:
    """The pictures that scikit-image ships, repeated to 2 GB."""
    folder = Path(importlib.util.find_spec("skimage").origin).parent / "data"
    files = sorted(file for file in folder.iterdir() if file.suffix in (".png", ".jpg"))
    images = pa.array([file.read_bytes() for file in files], pa.large_binary())
    for number in range(SIZE // images.nbytes + 1):
        ids = np.arange(len(files)) + number * len(files)
        yield pa.record_batch({"id": ids, "caption": [file.stem for file in files], "image": images})


def stored(path: Path, rows: pa.RecordBatchReader, options: dict[str, object]) -> de.Table:
    table = de.Table.create(path, rows.schema, options=options, local=True)
    table.append(rows)
    return table


def take(out: str, scratch: Path, name: str, table: de.Table, with_sidecars: de.Table | None = None) -> None:
    parquet = scratch / f"{name}.parquet"
    with pq.ParquetWriter(parquet, table.schema, compression="none", use_dictionary=False) as writer:
        for batch in table.to_batches():
            writer.write_batch(batch)
    count = table.count()
    calls = {
        "spark-de": ("our_take", table.path, count),
        "pypaimon": ("pypaimon_take", table.path, count),
        "Lance": ("lance_take", parquet, count),
    }
    if with_sidecars is not None:
        calls["spark-de with sidecars"] = ("our_take", with_sidecars.path, count)
    ask_peers(out, name, calls)


def epoch(out: str, scratch: Path, images: de.Table) -> None:
    calls = {
        "spark-de": ("our_epoch", images.path, images.count()),
        "Lance": ("lance_epoch", scratch / "images.parquet", images.count()),
    }
    ask_peers(out, "images", calls)


def caption(record: Recorder, table: de.Table) -> None:
    """The kernel's own count of this process's reads and writes, and the BLOB files' state before and after."""

    def traffic() -> int:
        counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
        return int(counts["rchar"]) + int(counts["wchar"])

    def blobs() -> dict[Path, tuple[int, float]]:
        return {
            file: (file.stat().st_size, file.stat().st_atime) for file in Path(table.path).rglob("*.blob")
        }

    table.update({"caption": "concat(caption, '')"})  # loads the code, whose files would be counted too
    for file in blobs():
        os.utime(file, (0, 0))  # any read would now move the access time
    before = blobs()
    start_count = traffic()
    table.update({"caption": "concat('a picture of ', caption)"})
    record.note("caption, all bytes moved", value=traffic() - start_count)
    record.note(
        "caption, BLOB bytes moved",
        value=sum(size for file, (size, at) in blobs().items() if before.get(file) != (size, at)),
    )
    record.note("table bytes", value=folder_bytes(table.path))


def memory(out: str, scratch: Path, images: de.Table) -> None:
    random = np.random.default_rng(0)
    width = 384
    options = {"target-file-size": "100 gb"}
    group = de.Table.create(
        scratch / "one-group", "id long, embedding array<float>", options=options, local=True
    )
    offsets = np.arange(10_001, dtype=np.int32) * width
    vectors = (
        pa.ListArray.from_arrays(offsets, random.standard_normal(10_000 * width, np.float32))
        for _ in range(145)
    )
    batches = (pa.record_batch([pa.array(range(10_000)), each], group.schema) for each in vectors)
    group.append(pa.RecordBatchReader.from_batches(group.schema, batches))
    assert group.files().num_rows == 1 and folder_bytes(group.path) > SIZE
    spark = start({})
    record = Recorder(out, "spark-de", "one 2 GB group")
    table = de.Table(group.path, spark=spark)

    def first(batch: pa.RecordBatch) -> np.ndarray:
        return batch["embedding"].flatten().to_numpy()[::width]

    record.time("scan", lambda n: consume(spark.read.format("paimon_de").load(group.path)), runs=1)
    record.time(
        "backfill", lambda n: table.backfill("first", first, inputs=["embedding"], dtype="float"), runs=1
    )
    every = spark.read.format("paimon_de").option("columns", "id, caption, image").load(images.path)
    Recorder(out, "spark-de", "images").time("scan", lambda n: consume(every), runs=1)


def main(out: str, scratch: Path) -> None:
    flights = flight_data("flights").drop_columns("time_hour")
    flights = flights.append_column("id", [np.arange(len(flights))])
    database = scratch / "default.db"
    plain = stored(database / "flights", flights.to_reader(), {})
    sidecars = stored(
        database / "sidecars", flights.to_reader(), {"data-evolution.row-sidecar.enabled": True}
    )
    take(out, scratch, "flights", plain, sidecars)
    rows = pa.RecordBatchReader.from_batches(next(image_batches()).schema, image_batches())
    images = stored(database / "images", rows, {"blob-field": "image"})
    take(out, scratch, "images", images)
    epoch(out, scratch, images)
    caption(Recorder(out, "spark-de", "images"), images)
    memory(out, scratch, images)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
