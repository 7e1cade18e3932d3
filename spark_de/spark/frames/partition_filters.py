"""Skip partitions by filters such as `year(day) = 2026`, which Spark pushes into no file's statistics.

Classic Spark evaluates them on the values of the table's partitions. Over Spark Connect, they are out of reach.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from spark_de.expr.sqltext.literals import literal
from spark_de.format.types import INTEGERS, Field, quote
from spark_de.internals import plans
from spark_de.read.scan.partitions import values_of
from spark_de.read.state import TableState
from spark_de.spark.frames.local import local_frame

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

#: Their values are exact as text.
KINDS = ("STRING", "VARCHAR", "DATE", "BOOLEAN", *INTEGERS)


def as_sql(
    spark: SparkSession,
    state: TableState,
    keys: Mapping[str, Field],
    filters: Sequence[tuple[list[str], Any]],
) -> list[str]:
    """Terms that hold for every row that the filters keep. `keys` are by the names that the filters use."""
    partitions = values_of(list({group.partition for group in state.groups()}), state.schema)
    terms = []
    for names, condition in filters:
        if names and set(names) <= keys.keys() and len(partitions):
            own = [keys[name].name for name in names]
            values = pa.table(partitions).group_by(own).aggregate([]).select(own)
            kept = values.filter(plans.passing_rows(condition, local_frame(spark, values)))
            terms += [_among(name, kept[name]) for name in own if len(kept) < len(values)]
    return terms


def _among(name: str, values: pa.ChunkedArray) -> str:
    present = pc.unique(values.drop_null())
    if pa.types.is_date(values.type):
        constants = [f"DATE '{text}'" for text in present.cast(pa.string()).to_pylist()]
    else:
        constants = list(map(literal, present.to_pylist()))
    tests = [f"{quote(name)} IN ({', '.join(constants)})"] if constants else []
    tests += [f"{quote(name)} IS NULL"] if values.null_count else []
    return f"({' OR '.join(tests) or 'false'})"
