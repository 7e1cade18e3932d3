"""A table as a Polars LazyFrame."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from spark_de import expr
from spark_de.errors import Unsupported
from spark_de.expr import Expression
from spark_de.format.nested import as_array
from spark_de.interop.pushdown import Pruner, any_of
from spark_de.interop.source import Filter, Source
from spark_de.read.stitch import BATCH_ROWS

try:
    import polars as pl
    from polars.io.plugins import register_io_source
except ImportError as error:
    raise Unsupported("to_polars() needs Polars: pip install 'spark-de[polars]'.") from error

_COMPARISONS = {"Eq": "=", "Lt": "<", "LtEq": "<=", "Gt": ">", "GtEq": ">="}


def lazy_frame(source: Source) -> pl.LazyFrame:
    """Not through the pyarrow dataset, to which Polars would leave its filters, and with them the meaning of NaN."""

    def frames(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        names = source.schema.names if columns is None else columns
        if limit is None:
            batches = source.batches(names, None if predicate is None else _filter(source, predicate))
            yield from map(pl.DataFrame, batches)
            return
        tested = [] if predicate is None else predicate.meta.root_names()
        for batch in source.batches(list({*names, *tested}), None, max(min(limit, BATCH_ROWS), 1)):
            frame = pl.DataFrame(batch[:limit])  # the limit comes before the filter
            yield (frame if predicate is None else frame.filter(predicate)).select(names)
            limit -= len(frame)
            if not limit:
                return

    return register_io_source(frames, schema=pl.DataFrame(source.schema.empty_table()).schema)


def _filter(source: Source, predicate: pl.Expr) -> Filter:
    columns = list(dict.fromkeys(predicate.meta.root_names())) or source.schema.names[:1]

    def apply(batch: pa.RecordBatch) -> pa.RecordBatch:
        passes = pl.DataFrame(batch.select(columns)).with_columns(predicate.alias("\1passes"))["\1passes"]
        return batch.filter(as_array(passes.to_arrow()))

    try:
        pruning = _pruning(json.loads(predicate.meta.serialize(format="json")), Pruner(source.fields))
    except (pl.exceptions.PolarsError, LookupError, TypeError, ValueError, RecursionError):
        pruning = None  # Polars does not promise to keep this form
    return Filter(columns, apply, pruning)


def _pruning(node: Any, pruner: Pruner) -> Expression | None:
    match node:
        case {"BinaryExpr": {"op": "And" | "LogicalAnd", "left": left, "right": right}}:
            return expr.all_of(_pruning(left, pruner), _pruning(right, pruner))
        case {"BinaryExpr": {"op": "Or" | "LogicalOr", "left": left, "right": right}}:
            return any_of([_pruning(left, pruner), _pruning(right, pruner)])
        case {"BinaryExpr": {"op": op, "left": {"Column": name}, "right": {"Literal": _} as value}}:
            return pruner.compare(name, _COMPARISONS[op], _constant(value)) if op in _COMPARISONS else None
        case {"BinaryExpr": {"op": op, "left": {"Literal": _} as value, "right": {"Column": name}}}:
            if op in _COMPARISONS:
                return pruner.compare(name, _COMPARISONS[op], _constant(value), mirrored=True)
        case {"Function": {"function": {"Boolean": test}, "input": [{"Column": name}, *given]}}:
            if all("Literal" in each for each in given):
                return _test(test, name, list(map(_constant, given)), pruner)
    return None


def _test(test: Any, column: str, given: list[pa.Array], pruner: Pruner) -> Expression | None:
    match test:
        case "IsNull" | "IsNotNull":
            return pruner.is_null(column, negated=test == "IsNotNull")
        case {"IsBetween": _}:
            return expr.all_of(pruner.compare(column, ">=", given[0]), pruner.compare(column, "<=", given[1]))
        case {"IsIn": _}:
            return pruner.is_in(column, given[0].flatten() if pa.types.is_nested(given[0].type) else given[0])
    return None


def _constant(node: Any) -> pa.Array:
    literal = pl.Expr.deserialize(io.StringIO(json.dumps(node)), format="json")
    return as_array(pl.select(literal).to_series().to_arrow())
