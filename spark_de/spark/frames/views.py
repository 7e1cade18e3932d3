"""Temporary views that follow a table.

Spark keeps a view as a plan, and a table's plan is of one snapshot. So a view is made again when a query names it.
"""

from __future__ import annotations

import re
import threading
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from spark_de.errors import Unsupported
from spark_de.format.types import quote
from spark_de.internals.spark import analysed_plan
from spark_de.spark.source import catalog
from spark_de.spark.unextended import unextended

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

GLOBAL = "global_temp"
#: Gives the view's rows as they are now, or None if they have not changed since it was last asked.
Latest = Callable[[], "DataFrame | None"]

_Key = tuple[str, ...]
_FIRST_ALIAS = re.compile(r"View \(.*\n[ +:-]*(?:SubqueryAlias (\w+))?")


@dataclass(frozen=True)
class _View:
    name: Sequence[str]
    latest: Latest
    #: Gives another `latest`, for a view that is made from this one.
    start: Callable[[], Latest]
    #: An alias on top of its plan, which is gone once the user has replaced the view.
    mark: str
    can_be_cached: bool


@dataclass
class _Views:
    followed: dict[_Key, _View] = field(default_factory=dict)
    #: The names in the definition of each view and SQL function. Spark looks those up whenever it is used.
    reads: dict[_Key, set[_Key]] = field(default_factory=dict)
    #: A view's own query may have its name, for a table or a CTE.
    being_made: set[_Key] = field(default_factory=set)
    lock: threading.RLock = field(default_factory=threading.RLock)


_sessions: WeakKeyDictionary[SparkSession, _Views] = WeakKeyDictionary()


def _key(name: Sequence[str]) -> _Key:
    parts = tuple(map(str.lower, name))
    return parts[-1:] if parts[:-1] in (("session",), ("system", "session")) else parts


def create(
    rows: DataFrame, name: Sequence[str], start: Callable[[], Latest], *, replace: bool, can_be_cached: bool
) -> None:
    view = _View(name, start(), start, f"spark_de_view_{uuid.uuid4().hex}", can_be_cached)
    _store(view, rows, replace=replace)
    views = _sessions.setdefault(rows.sparkSession, _Views())
    views.followed[_key(name)] = view
    views.reads.pop(_key(name), None)


def _store(view: _View, rows: DataFrame, *, replace: bool) -> None:
    method = f"create{'OrReplace' if replace else ''}{'Global' if len(view.name) > 1 else ''}TempView"
    getattr(rows.alias(view.mark), method)(quote(view.name[-1]))


def note(spark: SparkSession, name: Sequence[str], reads: Iterable[Sequence[str]]) -> None:
    _sessions.setdefault(spark, _Views()).reads[_key(name)] = set(map(_key, reads))


def _reached(spark: SparkSession, names: Iterable[Sequence[str]]) -> set[_Key]:
    reads = _sessions.get(spark, _Views()).reads
    reached: set[_Key] = set()
    ahead = set(map(_key, names))
    while ahead:
        reached |= ahead
        ahead = {each for key in ahead for each in reads.get(key, ())} - reached
    return reached


def would_read_itself(spark: SparkSession, name: Sequence[str], reads: Iterable[Sequence[str]]) -> bool:
    return _key(name) in _reached(spark, reads) and catalog.is_temporary(spark, name)


def is_followed(spark: SparkSession, name: Sequence[str]) -> bool:
    followed = _sessions.get(spark, _Views()).followed
    view = followed.get(_key(name))
    if view is None:
        return False
    if catalog.knows(spark, view.name):
        found = _FIRST_ALIAS.search(
            analysed_plan(unextended(spark).read.table(".".join(map(quote, view.name))))
        )
        if found and found[1] == view.mark:
            return True
    followed.pop(_key(name), None)
    return False


def refresh(spark: SparkSession, names: Iterable[Sequence[str]]) -> None:
    """Before a query that has these names."""
    views = _sessions.get(spark, _Views())
    if not views.followed:
        return
    for key in _reached(spark, names):
        with views.lock:
            if key in views.being_made or not is_followed(spark, key):
                continue
            view = views.followed[key]
            views.being_made.add(key)
            try:
                if (rows := view.latest()) is not None:
                    _store(view, rows, replace=True)
            finally:
                views.being_made.remove(key)


def refresh_for_expressions(spark: SparkSession, texts: Iterable[str]) -> None:
    """Before a DataFrame's step, whose expressions may hold a subquery or call a function that is written in SQL."""
    views = _sessions.get(spark)
    if views is None or not views.followed:
        return
    text = " ".join(texts).lower()
    after = r"(?!\w)" if re.search(r"\b(from|table)\b", text) else r"`?\s*\("
    known = [*views.followed, *views.reads]
    refresh(spark, [key for key in known if re.search(rf"(?<!\w){re.escape(key[-1])}{after}", text)])


def start_of(spark: SparkSession, name: Sequence[str]) -> Callable[[], Latest] | None:
    """For a view that is made from the view of this name. None unless that one follows a table."""
    return _sessions[spark].followed[_key(name)].start if is_followed(spark, name) else None


def prepare_cache(spark: SparkSession, name: Sequence[str]) -> None:
    refresh(spark, [name])
    followed = _sessions.get(spark, _Views()).followed
    if any(key in followed and not followed[key].can_be_cached for key in _reached(spark, [name])):
        raise Unsupported(
            "A view of a query on a Paimon table is made again for each use, so it cannot be cached. "
            "Run the SELECT, and call cache() on the result."
        )
