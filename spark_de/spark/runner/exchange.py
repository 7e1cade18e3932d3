"""Run the stages of an exchange as one Spark job, whose shuffles carry the messages."""

from __future__ import annotations

import pickle
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count, groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from spark_de.exchange import Mail, Share, Stage
from spark_de.spark.errors import on_worker
from spark_de.spark.frames.local import local_frame
from spark_de.spark.runner.partitioning import keys_by_partition
from spark_de.spark.runner.parts import map_parts, pack, unpack

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

#: A message is cut into chunks, since Spark 4.0 hands Python 10,000 rows at once whatever their size.
_CHUNK_BYTES = 2**16
_CHUNKS_A_BATCH = 256
_ROWS = pa.schema(
    {
        "key": pa.int32(),
        "receiver": pa.int32(),
        "sender": pa.int32(),
        "place": pa.int64(),
        "chunk": pa.binary(),
    }
)
_SCHEMA = "key int, receiver int, sender int, place long, chunk binary"
#: The receiver of a task's own steps, which travel with its messages and come first.
_TASK = -1


class _Routes(NamedTuple):
    """For each task of a stage: the number of its first step, and the key that Spark hashes to it."""

    firsts: list[int]
    keys: list[int]

    @classmethod
    def to(cls, shares: Sequence[Share]) -> _Routes:
        return cls([share[0][0] for share in shares], keys_by_partition(len(shares)))

    def key_of(self, step: int) -> int:
        return self.keys[bisect_right(self.firsts, step) - 1]


def results_frame(spark: SparkSession, stages: Sequence[Stage]) -> DataFrame:
    """A row for each step of the last stage, in order, with its result pickled."""
    shares = [stage.shares() for stage in stages]
    routes = list(map(_Routes.to, shares[1:]))
    frame = map_parts(spark, shares[0], partial(_begin, routes[0]), _SCHEMA)
    for own, onward in zip(shares[1:], [*routes[1:], None], strict=True):
        shared, pickles = pack(own)
        steps = [
            (key, _TASK, 0, 0, each) for key, each in zip(keys_by_partition(len(own)), pickles, strict=True)
        ]
        rows = frame.union(local_frame(spark, pa.table(_batch(steps))))
        ordered = rows.repartition(len(own), "key").sortWithinPartitions("receiver", "sender", "place")
        frame = ordered.mapInArrow(_task(shared, onward), _SCHEMA if onward else "result binary")
    return frame


def _begin(routes: _Routes, share: Share) -> Iterator[pa.RecordBatch]:
    for number, step in share:
        yield from _sent(routes, number, step())


def _task(
    shared: bytes, routes: _Routes | None
) -> Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]:
    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with on_worker():
            for number, result in _results(shared, batches):
                if routes:
                    yield from _sent(routes, number, result)
                else:
                    yield pa.record_batch({"result": pa.array([pickle.dumps(result)], pa.binary())})

    return run


def _results(shared: bytes, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, Any]]:
    """Of each of the task's steps. Only one step's messages are in memory at a time."""
    inboxes = groupby(_chunks(batches), key=lambda row: row[0])
    _, own = next(inboxes)
    share = unpack(pickle.loads(shared), next(own)[1])
    receiver, chunks = next(inboxes, (None, iter(())))
    for number, step in share:
        messages = []
        if receiver == number:
            for is_data, parts in groupby((chunk for _, chunk in chunks), key=bool):
                messages += [pickle.loads(b"".join(parts))] if is_data else []
            receiver, chunks = next(inboxes, (None, iter(())))
        yield number, step(messages)


def _chunks(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, bytes]]:
    for batch in batches:
        for receiver, chunk in zip(batch["receiver"].to_pylist(), batch["chunk"], strict=True):
            yield receiver, chunk.as_py()


def _sent(routes: _Routes, sender: int, mail: Mail) -> Iterator[pa.RecordBatch]:
    """An empty chunk ends each message."""
    places = count()
    rows = []
    for receiver, message in mail:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        key = routes.key_of(receiver)
        for start in (*range(0, len(data), _CHUNK_BYTES), len(data)):
            rows.append((key, receiver, sender, next(places), data[start : start + _CHUNK_BYTES]))
            if len(rows) == _CHUNKS_A_BATCH:
                yield _batch(rows)
                rows = []
    if rows:
        yield _batch(rows)


def _batch(rows: Sequence[tuple[int, int, int, int, bytes]]) -> pa.RecordBatch:
    return pa.record_batch([list(column) for column in zip(*rows, strict=True)], schema=_ROWS)
