"""The project's speed targets, each a ratio of two measurements from one run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.peer import RECALLS
from benchmarks.results import Figure

OURS = "spark-de"
UNCOMPRESSED = "spark-de, uncompressed"
ON_4_0 = "spark-de on Spark 4.0"
IDLE = "idle Python"
SCALE_STEPS = ("backfill", "distinct", "refresh", "sync after a shuffle", "refresh after that", "purge")
SHAPES = ("narrow", "medium", "wide")
TPCH_QUERIES = (*range(1, 15), *range(16, 23))
_HOW = {UNCOMPRESSED: ", uncompressed", ON_4_0: ", on Spark 4.0", "floor": ", by the floor"}


class Target(NamedTuple):
    """`top / bottom` should be at least `limit`, or at most. Without a limit the ratio is only shown."""

    label: str
    top: Figure
    bottom: Figure
    at_least: bool
    limit: float | None


def within(
    data: str, work: str, peer: str, limit: float | None, ours: str = OURS, theirs: str = ""
) -> Target:
    """Our time over the peer's. `theirs` is the peer's name for the work, if it has another."""
    label = f"{work}{_HOW.get(ours, '')}: time against {peer}"
    return Target(label, (data, ours, work, "seconds"), (data, peer, theirs or work, "seconds"), False, limit)


def faster(data: str, work: str, peer: str, limit: float | None, ours: str = OURS) -> Target:
    label, top, bottom, _, _ = within(data, work, peer, limit, ours)
    return Target(label.replace(": time", ": speed"), bottom, top, True, limit)


def own(label: str, data: str, work: str, other: str, limit: float | None) -> Target:
    return Target(label, (data, OURS, work, "seconds"), (data, OURS, other, "seconds"), False, limit)


def _main(data: str) -> Iterator[Target]:
    wide = data == "wide"
    for work, java, rewriters in (
        ("backfill", 10 if wide else 3, 10),
        ("update", 1, 5),
        ("merge 100%", 3, 5),
        ("merge 1%", 1, None),
    ):
        yield from (faster(data, work, "Java Paimon", java, ours) for ours in (OURS, ON_4_0))
        yield from (faster(data, work, peer, rewriters if wide else None) for peer in ("Delta", "Iceberg"))
    label = "merge 100%, joined by Spark"
    java = (data, "Java Paimon", "merge 100%", "seconds")
    yield Target(f"{label}: speed against Java Paimon", java, (data, OURS, label, "seconds"), True, 3)
    yield within(data, "backfill", "floor", 1.3)
    yield within(data, "backfill", IDLE, None, theirs="empty job")
    yield Target(
        "backfill: bytes against the column alone",
        (data, OURS, "backfill", "bytes"),
        (data, "floor", "backfill", "bytes"),
        False,
        1.1,
    )
    for work in ("scan all", "scan 2"):
        yield within(data, work, "Java Paimon", 1.0)
        yield within(data, work, "Spark Parquet", 1.1)
        yield within(data, work, IDLE, None)
    for work, other in (
        ("to_df, all, fresh", "scan all"),
        ("to_df, 2, fresh", "scan 2"),
        ("SELECT 2", "scan 2"),
    ):
        yield within(data, work, "Java Paimon", 1.0, theirs=other)
        yield within(data, work, "Spark Parquet", 1.1, theirs=other)
    yield own("to_df(), all columns: time against naming them", data, "to_df, all", "to_df, all, named", 1.3)
    yield own(
        "to_df(), 2 columns of a partition: time against naming them",
        data,
        "to_df, 2 in a partition",
        "to_df, 2 in a partition, named",
        1.5,
    )
    label = f"scan after {'10 column updates' if wide else 'updates of one column'}: time against compacted"
    yield own(label, data, "scan all, updated", "scan all, compacted", 1.15)
    yield from (within(data, work, "Java Paimon", 1.1) for work in ("append", "compact"))


def without_spark(data: str) -> str:
    """The name of that data in the topic `local`."""
    return f"{data}, without Spark"


def _local(data: str) -> Iterator[Target]:
    for work in ("backfill", "merge 100%", "merge 1%", "scan 2"):
        yield faster(data, work, "Lance", None if work == "backfill" else 1)
        yield faster(data, work, "Lance, zstd", 1)
        yield faster(data, work, "Lance", 1, UNCOMPRESSED)
    yield faster(data, "scan all", "Lance", 1)
    for work, limit in (("backfill", 1.3), ("scan all", 1.1), ("scan 2", 1.1)):
        yield from (faster(data, work, peer, 1) for peer in ("pypaimon", "pypaimon, Rust"))
        yield within(data, work, "floor", limit)
        yield faster(data, work, "Lance", None, "floor")
    yield within(data, "fold", "floor", None)


def _adopting() -> Iterator[Target]:
    for data, peer, sources in (
        ("adopting", "Delta", ("Parquet", "Delta", "Delta, with a key")),
        ("adopting Iceberg", "Iceberg", ("Iceberg", "Iceberg, with a key")),
    ):
        source = (data, OURS, "source's bytes", "value")
        rewrite = (data, peer, f"add a column to {peer}", "seconds")
        for work in (f"add a column to {each}" for each in sources):
            yield Target(f"{work}: speed against {peer}", rewrite, (data, OURS, work, "seconds"), True, 20)
            yield Target(
                f"{work}: bytes against the source", (data, OURS, work, "bytes"), source, False, 0.01
            )


def _shards() -> Iterator[Target]:
    for work in ("epoch", "shuffled epoch", "epoch of a tenth"):
        yield faster("shards", work, "webdataset", 1)
    fetched, whole = (
        ("shards", each, "epoch of a tenth, bytes read", "value") for each in (OURS, "webdataset")
    )
    yield Target("epoch of a tenth: bytes against webdataset", fetched, whole, False, 0.2)


def _scans(store: str, shape: str) -> Iterator[Target]:
    data = f"{shape} on {store}"
    for work in ("one row", "filtered aggregate", "self-join"):
        yield within(data, f"{work}, edited", "Java Paimon", 1.0)
    yield within(data, "first 20 rows, edited", "Java Paimon", None)
    for work in ("2 columns", "all columns"):
        yield within(data, f"{work}, fresh", "Java Paimon", None)
        yield within(data, f"{work}, updated", "Java Paimon", 1.0)
    for state in ("deleted", "adopted"):
        work = f"2 columns, {state}"
        yield own(f"{work}: time against the fresh table", data, work, "2 columns, fresh", 1.3)
    for state in ("edited", "indexed"):
        column, text = (
            (data, OURS, f"one row by {how}, {state}, bytes", "value") for how in ("a Column", "text")
        )
        yield Target(f"one row, {state}: bytes against `where` as text", column, text, False, 1.2)


def _tpch(store: str) -> Iterator[Target]:
    data = f"TPC-H on {store}"
    yield within(data, "all queries", "Java Paimon", 0.9)
    yield within(data, "all queries", "Spark Parquet", 1.25)
    yield from (within(data, f"query {query}", "Java Paimon", 1.3) for query in TPCH_QUERIES)


def _slow_functions() -> Iterator[Target]:
    def noted(work: str) -> Figure:
        return "slow functions", OURS, work, "value"

    yield Target("API with 10% 429s: calls against rows", noted("API, calls"), noted("API, rows"), False, 1.2)
    allowed = noted("API, seconds that concurrency allows")
    taken = ("slow functions", OURS, "API", "seconds")
    yield Target("API with 10% 429s: speed against what concurrency allows", allowed, taken, True, 0.8)
    for work in ("model on S3", "model on S3 with checkpoint"):
        inside = noted(f"{work}, seconds in the function")
        whole = noted(f"{work}, seconds of the tasks")
        yield Target(f"{work}: time in the function against the tasks'", inside, whole, True, 0.95)
    yield own("commit_every, 10 times the commits: time", "slow functions", "400 commits", "40 commits", 15)


def _nightly() -> Iterator[Target]:
    whole = ("nightly", OURS, "chunk table's bytes", "value")
    for work in ("a night's bytes", "the worst night's bytes"):
        yield Target(
            f"{work} against the chunk table's", ("nightly", OURS, work, "value"), whole, False, 0.02
        )
    for late, early in (("night 60", "night 2"), ("nights 56 to 60", "nights 2 to 6")):
        yield own(f"{late}: time against {early}", "nightly", late, early, 1.5)


def _publishing() -> Iterator[Target]:
    change = "a change to 5% of the groups"
    written = ("publishing", OURS, change, "bytes")
    whole = ("publishing", OURS, "mirror's bytes", "value")
    yield within("publishing", "first publication", "deltalake", 1.3)
    yield faster("publishing", change, "Delta", 10)
    yield Target(f"{change}: bytes against the mirror's", written, whole, False, 0.06)


def _growth() -> Iterator[Target]:
    works = {
        "columns": ("append", "read", "update all"),
        "snapshots": ("history", "changes"),
        "schemas": ("read",),
        "additions": ("first read", "add one"),
        "partitions": ("overwrite", "update"),
        "groups": ("backfill", "delete"),
    }
    for axis, names in works.items():
        for name in names:
            many = f"{name}, ten times the {axis}"
            yield own(f"10 times the {axis}, {name}: time", "growth", many, f"{name}, few {axis}", 11)


def cluster_targets() -> Iterator[Target]:
    def noted(work: str) -> Figure:
        return "cluster", OURS, work, "value"

    inside, on_offer = noted("growing, core-seconds in the function"), noted("growing, core-seconds on offer")
    yield Target(
        "from 1 core to 16: core-seconds in the function against those on offer", inside, on_offer, True, 0.85
    )
    label = "the same against all 16 cores, also while Spark starts their executors"
    yield Target(label, inside, noted("growing, core-seconds of all cores"), True, None)
    again, rows = noted("losing, rows computed again"), noted("losing, rows")
    yield Target(
        "a quarter of the workers killed twice: rows computed again against all", again, rows, False, 0.05
    )
    label = "an eighth of the groups 30 times as slow: time against an even split"
    yield own(label, "cluster", "skewed", "skewed, an even split", 1.3)


def _scale() -> Iterator[Target]:
    for step in SCALE_STEPS:
        for measure, name, limit in (
            ("memory", "driver memory", 1.5),
            ("worker_memory", "worker memory", None),
        ):
            many, few = (("scale", OURS, f"{step}, {size} rows", measure) for size in ("many", "few"))
            yield Target(f"10 times the rows, {step}: {name}", many, few, False, limit)
        for name, limit in (("requests", 11), ("bytes read", 11), ("bytes stored", None)):
            many, few = (
                ("scale", OURS, f"{step}, {size} files, {name}", "value") for size in ("many", "few")
            )
            yield Target(f"10 times the files and tasks, {step}: {name}", many, few, False, limit)


def targets() -> Iterator[Target]:
    yield from _main("wide")
    yield from _adopting()
    yield from _shards()
    for work in ("append", "backfill", "merge 100%", "scan all"):
        # Workers are reused and keep what they have grown to, so memory is compared with the first pass.
        for measure, small, limit in (
            ("seconds", "wide-tenth, warm", 11),
            ("worker_memory", "wide-tenth", None),
        ):
            label = f"10 times the rows, {work}: {'time' if limit else 'worker memory'}"
            yield Target(label, ("wide", OURS, work, measure), (small, OURS, work, measure), False, limit)
    peak = "backfill, driver's peak bytes"
    large, tenth = ((data, OURS, peak, "value") for data in ("wide", "wide-tenth"))
    yield Target("10 times the rows, backfill: driver memory", large, tenth, False, 1.5)
    yield from _main("lineitem")
    yield from _local(without_spark("wide"))
    yield from _local(without_spark("lineitem"))
    yield from (
        faster(without_spark("long"), work, "Lance, zstd", 1) for work in ("backfill", "merge 1%", "scan 2")
    )
    for store in ("disk", "S3"):
        for shape in SHAPES:
            yield from _scans(store, shape)
        yield from _tpch(store)
    yield within("2,000 columns", "2 columns", "Spark Parquet", 3)
    yield from _slow_functions()
    yield from _nightly()
    yield from _publishing()
    yield from _growth()
    yield from cluster_targets()
    yield from _scale()
    yield faster("100,000 files", "plan", "pypaimon", 5)
    yield own(
        "backfill in a million files: time against a thousand",
        "one partition",
        "backfill, a million files",
        "backfill, a thousand files",
        1.5,
    )
    large, small = (
        ("100,000 files", OURS, f"{w}, driver's peak bytes", "value") for w in ("plan", "plan a tenth")
    )
    yield Target("10 times the files, plan: driver memory", large, small, False, None)
    yield own("commit 2,000: time against commit 20", "one-row appends", "commit 2000", "commit 20", 1.5)
    for data in ("flights", "images"):
        yield within(data, "take", "Lance", 1)
        yield faster(data, "take", "pypaimon", 20)
    yield faster("images", "shuffled epoch", "Lance", 1)
    sidecars = ("flights", "spark-de with sidecars", "take", "seconds")
    yield Target(
        "take, with sidecars: time against Lance", sidecars, ("flights", "Lance", "take", "seconds"), False, 1
    )
    exact, indexed = (("embeddings", OURS, work, "seconds") for work in ("exact search", "indexed search"))
    yield Target("indexed search: speed against exact search", exact, indexed, True, None)
    yield faster("embeddings", "exact search", "Lance", 1)
    yield faster("embeddings", "first exact search", "Lance", None)
    for recall in RECALLS:
        yield within("embeddings", f"indexed search at recall {recall}", "Lance", 1.2)
    ours, theirs = (("embeddings", each, "indexed search, recall", "value") for each in (OURS, "Lance"))
    yield Target("indexed search with default probes: recall against Lance", ours, theirs, True, None)
