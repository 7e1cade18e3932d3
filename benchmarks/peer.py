"""The parts of the single topics that each system runs in a process and environment of its own."""

from __future__ import annotations

import gc
import sys
from bisect import bisect_left
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from benchmarks.measure import QUICK_RUNS, Recorder


def picks(rows: int, number: int) -> list[int]:
    """1,000 random row ids, different in each run. Every table has them in its `id` column too."""
    return sorted(np.random.default_rng(number).choice(rows, 1000, replace=False).tolist())


EPOCH_BATCH = 256


def time_take(record: Recorder, rows: int, take: Any) -> None:
    def check(number: int, table: Any) -> tuple[Any, Any]:
        return sorted(table["id"].to_pylist()), picks(rows, number)

    asked = [picks(rows, number) for number in range(QUICK_RUNS)]
    record.time("take", lambda number: take(asked[number]), check=check, runs=QUICK_RUNS)


def _pypaimon_table(path: str) -> Any:
    from pypaimon import CatalogFactory

    folder = Path(path)
    return CatalogFactory.create({"warehouse": str(folder.parents[1])}).get_table(f"default.{folder.name}")


def pypaimon_plan(record: Recorder, path: str, files: str) -> None:
    def plan(number: int) -> int:
        splits = _pypaimon_table(path).new_read_builder().new_scan().plan().splits()
        return sum(len(split.files) for split in splits)

    record.time("plan", plan, check=lambda number, found: (found, int(files)))


def our_plan(record: Recorder, path: str, files: str) -> None:
    import spark_de as de
    from spark_de.read.scan.planner import plan_scan
    from spark_de.table.context import context_of

    def plan() -> int:
        return len(plan_scan(context_of(de.Table(path)).state(), None))

    record.time("plan", lambda n: plan(), check=lambda n, found: (found, int(files)), before=gc.collect)
    record.trace("plan", plan)


def our_take(record: Recorder, path: str, rows: str) -> None:
    import spark_de as de

    time_take(record, int(rows), de.Table(path, local=True).take)


def pypaimon_take(record: Recorder, path: str, rows: str) -> None:
    table = _pypaimon_table(path)

    def take(row_ids: list[int]) -> Any:
        builder = table.new_read_builder().with_projection([*table.field_names, "_ROW_ID"])
        builder = builder.with_filter(builder.new_predicate_builder().is_in("_ROW_ID", row_ids))
        return builder.new_read().to_arrow(builder.new_scan().plan().splits())

    time_take(record, int(rows), take)


def lance_take(record: Recorder, parquet: str, rows: str) -> None:
    import lance
    import pyarrow as pa

    file = pq.ParquetFile(parquet)
    dataset = lance.write_dataset(
        pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches(1024)), f"{parquet}.lance"
    )
    time_take(record, int(rows), dataset.take)


def time_epoch(record: Recorder, rows: int, batches: Any) -> None:
    """`batches` gives a shuffled epoch for a seed. Every image must be in memory, and every row come once."""

    def run(number: int) -> list[int]:
        ids = []
        for batch in batches(number):
            assert batch["image"].nbytes > 1000 * len(batch)
            ids += batch["id"].to_pylist()
        return ids

    record.time("shuffled epoch", run, check=lambda number, ids: (sorted(ids), list(range(rows))))


def our_epoch(record: Recorder, path: str, rows: str) -> None:
    import spark_de as de

    table = de.Table(path, local=True)

    def batches(seed: int) -> Any:
        return iter(table.to_dataset(batch_size=EPOCH_BATCH, shuffle="full", seed=seed))

    time_epoch(record, int(rows), batches)


def lance_epoch(record: Recorder, parquet: str, rows: str) -> None:
    """On the dataset of `lance_take`. Lance's own map-style PyTorch dataset takes each batch like this."""
    import lance

    dataset = lance.dataset(f"{parquet}.lance")

    def batches(seed: int) -> Any:
        order = np.random.default_rng(seed).permutation(int(rows))
        for start in range(0, len(order), EPOCH_BATCH):
            yield dataset.take(order[start : start + EPOCH_BATCH], columns=["id", "caption", "image"])

    time_epoch(record, int(rows), batches)


RECALLS = (0.9, 0.97)


def _recall(folder: str, found: list[Any]) -> float:
    """Against NumPy's exact answer."""
    truth = np.load(f"{folder}/truth.npy").tolist()
    return float(np.mean([len(set(ids) & set(right)) / 10 for ids, right in zip(found, truth, strict=True)]))


def time_search(record: Recorder, work: str, folder: str, search: Any) -> None:
    """`search` gives the ids of a query's ten nearest."""
    queries = np.load(f"{folder}/queries.npy")
    found: list[Any] = []

    def run(number: int) -> None:
        found[:] = map(search, queries)

    record.time(work, run, runs=QUICK_RUNS)
    record.note(f"{work}, recall", value=_recall(folder, found))


def time_at_recall(record: Recorder, folder: str, search: Any) -> None:
    """Each system probes the fewest lists with which it reaches a recall."""
    queries = np.load(f"{folder}/queries.npy")

    def recall(probes: int) -> float:
        return _recall(folder, [search(query, probes) for query in queries])

    for wanted in RECALLS:
        probes = bisect_left(range(128), wanted, lo=1, key=recall)
        assert recall(probes) >= wanted
        work = f"indexed search at recall {wanted}"
        time_search(record, work, folder, partial(search, probes=probes))
        record.note(f"{work}, probes", value=probes)


def time_searches(record: Recorder, folder: str, search: Any, build_index: Any) -> None:
    first = np.load(f"{folder}/queries.npy")[0]
    record.time("first exact search", lambda n: search(first), runs=1)
    time_search(record, "exact search", folder, search)
    record.time("build index", lambda n: build_index(), runs=1)
    time_search(record, "indexed search", folder, search)
    time_at_recall(record, folder, search)


def our_search(record: Recorder, folder: str) -> None:
    import spark_de as de

    rows = pq.read_table(f"{folder}/vectors.parquet")
    table = de.Table.create(f"{folder}/vectors", rows.schema, local=True)
    table.append(rows)

    def search(query: Any, probes: int | None = None) -> list[int]:
        found = table.search("embedding", query, columns=["id"], metric="cosine", probes=probes)
        return list(found["id"].to_pylist())

    time_searches(record, folder, search, partial(table.create_index, "embedding", "vector", metric="cosine"))


def lance_search(record: Recorder, folder: str) -> None:
    import lance

    dataset = lance.write_dataset(pq.read_table(f"{folder}/vectors.parquet"), f"{folder}/vectors.lance")

    def search(query: Any, probes: int | None = None) -> list[int]:
        nearest = {"column": "embedding", "q": query, "k": 10, "metric": "cosine", "nprobes": probes}
        return list(dataset.to_table(["id", "_distance"], nearest=nearest)["id"].to_pylist())

    def build_index() -> None:
        dataset.create_index("embedding", "IVF_FLAT", metric="cosine", target_partition_size=256)

    time_searches(record, folder, search, build_index)


if __name__ == "__main__":
    function, out, system, name, *arguments = sys.argv[1:]
    globals()[function](Recorder(out, system, name), *arguments)
