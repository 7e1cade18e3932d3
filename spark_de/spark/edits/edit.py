"""An edit whose expressions Spark evaluates, in one job, so that a source is evaluated once.

The table's keys are joined with the source. Each row's clause is decided there, and only row ids and
new values are shuffled to the tasks that write the groups.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial, reduce
from operator import and_
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from spark_de import expr
from spark_de.errors import InvalidInput
from spark_de.expr import Expression
from spark_de.expr.sqltext.names import Reference, has_star, own_columns, references, rewrite
from spark_de.format import options
from spark_de.format.types import ROW_ID, Field, quote
from spark_de.internals.spark import to_arrow_schema
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.ops.edit.actions import ActionWriter, Staged
from spark_de.ops.edit.clauses import When
from spark_de.ops.edit.edit_plan import EditPlan, FromSource, one_sided_error
from spark_de.ops.edit.in_tasks import joins_by_row_id
from spark_de.ops.edit.source import LocalSource, key_filter
from spark_de.read.scan import planner, query
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState
from spark_de.spark import analysis
from spark_de.spark.edits.merge_source import FrameSource, as_frame
from spark_de.spark.edits.shuffle import ACTION, ROW, by_group
from spark_de.spark.errors import on_driver
from spark_de.spark.frames import views
from spark_de.spark.frames.arrow_scan import pruning_filter, scan_frame
from spark_de.spark.runner.spark_runner import SparkRunner, for_each_partition, map_batches
from spark_de.tasks import Runner
from spark_de.values.conform import check_assignable
from spark_de.write.patch import path_name

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame, SparkSession

_IN_SOURCE = "__in_source"


class OnSpark:
    """An `Evaluator`. `refusal` is what the subset said of the plan, to be raised if Spark rejects it too."""

    is_scope_exact = False

    def __init__(
        self,
        spark: SparkSession,
        state: TableState,
        plan: EditPlan,
        source: FrameSource | LocalSource | None,
        refusal: InvalidInput | None = None,
    ) -> None:
        self.runner: Runner = SparkRunner(spark)
        self.may_be_slow = not plan.by_row_id
        self._spark = spark
        self._state = state
        self._plan = plan
        self._refusal = refusal
        self._is_repeatable = True
        with on_driver():
            texts = [each for each in (plan.on, *plan.expressions) if isinstance(each, str)]
            views.refresh(spark, (name.parts for text in texts for name in references(text)))
            self.scope = expr.all_of(
                pruning_filter(spark, plan.schema, plan.row_filter()), self._key_filter(source)
            )
            if isinstance(source, LocalSource):
                source = FrameSource(as_frame(spark, source.table, plan.schema), state.store)
            self._source = source
            self.join_fields = tuple(dict.fromkeys([*plan.keys, *self._fields_read([(plan.on, "matched")])]))
            terms = [(each, clause.when) for clause in plan.clauses for each in clause.expressions]
            self._clause_fields = self._fields_read(terms)
            self.fields = tuple(dict.fromkeys([*self.join_fields, *self._clause_fields]))
            plan.check_spare(self._uses_source_column)

    def pieces(self) -> list[Piece]:
        return planner.plan_scan(self._state, self.scope)

    def run(self, pieces: Sequence[Piece], writer: ActionWriter) -> list[Staged]:
        try:
            with on_driver():
                frame = self._decided(pieces, writer)
                types = to_arrow_schema(frame.schema).types
        except InvalidInput as error:
            raise (self._refusal or error) from None
        paths = [path for action in writer.actions for path in action.paths]
        for path, of in zip(paths, types[2:], strict=True):
            check_assignable(of, path[-1].type, path_name(path))
        work = partial(_write_live_rows, self._state, writer) if self._plan.by_row_id else writer
        return for_each_partition(frame, work)

    def is_repeatable(self) -> bool:
        return self._is_repeatable

    def _key_filter(self, source: FrameSource | LocalSource | None) -> Expression | None:
        """The keys of a DataFrame are known only if it is stored first: on request, or for an index's sake."""
        plan = self._plan
        if source is None or not plan.keys or plan.by_row_id or plan.has("not matched by source"):
            return None
        if not options.MERGE_FILE_PRUNING(plan.schema.options):
            return None
        if isinstance(source, FrameSource):
            is_indexed = any(planner.has_scalar_index(self._state, field) for field in plan.keys)
            if not is_indexed and not options.MERGE_SOURCE_PERSIST(plan.schema.options):
                return None
            source.store()
        columns = query.expression_schema(plan.schema)
        return expr.all_of(*(key_filter(field, source, name, columns) for field, name in plan.keys.items()))

    def _fields_read(self, terms: Sequence[tuple[Any, When]]) -> list[Field]:
        plan = self._plan
        named = []
        opaque = []
        for expression, when in terms:
            if analysis.is_plain_text(expression):
                if when != "not matched":
                    named += plan.named_fields(expression)
            elif expression is not None and not isinstance(expression, FromSource):
                opaque.append(self._column(expression, when))
        if opaque:
            source = self._source.frame if self._source else None
            named += analysis.fields_read(
                self._spark, list(plan.target.values()), opaque, partial(self._beside, source)
            )
        ids = {field.id for field in named}
        return [field for field in plan.target.values() if field.id in ids]

    def _beside(self, source: DataFrame | None, rows: DataFrame) -> DataFrame:
        ours = rows.alias(self._plan.target_alias)
        return ours if source is None else ours.crossJoin(source.alias(self._plan.source_alias))

    def _uses_source_column(self, name: str) -> bool:
        """Whether the expressions resolve only with it. A star takes it without needing it."""
        plan = self._plan
        assert self._source is not None
        if any(isinstance(each, str) and has_star(each) for each in plan.expressions):
            return True
        others = self._source.frame.select([quote(each) for each in self._source.names if each != name])
        rows = self._beside(others, self._rows([]))
        return not analysis.resolves(lambda: rows.select(self._on(), *self._columns()))

    def _decided(self, pieces: Sequence[Piece], writer: ActionWriter) -> DataFrame:
        """The columns that `writer` takes, with each piece's rows in order in one partition."""
        from pyspark.sql import functions as F

        plan = self._plan
        if self._source is None:
            return self._filtered(pieces, writer)
        source = self._source.frame.alias(plan.source_alias)
        self._check_side(source, "not matched", plan.target.keys() - (plan.source or {}).keys())
        if plan.by_row_id:
            return by_group(self._listed(self._source), pieces, writer, F.col(ROW))
        if self._joins_nothing(self._source):
            return self._decide(self._located(source, pieces, writer), F.col(ROW))
        decided = self._decide(
            self._joined(source, pieces), F.col(f"{quote(plan.target_alias)}.{ROW_ID.name}")
        )
        return by_group(decided, pieces, writer, F.col(ROW), _spread_of_inserts(writer))

    def _rows(self, pieces: Sequence[Piece], *, whole_pieces: bool = False) -> DataFrame:
        fields = (ROW_ID, *(field for field in self.fields if field != ROW_ID))
        scan = Scan(self._state.store, self._state.schema, fields, self.scope, exact=False)
        return scan_frame(self._spark, scan, pieces, whole_groups=whole_pieces).alias(self._plan.target_alias)

    def _filtered(self, pieces: Sequence[Piece], writer: ActionWriter) -> DataFrame:
        """An UPDATE or a DELETE needs no shuffle, unless a subquery or a window moves its rows."""
        from pyspark.sql import functions as F

        (clause,) = self._plan.clauses
        rows = self._rows(pieces, whole_pieces=True)
        matching = rows if clause.condition is None else rows.where(analysis.as_column(clause.condition))
        values = [analysis.as_column(value).alias(f"c{index}") for index, value in enumerate(clause.values)]
        frame = matching.select(F.col(ROW_ID.name).alias(ROW), F.lit(0).alias(ACTION), *values)
        is_row_wise = analysis.is_row_wise(rows, self._columns())
        # A subquery's tables are pinned, so a second run would compute from what they held before the conflict.
        self._is_repeatable = is_row_wise and analysis.is_deterministic(rows, self._columns())
        return frame if is_row_wise else by_group(frame, pieces, writer, F.col(ROW))

    def _listed(self, source: FrameSource) -> DataFrame:
        from pyspark.sql import functions as F

        key = self._plan.keys[ROW_ID]
        if not pa.types.is_integer(source.arrow_type(key)):
            found = source.frame.schema[key].dataType.simpleString()
            raise InvalidInput(f"`_ROW_ID` has the type {found}, but row ids are whole numbers.")
        values = [value.alias(f"c{index}") for index, value in enumerate(self._columns())]
        rows = source.frame.alias(self._plan.source_alias)
        return rows.select(F.col(quote(key)).cast("long").alias(ROW), F.lit(0).alias(ACTION), *values)

    def _joins_nothing(self, source: FrameSource) -> bool:
        """Whether the source names its rows by id, and no expression needs a value of theirs."""
        plan = self._plan
        if not joins_by_row_id(plan, source) or self._clause_fields or plan.has("not matched by source"):
            return False
        return analysis.is_row_wise(source.frame.alias(plan.source_alias), self._columns())

    def _located(self, source: DataFrame, pieces: Sequence[Piece], writer: ActionWriter) -> DataFrame:
        """The source by group, with a column that repeats its row id where that is a live row."""
        from pyspark.sql import functions as F
        from pyspark.sql.types import LongType, StructField, StructType

        key = self._plan.keys[ROW_ID]
        routed = by_group(source, pieces, writer, F.col(quote(key)).cast("long"))
        schema = StructType([*source.schema.fields, StructField(ROW, LongType())])
        marked = map_batches(routed, partial(_mark_live, self._state, writer.groups, key), schema)
        return marked.alias(self._plan.source_alias)

    def _joined(self, source: DataFrame, pieces: Sequence[Piece]) -> DataFrame:
        from pyspark.sql import functions as F

        plan = self._plan
        rows = self._rows(pieces)
        self._check_side(rows, "not matched by source", (plan.source or {}).keys() - plan.target.keys())
        if not plan.has("not matched by source"):
            return rows.join(source, self._on(), "right" if plan.has("not matched") else "inner")
        marked = source.withColumn(_IN_SOURCE, F.lit(True)).alias(plan.source_alias)
        return rows.join(marked, self._on(), "full" if plan.has("not matched") else "left")

    def _on(self) -> Column:
        from pyspark.sql import functions as F

        plan = self._plan
        if plan.on is not None:
            return analysis.as_column(plan.on)
        equalities = [
            F.col(f"{quote(plan.target_alias)}.{quote(field.name)}")
            == self._column(FromSource(name), "matched")
            for field, name in plan.keys.items()
        ]
        return reduce(and_, equalities)

    def _check_side(self, side: DataFrame, when: When, others: Collection[str]) -> None:
        """A clause that has only one side must resolve there. In the join, the other side would read as NULL.

        `others` are the columns that only the other side has. In the join, they would hide a variable.
        """
        columns = self._columns(when)
        if not columns:
            return
        try:
            with on_driver():
                _ = side.select(*columns).schema
        except InvalidInput as error:
            raise one_sided_error(when, error) from None
        printed = " ".join(map(str, columns)).lower()
        for name in (name for name in others if name in printed):
            twice = side.selectExpr("*", *[f"NULL AS {quote(name)}"] * 2)
            if not analysis.resolves(partial(twice.select, *columns)):
                reason = f"`{name}` is a column of the other side too. Write a variable as session.{name}."
                raise one_sided_error(when, InvalidInput(reason))

    def _decide(self, joined: DataFrame, row_id: Column) -> DataFrame:
        """Row id, the number of the first clause that applies, and that clause's values. Other rows are dropped."""
        from pyspark.sql import functions as F

        clauses = self._plan.clauses
        in_source = F.col(_IN_SOURCE).isNotNull() if self._plan.has("not matched by source") else F.lit(True)
        sides = {
            "matched": row_id.isNotNull() & in_source,
            "not matched": row_id.isNull(),
            "not matched by source": ~in_source,
        }
        chosen = F.lit(None).cast("int")
        for number, clause in reversed(list(enumerate(clauses))):
            # Nested, not joined by AND, so that a condition is evaluated only for rows of its own kind.
            applies = F.lit(True) if clause.condition is None else self._column(clause.condition, clause.when)
            chosen = F.when(F.when(sides[clause.when], applies), number).otherwise(chosen)
        rows = joined.withColumn(ACTION, chosen).where(F.col(ACTION).isNotNull())
        values = [
            F.when(F.col(ACTION) == number, self._column(value, clause.when)).alias(f"c{number}_{index}")
            for number, clause in enumerate(clauses)
            for index, value in enumerate(clause.values)
        ]
        return rows.select(row_id.alias(ROW), ACTION, *values)

    def _columns(self, when: When | None = None) -> list[Column]:
        """The expressions of one kind of clause, or of all."""
        clauses = [clause for clause in self._plan.clauses if when in (None, clause.when)]
        return [self._column(each, clause.when) for clause in clauses for each in clause.expressions]

    def _column(self, expression: Any, when: When) -> Column:
        from pyspark.sql import functions as F

        plan = self._plan
        if isinstance(expression, FromSource):
            return F.col(f"{quote(plan.source_alias)}.{quote(expression.name)}")
        if isinstance(expression, str) and plan.source is not None and when != "matched":
            expression = _qualified(plan, expression, when)
        return analysis.as_column(expression)


