"""Give each Spark task its own part of a job, and what the parts share only once."""

from __future__ import annotations

import io
import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.internals.spark import cloudpickle
from spark_de.spark.errors import on_worker
from spark_de.spark.frames.local import local_frame

if TYPE_CHECKING:
    from pyspark.resource import ResourceProfile
    from pyspark.sql import DataFrame, SparkSession

#: What Spark's plans call the function of `map_parts`.
STEP_NAME = "spark_de_parts"
#: Parts that are smaller than this in all go to every task. Shuffling them doubles the time of a short job.
_WORTH_A_SHUFFLE = 2**19
_MOST_COUNTED = 10**8
_SAMPLED_PARTS = 8


class Packed(NamedTuple):
    """Pickles. Each of `own` refers to the objects in `shared`."""

    shared: bytes
    own: list[bytes]


def pack(parts: Sequence[object]) -> Packed:
    try:
        shared = _shared_objects(parts)
        places = {id(each): place for place, each in enumerate(shared)}
        return Packed(_dumps(shared), [_dumps(part, lambda each: places.get(id(each))) for part in parts])
    except Exception as error:
        raise InvalidInput(
            f"The work cannot be sent to Spark's workers ({error}). Let the function load what it needs itself, "
            "or open the table with local=True."
        ) from error


def unpack(shared: Sequence[object], own: bytes) -> Any:
    """One part. `shared` is unpickled already."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> object:
            return shared[place]

    return Unpickler(io.BytesIO(own)).load()


def _dumps(value: object, refer: Callable[[Any], int | None] | None = None) -> bytes:
    """An object for which `refer` gives a number is left out, and the number stands for it."""
    pickler: Any = cloudpickle().Pickler

    class Referring(pickler):
        persistent_id = staticmethod(refer)  # type: ignore[arg-type]

    out = io.BytesIO()
    (Referring if refer else pickler)(out).dump(value)
    return out.getvalue()


def _shared_objects(parts: Sequence[object]) -> list[object]:
    """The outermost objects that parts far apart hold. What only neighbours share goes to them alone."""
    sample = parts[:: math.ceil(len(parts) / _SAMPLED_PARTS)] if len(parts) > 1 else ()
    holders: dict[int, tuple[int, object]] = {}  # keeps each object alive, so that its id stays its own
    shared: dict[int, object] = {}
    holder = 0

    def note(each: object) -> int | None:
        if each is None or type(each) in (bool, int, float):
            return None
        if holders.setdefault(id(each), (holder, each))[0] == holder:
            return None
        shared[id(each)] = each
        return 0

    for holder, part in enumerate(sample):  # noqa: B007 - `note` reads it
        _dumps(part, note)
    return list(shared.values())


def map_parts(
    spark: SparkSession,
    parts: Sequence[Any],
    work: Callable[[Any], Iterable[pa.RecordBatch]],
    schema: Any,
    *,
    rows: int = 0,
    profile: ResourceProfile | None = None,
) -> DataFrame:
    """The batches of `work(part)`, with one partition for each part, in order. `rows` is about how many."""
    shared, own = pack(parts)
    together = own if sum(map(len, own)) < _WORTH_A_SHUFFLE or len(own) == 1 else None
    count = max(len(own), 1)
    step = _step(count, rows)

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        split_rows = [split for batch in batches for split in batch.column(0).to_pylist()]
        with on_worker():
            for split in split_rows:
                pickled = split if together is None else together[split // step]
                yield from work(unpack(pickle.loads(shared), pickled))

    run.__name__ = STEP_NAME
    if together is None:
        table = pa.table({"task": range(count), "own": own})
        split_rows = over_tasks(local_frame(spark, table), count, "task").select("own")
        split_rows = with_size_hint(split_rows, rows)
    else:
        split_rows = rows_taken_for(spark, len(own), rows)
    return split_rows.mapInArrow(run, schema, profile=profile)


def rows_taken_for(spark: SparkSession, count: int, rows: int) -> DataFrame:
    """`count` partitions with one ascending `id` each, which Spark takes for `rows`. See `with_size_hint`."""
    step = _step(count, rows)
    ids = spark.range(0, count * step, 1, max(count, 1))
    return ids.where(f"id % {step} = 0") if step > 1 else ids


def _step(count: int, rows: int) -> int:
    return max(min(rows, _MOST_COUNTED) // max(count, 1), 1)


def over_tasks(split_rows: DataFrame, count: int, *order: str) -> DataFrame:
    """One partition for each of the `count` values of the first column in `order`, and all rows in order."""
    return split_rows.repartitionByRange(count, order[0]).sortWithinPartitions(*order)


def with_size_hint(split_rows: DataFrame, rows: int) -> DataFrame:
    """The same rows, which Spark now takes for as many as `rows`.

    It estimates a result's size from its input's, and would broadcast a large table that grows from few split rows.
    """
    if not rows:
        return split_rows
    # No filter on these columns can be seen to be false, which would let Spark drop the range.
    columns = [
        f"get(array(CAST(NULL AS {field.dataType.simpleString()})), int(id))" for field in split_rows.schema
    ]
    size_hint = split_rows.sparkSession.range(0, min(rows, _MOST_COUNTED), 1, 1).where("id < 0")
    return split_rows.union(size_hint.selectExpr(*columns))
