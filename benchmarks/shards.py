"""Epochs over WebDataset shards with one added column, on S3 with 20 ms added to each request."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import s3fs
import webdataset

import spark_de as de
from benchmarks.measure import QUOTED_RUNS, Recorder, in_turns
from benchmarks.targets import OURS
from spark_de.storage import Store
from spark_de.storage.options import s3_arguments
from tests.support.linked import tar_bytes
from tests.support.servers.s3 import S3Server

_SHARDS, _SAMPLES = 20, 500
_BATCH = 64
#: Whether it shuffles, and the score below which it keeps a sample.
_WORKS = {"epoch": (False, 1.0), "shuffled epoch": (True, 1.0), "epoch of a tenth": (False, 0.1)}


def _write_shards(folder: Store) -> dict[str, float]:
    """Gives each key a score."""
    draw = random.Random(0)
    scores = {}
    for shard in range(_SHARDS):
        members = []
        for key in (f"{shard:03}{number:04}" for number in range(_SAMPLES)):
            scores[key] = draw.random()
            members += [(f"{key}.jpg", draw.randbytes(draw.randint(20_000, 60_000))), (f"{key}.cls", b"7")]
        folder.write(f"{shard:03}.tar", tar_bytes(members))
    return scores


def _totals(batches: Iterable[tuple[list[bytes], list[bytes], list[float]]]) -> tuple[int, int]:
    sizes = [len(jpg) + len(cls) for batch in batches for jpg, cls, _ in zip(*batch, strict=True)]
    return len(sizes), sum(sizes)


def _ours(table: de.Table, shuffles: bool, below: float) -> tuple[int, int]:
    where = f"score < {below}" if below < 1 else None
    data = table.to_dataset(["jpg", "cls", "score"], batch_size=_BATCH, shuffle=shuffles, where=where)
    return _totals(tuple(batch.to_pydict().values()) for batch in data)


def _theirs(urls: list[str], scores: Mapping[str, float], shuffles: bool, below: float) -> tuple[int, int]:
    data = webdataset.WebDataset(urls, shardshuffle=_SHARDS if shuffles else False)
    data = data.map(lambda sample: sample | {"score": scores[sample["__key__"]]})
    data = data.select(lambda sample: sample["score"] < below).shuffle(1000 if shuffles else 0)
    return _totals(data.to_tuple("jpg", "cls", "score").batched(_BATCH))


def main(out: str, scratch: str) -> None:
    with S3Server() as s3:
        folder = Store(s3.new_location(), s3.storage_options)
        scores = _write_shards(folder)
        table = de.Table.adopt(
            s3.new_location(),
            folder.root,
            format="webdataset",
            storage_options=s3.storage_options,
            local=True,
        )
        table.backfill(
            "score", lambda row: scores[row["key"]], inputs=["key"], dtype="double", batch_format="row"
        )
        signer = s3fs.S3FileSystem(**s3_arguments(s3.storage_options, 1))
        urls = [signer.url(folder.url(name)) for name in folder.list("")]
        s3.configure(latency=0.02)
        for work, settings in _WORKS.items():
            epochs: dict[str, Callable[[], tuple[int, int]]] = {
                OURS: partial(_ours, table, *settings),
                "webdataset": partial(_theirs, urls, scores, *settings),
            }
            totals = set()
            for system, epoch in epochs.items():
                before = s3.bytes_read()
                totals.add(epoch())
                Recorder(out, system, "shards").note(f"{work}, bytes read", value=s3.bytes_read() - before)
            if len(totals) > 1:
                raise AssertionError(f"The {work} gave different samples: {totals}")
            in_turns(out, {("shards", system, work): each for system, each in epochs.items()}, QUOTED_RUNS, 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
