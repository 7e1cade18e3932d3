"""Ask Spark's analyzer about expressions that we cannot look into. No job runs."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

from spark_de.errors import Error
from spark_de.expr.sqltext.names import has_star, references
from spark_de.format.arrow_types import arrow_schema
from spark_de.format.types import Field, quote
from spark_de.spark.errors import on_driver
from spark_de.spark.types import to_spark_schema
from spark_de.spark.unextended import unextended

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame, SparkSession

_MOST_PROBES = 32
_STAR_MARK = "spark_de_only_a_star_reads_this"
# How Spark prints what it has resolved. A text literal that looks alike only makes us more careful.
_SUBQUERY = re.compile(r"\b(\w*subquery|listquery|exists)\(")
_OTHER_ROWS = re.compile(rf"{_SUBQUERY.pattern}| OVER \(")
#: Their values depend on which task has a row, and on the rows before it there.
BY_POSITION = re.compile(
    r"(?i)\b(randn?|random|randstr|uniform|uuid|shuffle|monotonically_increasing_id|spark_partition_id)\("
)
_CLOCK = re.compile(r"\b(now|curdate|localtimestamp|unix_timestamp|current_\w+)\(")
_SIZE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
_SIZE = re.compile(rf"Statistics\(sizeInBytes=([\d.E+]+) ({'|'.join(_SIZE_UNITS)})")


def as_column(expression: str | Column) -> Column:
    from pyspark.sql import functions as F

    return F.expr(expression) if isinstance(expression, str) else expression


def mentioned(spark: SparkSession, fields: Sequence[Field], expression: str | Column | None) -> list[Field]:
    """Those of `fields` that an expression over them alone may read."""
    if expression is None:
        return []
    if not is_plain_text(expression):
        return fields_read(spark, fields, [as_column(expression)], lambda rows: rows)
    names = {name.parts[0] for name in references(expression)}
    return [field for field in fields if field.name.lower() in names or has_star(expression)]


def is_plain_text(expression: object) -> TypeGuard[str]:
    """Whether its names can be read off it. A session may take "x" for a name."""
    return isinstance(expression, str) and '"' not in expression


def fields_read(
    spark: SparkSession,
    fields: Sequence[Field],
    expressions: Sequence[Column],
    in_scope: Callable[[DataFrame], DataFrame],
) -> list[Field]:
    """Those of `fields` that the expressions read; all of them where Spark cannot tell.

    They are resolved on rows that have each column twice, so that Spark names any that they use as
    ambiguous. `in_scope` gives such rows their alias and whatever else the expressions see.
    """
    from pyspark.errors import AnalysisException

    empty = spark.createDataFrame([], to_spark_schema(arrow_schema(fields)))
    unread = {field.name.lower(): field for field in fields}
    for _ in range(_MOST_PROBES):
        twins = (f"{quote(field.name)} AS {quote(field.name)}" for field in unread.values())
        rows = in_scope(empty.selectExpr("*", *twins, f"0 AS {_STAR_MARK}"))
        with on_driver():
            try:
                names = _printed(rows, expressions)
            except AnalysisException as error:
                if not (found := _ambiguous_names(error) & unread.keys()):
                    break
                unread = {name: field for name, field in unread.items() if name not in found}
                continue
        if any(_STAR_MARK in name for name in names):
            break
        return [field for field in fields if field.name.lower() not in unread]
    return list(fields)


def resolves(build: Callable[[], DataFrame]) -> bool:
    try:
        with on_driver():
            _ = build().schema  # Spark Connect analyses only when asked
    except Error:
        return False
    return True


def is_row_wise(rows: DataFrame, expressions: Sequence[Column]) -> bool:
    """Whether they leave rows in their tasks and their order, as a subquery or a window may not."""
    return not any(map(_OTHER_ROWS.search, _printed(rows, expressions)))


def follows_from_the_rows(rows: DataFrame, expressions: Sequence[Column]) -> bool:
    """For expressions with a window, which Spark cannot be asked about as in `is_deterministic`."""
    texts = _printed(rows, expressions)
    return not any(pattern.search(text) for pattern in (_SUBQUERY, _CLOCK, BY_POSITION) for text in texts)


def is_deterministic(rows: DataFrame, expressions: Sequence[Column]) -> bool:
    """Spark refuses to aggregate an expression that is not. To us, one that reads the clock is not either."""
    from pyspark.sql import functions as F

    if not expressions:
        return True
    if not resolves(lambda: rows.agg(*map(F.count, expressions))):
        return False
    return not any(map(_CLOCK.search, _printed(rows, expressions)))


def estimated_bytes(frame: DataFrame) -> float:
    """The size by which Spark chooses a side to broadcast. Infinite if it gives none."""
    (explained,) = (
        unextended(frame.sparkSession).sql("EXPLAIN COST SELECT * FROM {rows}", rows=frame).collect()[0]
    )
    found = _SIZE.search(explained)
    return float(found[1]) * 1024 ** _SIZE_UNITS.index(found[2]) if found else math.inf


def _printed(rows: DataFrame, expressions: Sequence[Column]) -> list[str]:
    """The expressions as Spark resolved them, with each star spelt out."""
    if not expressions:
        return []
    return rows.select(*(each.isNull() for each in expressions)).columns  # an alias would hide them


def _ambiguous_names(error: Any) -> set[str]:
    if error.getCondition() != "AMBIGUOUS_REFERENCE":
        return set()
    names = references((error.getMessageParameters() or {}).get("name", ""))
    return {part for name in names for part in name.parts[:2]}
