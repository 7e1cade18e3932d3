"""What an extended session changes in every DataFrame: its writers, and the steps that take expressions.

A DataFrame cannot be given a subclass, as Spark makes new ones all the time. So the methods of its class are
wrapped. Each is Spark's own unless the DataFrame's session is extended.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache, partial, wraps
from typing import Any

from spark_de.errors import Unsupported
from spark_de.sessions import targets
from spark_de.sessions.recorder import RecordedOptions, hooked
from spark_de.sessions.sql.names import Tables, extended
from spark_de.sessions.sql.parsing import refuse_if_ours
from spark_de.sessions.writers import StreamWriter, Writer, WriterTo
from spark_de.spark.frames import views
from spark_de.spark.frames.steps import before_aggregating, expressions_in

#: Spark allows a subquery in the expressions of these. `agg` goes through `groupBy`, and `where` is `filter`.
_STEPS = (
    *("filter", "where", "select", "selectExpr", "withColumn", "withColumns", "join", "lateralJoin"),
    *("sort", "orderBy", "sortWithinPartitions", "repartition", "repartitionByRange", "unpivot", "melt"),
    *("groupBy", "groupby", "rollup", "cube", "groupingSets", "observe"),
)


@cache
def hook_frames(frames: Any, extend: Callable[..., None]) -> None:
    """`extend` is for the sessions in which a stream runs its batches."""
    frames.write = property(_writer(frames.write.fget, Writer, extend))
    frames.writeStream = property(_writer(frames.writeStream.fget, StreamWriter, extend))
    frames.writeTo = _writer(frames.writeTo, WriterTo, extend)
    frames.mergeInto = _refusing_ours(frames.mergeInto)
    for name in _STEPS:
        setattr(frames, name, _with_current_views(getattr(frames, name)))


def _with_current_views(step: Callable[..., Any]) -> Callable[..., Any]:
    """A subquery may name a view that follows a table."""

    @wraps(step)
    def wrapped(frame: Any, *given: Any, **named: Any) -> Any:
        spark = frame.sparkSession
        if spark not in extended:
            return step(frame, *given, **named)

        def refresh(arguments: Iterable[Any]) -> None:
            views.refresh_for_expressions(spark, map(str, expressions_in(arguments)))

        refresh((*given, *named.values()))
        try:
            return before_aggregating(step(frame, *given, **named), refresh)
        except Exception as error:
            refuse_if_ours(Tables(spark), error)
            raise

    return wrapped


def _refusing_ours(merge_into: Callable[..., Any]) -> Callable[..., Any]:
    """Spark would say that there is no such table."""

    @wraps(merge_into)
    def writer(frame: Any, table: str, condition: Any) -> Any:
        spark = frame.sparkSession
        if spark in extended and targets.find(spark, table)[1] is not None:
            raise Unsupported(
                "A Paimon table has no `mergeInto`. Use MERGE INTO in spark.sql, or Table.merge."
            )
        return merge_into(frame, table, condition)

    return writer


def _writer(make: Callable[..., Any], ours: type, extend: Callable[..., None]) -> Callable[..., Any]:
    @wraps(make)
    def writer(frame: Any, *given: Any, **named: Any) -> Any:
        plain = make(frame, *given, **named)
        spark = frame.sparkSession
        if spark not in extended:
            return plain
        name = next(iter((*given, *named.values())), None)
        extend_batch = partial(extend, catalog=extended[spark])
        return hooked(plain, ours, _recorded=RecordedOptions(spark, frame), _name=name, _extend=extend_batch)

    return writer
