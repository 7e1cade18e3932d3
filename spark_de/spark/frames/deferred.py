"""A table's DataFrame that is built only when it is used, and so can learn its query first.

`select` and `drop` by name, and `where` with text of the expression subset, only take note. An action that follows
reads as if those columns and filters had been named up front.

Anything else gets the DataFrame of the whole table, which Catalyst prunes. A narrower one would not do there: Spark
lets a later step use a column that a `select` has left out, or one that was taken from an earlier DataFrame.

An action that hands rows over gives them in the order of the whole table's DataFrame, whatever its columns.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from spark_de import expr
from spark_de.errors import Error
from spark_de.expr import Expression
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import Field, quote
from spark_de.layout import prune
from spark_de.layout.splits import Piece
from spark_de.read.deletes import live_count
from spark_de.read.scan import query
from spark_de.read.scan.partitions import PartitionFilter
from spark_de.read.scan.rows import Scan
from spark_de.spark import versions
from spark_de.spark.errors import on_driver
from spark_de.spark.frames.arrow_scan import pruning_filter
from spark_de.spark.frames.routes import Route
from spark_de.spark.frames.sealed import Sealed
from spark_de.spark.mixins import mixed
from spark_de.spark.source.zones import TWO_ZONES

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

#: They use all the columns of a DataFrame, and nothing after them can reach for another.
_LAST_STEPS = (
    *("collect", "toArrow", "toPandas", "toLocalIterator", "rdd"),
    *("show", "head", "first", "take", "tail", "explain", "executionInfo"),
    *("mapInArrow", "mapInPandas"),
)
#: So do these, whose tasks run in any order.
_UNORDERED_STEPS = ("write", "writeTo", "foreach", "foreachPartition")


@dataclass
class Source:
    """A planned scan, which the DataFrames of one `load` share."""

    spark: SparkSession
    scan: Scan
    pieces: Sequence[Piece]
    #: Takes a scan, its pieces, `named` and `ordered`.
    choose: Callable[..., Route]
    build: Callable[[Scan, Sequence[Piece], Route], DataFrame]
    #: Spark finds cached rows by their plan, which must then be the same in every query.
    is_cached: bool = False
    lock: threading.RLock = field(default_factory=threading.RLock)

    @cached_property
    def whole_route(self) -> Route:
        return self.choose(self.scan, self.pieces, named=False, ordered=False)


@dataclass(frozen=True)
class _Filter:
    text: str
    bound: Expression
    pruning: Expression | None


@dataclass
class _Query:
    source: Source
    fields: tuple[Field, ...]
    filters: tuple[_Filter, ...]
    #: Makes the same DataFrame from that of the whole table.
    from_whole: Callable[[], DataFrame]
    is_built: bool = False
    #: By whether they keep the order.
    narrow: dict[bool, DataFrame] = field(default_factory=dict)


def deferred_frame(source: Source) -> DataFrame:
    def whole() -> DataFrame:
        with on_driver():
            return source.build(source.scan, source.pieces, source.whole_route)

    sparks: type = type(source.spark.range(0))
    return _new(mixed(_Deferred, sparks), _Query(source, source.scan.fields, (), whole))


def is_deferred(frame: DataFrame) -> bool:
    return isinstance(frame, _Deferred)


def for_all_columns(frame: DataFrame) -> DataFrame:
    """The same rows, for a caller who will read every column and hand no part of the DataFrame on."""
    return frame._narrowed(ordered=False) if isinstance(frame, _Deferred) else frame


def _new(kind: type, noted: _Query) -> DataFrame:
    frame: Any = object.__new__(kind)
    frame._noted = noted
    return cast("DataFrame", frame)


class _Deferred(Sealed):
    """A DataFrame with no plan yet. The first use of an attribute of Spark's own builds the plan."""

    _noted: _Query

    def __getattr__(self, name: str) -> Any:
        self._build()
        if name in vars(self):
            return vars(self)[name]
        return super().__getattr__(name)  # type: ignore[misc]

    @property
    def schema(self) -> Any:
        self._build()  # Spark's own would report any failure as a type that it cannot parse
        return super().schema  # type: ignore[misc]

    @property
    def sparkSession(self) -> SparkSession:
        return self._noted.source.spark

    def select(self, *cols: Any) -> Any:
        plain = super().select  # type: ignore[misc]
        is_one_list = len(cols) == 1 and isinstance(cols[0], list)
        names = tuple(cols[0]) if is_one_list else cols
        fields = _named(self._noted.fields, names)
        if not fields:
            return plain(*cols)
        return self._then(lambda: plain(*names), fields=fields)

    def drop(self, *cols: Any) -> Any:
        plain = super().drop  # type: ignore[misc]
        own = self._noted.fields
        dropped = _named(own, cols)
        kept = tuple(each for each in own if each not in dropped)
        # Unlike `select`, it takes a name as it stands.
        if not dropped or not kept or cols != tuple(each.name for each in dropped):
            return plain(*cols)
        return self._then(lambda: plain(*cols), fields=kept)

    def filter(self, condition: Any) -> Any:
        plain = super().filter  # type: ignore[misc]
        found = _as_filter(self._noted, condition)
        if found is None:
            return plain(condition)
        return self._then(lambda: plain(condition), filters=(*self._noted.filters, found))

    where = filter

    def count(self) -> int:
        if _may_narrow(self._noted):
            noted = _pruned(self._noted)
            scan = noted.source.scan
            if noted.filters:
                return _narrow_frame(replace(noted, fields=())).count()
            if scan.where is None:
                return sum(live_count(scan.store, scan.schema, each.group) for each in noted.source.pieces)
        return int(super().count())  # type: ignore[misc]

    def cache(self) -> Any:
        self._noted.source.is_cached = True
        return super().cache()  # type: ignore[misc]

    def persist(self, *given: Any, **named: Any) -> Any:
        self._noted.source.is_cached = True
        return super().persist(*given, **named)  # type: ignore[misc]

    def _build(self) -> None:
        noted = self._noted
        with noted.source.lock:
            if not noted.is_built:
                vars(self).update(vars(noted.from_whole()))
                noted.is_built = True

    def _then(self, from_whole: Callable[[], DataFrame], **changes: Any) -> DataFrame:
        noted = replace(self._noted, from_whole=from_whole, is_built=False, narrow={}, **changes)
        return _new(type(self), noted)

    def _narrowed(self, *, ordered: bool) -> DataFrame:
        noted = self._noted
        with noted.source.lock:
            if not _may_narrow(noted):
                return cast("DataFrame", self)
            if ordered not in noted.narrow:
                noted.narrow[ordered] = _in_order(noted) if ordered else _narrow_frame(_pruned(noted))
            return noted.narrow[ordered]


