"""What a table's DataFrame, and those that are made from it step by step, do beyond Spark's own."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from spark_de.errors import Error, Unsupported
from spark_de.expr.sqltext.lexer import lex
from spark_de.format.ddl import parse_path
from spark_de.spark.analysis import resolves
from spark_de.spark.frames import views
from spark_de.spark.frames.steps import before_aggregating, expressions_in
from spark_de.spark.mixins import mixed
from spark_de.values.columns import is_from

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

FILE_FUNCTIONS = ("input_file_name", "input_file_block_start", "input_file_block_length")

_FILE_CALL = re.compile(rf"(?i)\b({'|'.join(FILE_FUNCTIONS)})\s*\(\s*\)")
#: Spark lets these use a column that an earlier `select` has left out.
_LOOKING_BACK = (
    "filter",
    "where",
    "sort",
    "orderBy",
    "sortWithinPartitions",
    "repartition",
    "repartitionByRange",
)
_STEPS = (
    *_LOOKING_BACK,
    *("select", "selectExpr", "withColumn", "withColumns", "withColumnRenamed", "withColumnsRenamed", "drop"),
    *("limit", "offset", "sample", "coalesce", "hint", "toDF", "fillna", "dropna", "replace", "alias"),
    *("distinct", "dropDuplicates", "union", "unionAll", "unionByName", "agg", "groupBy", "groupby"),
    *("rollup", "cube"),
    *("join", "crossJoin"),
)


class Wider(NamedTuple):
    """`frame` gives the same DataFrame over a scan that also has the columns `left_out`."""

    left_out: Collection[str]
    frame: Callable[[], DataFrame]


def no_file(what: str) -> Unsupported:
    return Unsupported(
        f"`{what}` is not supported, as a row lies in several files. See the table's `$files`."
    )


def seal(frame: DataFrame, wider: Wider | None = None) -> DataFrame:
    """The same object."""
    if not isinstance(frame, Sealed):
        sparks: type = type(frame)
        frame.__class__ = mixed(Sealed, sparks)
    vars(frame)["_wider"] = wider
    return frame


def follow(frame: DataFrame, start: Callable[[], views.Latest]) -> DataFrame:
    """A view that is made straight from this sealed DataFrame follows its table, by what `start` gives."""
    vars(frame)["_start_following"] = start
    return frame


class Sealed:
    _wider: Wider | None = None
    _start_following: Callable[[], views.Latest] | None = None


def _step(name: str) -> Callable[..., Any]:
    def step(self: Any, *given: Any, **named: Any) -> Any:
        texts = list(_texts((*given, *named.values())))
        _refuse_file_functions(texts)

        def plain() -> Any:
            return getattr(super(Sealed, self), name)(*given, **named)

        def widened() -> Any:
            return getattr(wider.frame(), name)(*given, **named)

        wider = self._wider
        if wider and name in _LOOKING_BACK and _mention(texts, wider.left_out) and not resolves(plain):
            return seal(widened())
        result = plain()
        if not is_from("pyspark.sql", result, "DataFrame"):
            return before_aggregating(result, lambda given: _refuse_file_functions(_texts(given)))
        return seal(result, wider and wider._replace(frame=cache(widened)))

    return step


def _refuse_file_functions(texts: Iterable[str]) -> None:
    if call := next(filter(None, map(_FILE_CALL.search, texts)), None):
        raise no_file(f"{call[1]}()")


def _texts(values: Iterable[Any]) -> Iterator[str]:
    """Without the string literals of SQL text."""
    for value in expressions_in(values):
        if isinstance(value, str):
            yield " ".join(each.text for each in lex(value) if each.kind != "string")
        else:
            yield str(value)


def _mention(texts: Iterable[str], names: Collection[str]) -> bool:
    """Blanks aside, as a name need not be SQL."""
    return any(
        name.lower().replace(" ", "") in text.lower().replace(" ", "") for text in texts for name in names
    )


def _view_maker(method: str) -> Callable[..., None]:
    def make(self: Any, name: str) -> None:
        parts: list[str] = []
        with suppress(Error):  # Spark says what is wrong with the name
            parts = list(parse_path(name))
        if self._start_following is None or len(parts) != 1:
            getattr(super(Sealed, self), method)(name)
            return
        parts = [views.GLOBAL, *parts] if "Global" in method else parts
        views.create(self, parts, self._start_following, replace="Replace" in method, can_be_cached=True)

    return make


for _name in _STEPS:
    setattr(Sealed, _name, _step(_name))
for _name in (
    "createTempView",
    "createOrReplaceTempView",
    "createGlobalTempView",
    "createOrReplaceGlobalTempView",
):
    setattr(Sealed, _name, _view_maker(_name))
