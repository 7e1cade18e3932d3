"""Put other DataFrames in the place of aliased parts of a DataFrame's plan.

Classic Spark keeps the analysed plan in the JVM. Spark Connect keeps the unresolved one in the client.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol

from spark_de.internals.spark import analysed_plan, is_remote

if TYPE_CHECKING:
    from pyspark import StorageLevel
    from pyspark.sql import DataFrame

_CATALYST = "org.apache.spark.sql.catalyst"
_CLOCK = re.compile(
    r"(?i)\b(current_(date|time|timestamp)|curdate|localtime\w*|unix_timestamp|now|today|yesterday|tomorrow)\b"
)
#: The relations of Spark Connect that run nothing while they are planned. A `transpose`, for one, reads its input.
_LAZY_RELATIONS = {
    *("project", "filter", "join", "set_op", "sort", "limit", "offset", "aggregate", "sample", "deduplicate"),
    *("subquery_alias", "repartition", "repartition_by_expression", "to_df", "to_schema", "drop", "hint"),
    *("with_columns", "with_columns_renamed", "unpivot", "map_partitions", "group_map", "co_group_map"),
    *("collect_metrics", "as_of_join", "lateral_join", "with_relations", "fill_na", "drop_na", "replace"),
    *("sample_by", "sql", "read"),
}


class Plan(Protocol):
    #: The alias of each part that can be replaced. A self-join has its table's twice.
    aliases: list[str]

    def replaced(self, parts: Sequence[DataFrame | None]) -> DataFrame:
        """With a DataFrame of the same columns for each alias. None leaves that part as it is."""

    def reads_clock(self) -> bool:
        """Whether two DataFrames that `replaced` gives may see different values of `now()`."""


def plan_of(frame: DataFrame, prefix: str) -> Plan:
    """Its parts are those whose alias starts with `prefix`, unless Spark has them in its cache."""
    return _ConnectPlan(frame, prefix) if is_remote(frame) else _ClassicPlan(frame, prefix)


def aliases_in(frame: DataFrame, prefix: str) -> list[str]:
    """Of a DataFrame of Spark Connect, also those of parts that cannot be replaced."""
    return _ConnectPlan(frame, prefix).all_aliases()


def formatted_plan(frame: DataFrame) -> str:
    """What `explain("formatted")` prints."""
    private: Any = frame
    if is_remote(frame):
        return str(private._explain_string(mode="formatted"))
    utils = _java(private._sc._jvm, "org.apache.spark.sql.api.python.PythonSQLUtils")
    return str(utils.explainString(private._jdf.queryExecution(), "formatted"))


def scan_filters(frame: DataFrame, marker: str) -> Iterator[list[tuple[list[str], Any]]]:
    """For each file scan of a classic DataFrame that reads the column `marker`: its filters, each with its columns.

    Scans in subqueries are left out, as are the filters that have one or call Python.
    """
    private: Any = frame
    subqueries = _scala(private._sc._jvm, f"{_CATALYST}.expressions.SubqueryExpression")
    python = _scala(private._sc._jvm, f"{_CATALYST}.trees.TreePattern").PYTHON_UDF()
    for leaf in _items(private._jdf.queryExecution().sparkPlan().collectLeaves()):
        if (
            leaf.getClass().getSimpleName() == "FileSourceScanExec"
            and marker in leaf.requiredSchema().catalogString()
        ):
            filters = (
                each
                for each in _items(leaf.dataFilters())
                if not subqueries.hasSubquery(each) and not each.containsPattern(python)
            )
            yield [
                ([column.name() for column in _items(each.references().toSeq())], each) for each in filters
            ]


def passing_rows(condition: Any, rows: DataFrame) -> list[bool]:
    """`condition` is from `scan_filters`. `rows` are in the plan, and have its columns in that order."""
    from py4j.protocol import Py4JError
    from pyspark.errors import PySparkException

    private: Any = rows
    package, binder, predicates = (
        _scala(private._sc._jvm, f"{_CATALYST}.expressions.{name}")
        for name in ("package", "BindReferences", "Predicate")
    )

    def may_pass(row: Any) -> bool:
        """It may fail on a row that another filter drops, such as one with a NULL."""
        with suppress(Py4JError, PySparkException):
            return bool(predicate.eval(row))
        return True

    bound = binder.bindReference(condition, package.AttributeSeq(condition.references().toSeq()), False)
    # All generated classes have one name, by which Py4J remembers their methods.
    predicate = predicates.createInterpreted(bound)
    predicate.initialize(0)
    return list(map(may_pass, private._jdf.queryExecution().executedPlan().executeCollect()))


def _items(sequence: Any) -> Iterator[Any]:
    return map(sequence.apply, range(sequence.size()))


def cache_from(frame: DataFrame, source: DataFrame, storageLevel: StorageLevel | None = None) -> None:
    """Cache a classic DataFrame, and have Spark fill that cache by the plan of `source`."""
    private: Any = frame
    context = private._sc
    session = private._jdf.sparkSession()
    manager = session.sharedState().cacheManager()
    (method,) = (
        each for each in manager.getClass().getDeclaredMethods() if each.getName() == "cacheQueryInternal"
    )
    method.setAccessible(True)
    given = context._gateway.new_array(context._jvm.java.lang.Object, 5)
    given[0] = session
    given[1] = source._jdf.queryExecution().analyzed()
    given[2] = private._jdf.queryExecution().normalized()
    given[3] = _scala(context._jvm, "scala.None")
    if storageLevel is None:
        given[4] = session.sessionState().conf().defaultCacheStorageLevel()
    else:
        given[4] = context._getJavaStorageLevel(storageLevel)
    method.invoke(manager, given)
    private.is_cached = True


def take_execution_info(frame: DataFrame, executed: DataFrame) -> None:
    """Spark Connect notes an action's metrics on the DataFrame that ran it."""
    if is_remote(frame):
        vars(frame)["_execution_info"] = vars(executed)["_execution_info"]