class _LastStep:
    """A method or property of the narrow DataFrame, where there can be one."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, frame: Any, kind: type) -> Any:
        if frame is None:
            return getattr(super(_Deferred, kind), self._name)
        narrow = frame._narrowed(ordered=self._name in _LAST_STEPS)
        return getattr(super(_Deferred, frame) if narrow is frame else narrow, self._name)


for _name in (*_LAST_STEPS, *_UNORDERED_STEPS):
    setattr(_Deferred, _name, _LastStep(_name))


def _named(fields: Sequence[Field], names: Sequence[object]) -> tuple[Field, ...]:
    """Empty unless each name is, to the letter, that of another of the fields."""
    spellings: dict[object, Field] = {quote(each.name): each for each in fields}
    spellings |= {each.name: each for each in fields if not set(each.name) & set(".`*")}
    if not all(isinstance(name, str) and name in spellings for name in names):
        return ()
    found = tuple(spellings[name] for name in names)
    return found if len({each.id for each in found}) == len(found) else ()


def _as_filter(noted: _Query, condition: object) -> _Filter | None:
    """None unless Spark will accept it, and keep the same rows whenever and however it reads them."""
    spark = noted.source.spark
    schema = noted.source.scan.schema
    if not isinstance(condition, str) or not versions.has_default_semantics(spark):
        return None
    try:
        bound, elsewhere = (query.bind_filter(schema, condition, zone) for zone in TWO_ZONES)
    except (Error, RecursionError):
        return None
    if bound is None or bound != elsewhere or not bound.columns:
        return None
    # Spark may see a BLOB as a descriptor.
    usable = {
        each.name for each in noted.fields if not (each.type.has_blobs and noted.source.scan.descriptors)
    }
    if not bound.columns <= usable:
        return None
    return _Filter(condition, bound, pruning_filter(spark, schema, condition))


def _may_narrow(noted: _Query) -> bool:
    source = noted.source
    return not source.is_cached and (not noted.filters or versions.has_default_semantics(source.spark))


def _pruned(noted: _Query) -> _Query:
    """Without the pieces that its filters rule out, and without the filters that this settles."""
    source = noted.source
    schema = source.scan.schema
    pieces = source.pieces
    for pruning in filter(None, (each.pruning for each in noted.filters)):
        pieces = [each for each in pieces if prune.group_may_match(pruning, each.group, schema)]
    left = []
    for each in noted.filters:
        kept = _in_partitions(schema, each.bound, pieces)
        if kept is None:
            left.append(each)
        else:
            pieces = kept
    return replace(noted, source=replace(source, pieces=pieces), filters=tuple(left))


def _in_partitions(schema: Schema, where: Expression, pieces: Sequence[Piece]) -> list[Piece] | None:
    """None unless the partitions' values alone decide the filter. Where it fails, Spark is to say so."""
    if not where.columns <= set(schema.partition_keys):
        return None
    holds = PartitionFilter(schema, where)
    try:
        return [each for each in pieces if holds(each.group.partition)]
    except Error:
        return None


def _in_order(noted: _Query) -> DataFrame:
    """Spark's reader takes the largest files first, and the other routes go by row id. Within a file they agree."""
    pruned = _pruned(noted)
    if len(pruned.source.pieces) <= 1:
        return _narrow_frame(pruned)
    whole = noted.source.whole_route
    return (
        _narrow_frame(noted, route=whole) if whole.name == "parquet" else _narrow_frame(pruned, ordered=True)
    )


def _narrow_frame(noted: _Query, *, route: Route | None = None, ordered: bool = False) -> DataFrame:
    source = noted.source
    tested = {name for each in noted.filters for name in each.bound.columns}
    extra = [each for each in source.scan.fields if each.name in tested and each not in noted.fields]
    later = expr.all_of(*(each.pruning for each in noted.filters))
    scan = replace(
        source.scan,
        fields=(*noted.fields, *extra),
        where=expr.all_of(source.scan.where, later),
        exact=source.scan.exact and source.scan.where is not None,
    )
    with on_driver():
        frame = source.build(
            scan, source.pieces, route or source.choose(scan, source.pieces, named=True, ordered=ordered)
        )
        for each in noted.filters:
            frame = frame.where(each.text)
        return frame.select([quote(each.name) for each in noted.fields]) if extra else frame