def _qualified(plan: EditPlan, text: str, when: When) -> str:
    """As in Spark, a clause that has only one side resolves bare names there."""
    own = plan.source_alias if when == "not matched" else plan.target_alias
    columns = own_columns(text)

    def change(name: Reference, spelling: str) -> str:
        is_shared = name.parts[0] in (plan.source or ()) and name.parts[0] in plan.target
        is_bare = name.start in columns and (len(name.parts) == 1 or name.parts[0] != own)
        return f"{quote(own)}.{spelling}" if is_shared and is_bare else spelling

    return rewrite(text, change)


def _spread_of_inserts(writer: ActionWriter) -> Column | None:
    """Inserts of one partition go to one task, so that they make few files."""
    from pyspark.sql import functions as F

    keys = writer.target.schema.partition_keys
    inserts = [(number, action) for number, action in enumerate(writer.actions) if action.kind == "insert"]
    if not inserts:
        return None
    columns = [
        f"c{number}_{index}"
        for number, action in inserts
        for index, path in enumerate(action.paths)
        if path[0].name in keys
    ]
    return F.xxhash64(*columns) if columns else F.spark_partition_id()


def _mark_live(
    state: TableState, groups: Sequence[RangeGroup], key: str, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        asked = batch[key].cast(pa.int64()).fill_null(-1).to_numpy()
        is_live = np.isin(asked, planner.live_among(state, groups, ranges.distinct([asked])))
        yield batch.append_column(ROW, pa.array(asked, mask=~is_live))


def _write_live_rows(state: TableState, writer: ActionWriter, batches: Iterable[pa.RecordBatch]) -> Staged:
    """For row ids that a user brought, which may not be those of live rows."""

    def checked(batch: pa.RecordBatch) -> pa.RecordBatch:
        planner.live_pieces(state, writer.groups, ranges.distinct([query.as_row_ids(batch.column(0))]))
        return batch

    return writer(map(checked, batches))