@cache
def _java(jvm: Any, name: str) -> Any:
    return getattr(jvm, name)


@cache
def _scala(jvm: Any, name: str) -> Any:
    """A Scala `object`."""
    return getattr(_java(jvm, f"{name}$"), "MODULE$")


@cache
def _identity(jvm: Any) -> Any:
    """As a Scala `PartialFunction`."""
    return _scala(jvm, "scala.PartialFunction").fromFunction(_scala(jvm, "scala.$less$colon$less").refl())


class _ClassicPlan:
    def __init__(self, frame: Any, prefix: str) -> None:
        self._frame = frame
        self._jvm = frame._sc._jvm
        self._session = frame._jdf.sparkSession()
        self._parts: list[Any] = []
        self.aliases: list[str] = []
        analysed = frame._jdf.queryExecution().analyzed()
        has_python = _scala(self._jvm, f"{_CATALYST}.trees.TreePattern").PYTHON_UDF()
        if frame.isStreaming or not analysed.containsPattern(has_python):
            return
        # The DataFrame's own execution would remember what was cached when it first ran.
        plan = self._dataset(analysed).queryExecution().withCachedData()
        for rule in ("ComputeCurrentTime", "SpecialDatetimeValues"):
            plan = _scala(self._jvm, f"{_CATALYST}.optimizer.{rule}").apply(plan)
        self._plan = plan
        nodes = plan.collectWithSubqueries(_identity(self._jvm)).distinct().toVector()
        for node in _items(nodes):
            if node.nodeName() == "SubqueryAlias" and (alias := node.alias()).startswith(prefix):
                self._parts.append(node)
                self.aliases.append(alias)

    def reads_clock(self) -> bool:
        return False  # its time is fixed already

    def replaced(self, parts: Sequence[DataFrame | None]) -> DataFrame:
        from pyspark.sql.classic.dataframe import DataFrame

        changes = _scala(self._jvm, "scala.collection.immutable.Map").empty()  # a `PartialFunction` too
        for old, new in zip(self._parts, parts, strict=True):
            if new is not None:
                changes = changes.updated(old, self._with_ids_of(old, new._jdf.queryExecution().analyzed()))
        plan = self._plan.transformDownWithSubqueries(changes)
        plan.setAnalyzed()
        return DataFrame(self._dataset(plan), self._frame.sparkSession)

    def _dataset(self, plan: Any) -> Any:
        return _scala(self._jvm, "org.apache.spark.sql.classic.Dataset").ofRows(self._session, plan)

    def _with_ids_of(self, old: Any, new: Any) -> Any:
        """A union's columns have the ids of its first input, and the optimizer drops an empty one."""
        logical = f"{_CATALYST}.plans.logical"
        no_rows = _scala(self._jvm, "scala.collection.immutable.Nil")
        empty = _scala(self._jvm, f"{logical}.LocalRelation").fromExternalRows(old.output(), no_rows)
        return _scala(self._jvm, f"{logical}.Union").apply(empty, new)


class _ConnectPlan:
    def __init__(self, frame: Any, prefix: str) -> None:
        self._frame = frame
        self._prefix = prefix
        self._client = frame.sparkSession.client
        self._root = frame._plan.plan(self._client)
        self.aliases = [each.subquery_alias.alias for each in self._parts(self._root)]

    def all_aliases(self) -> list[str]:
        found = self._walk(self._root, everywhere=True)
        return [each.subquery_alias.alias for each in found if not isinstance(each, str)]

    def reads_clock(self) -> bool:
        """The server's text of a plan leaves out long lists, and the client's lacks the views."""
        texts = (each for each in self._walk(self._root, everywhere=True) if isinstance(each, str))
        return any(map(_CLOCK.search, texts)) or bool(_CLOCK.search(analysed_plan(self._frame)))

    def replaced(self, parts: Sequence[DataFrame | None]) -> DataFrame:
        from pyspark.sql.connect.dataframe import DataFrame
        from pyspark.sql.connect.plan import LogicalPlan

        root = type(self._root)()
        root.CopyFrom(self._root)
        for old, new in zip(self._parts(root), parts, strict=True):
            if new is not None:
                private: Any = new
                old.subquery_alias.alias = "paimon"
                old.subquery_alias.input.CopyFrom(private._plan.plan(self._client))
        observed = self._frame._plan.observations

        class Replaced(LogicalPlan):
            observations = observed

            def plan(self, session: Any) -> Any:
                return root

        return DataFrame(Replaced(None), self._frame.sparkSession)

    def _parts(self, root: Any) -> list[Any]:
        return [each for each in self._walk(root, everywhere=False) if not isinstance(each, str)]

    def _walk(self, message: Any, *, everywhere: bool) -> Iterator[Any]:
        """The parts, and every text outside them."""
        if isinstance(message, type(self._root)):
            if message.subquery_alias.alias.startswith(self._prefix):
                yield message
                return
            finds_its_columns = message.aggregate.HasField("pivot") and not message.aggregate.pivot.values
            if not everywhere and (
                message.WhichOneof("rel_type") not in _LAZY_RELATIONS or finds_its_columns
            ):
                return
        for field, value in message.ListFields():
            is_one = isinstance(value, str | bytes | int | float) or hasattr(value, "ListFields")
            for each in [value] if is_one else value:
                if isinstance(each, str):
                    yield each
                elif field.message_type:
                    yield from self._walk(each, everywhere=everywhere)
