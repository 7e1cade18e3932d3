"""Run an UPDATE, a DELETE or a MERGE, and choose who evaluates it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from spark_de.commit.change import Change, WriteResult
from spark_de.commit.draft import Alteration, drafted
from spark_de.errors import InvalidInput, Unsupported
from spark_de.format import options
from spark_de.format.metadata import adopted
from spark_de.ops import alter
from spark_de.ops.edit import edit_plan, planner
from spark_de.ops.edit.clauses import Merge
from spark_de.ops.edit.edit_plan import EditPlan
from spark_de.ops.edit.in_tasks import InTasks, joins_by_row_id
from spark_de.ops.edit.planner import Evaluator
from spark_de.ops.edit.source import LocalSource
from spark_de.read.state import TableState, Version, load_state
from spark_de.table.context import Context, is_spark_frame
from spark_de.tasks import named_jobs
from spark_de.values.tables import as_table

if TYPE_CHECKING:
    from spark_de.spark.edits.merge_source import FrameSource

#: Each task that looks for matches gets the source's keys, so a cluster joins a larger source in its own way.
_MOST_SENT_BYTES = 64 * 2**20
#: Of a DataFrame that is merged on this process's threads.
_MOST_KEPT_BYTES = 256 * 2**20


def run(
    context: Context,
    merge: Merge,
    data: Any = None,
    *,
    key: str | None = None,
    read_version: Version = None,
    alteration: Alteration | None = None,
) -> WriteResult:
    """`data` is the source, if the statement has one. It runs on the schema that `alteration` gives."""
    if merge.evolve:
        context.check_may_alter()

    def stage(state: TableState, kept: Change | None) -> Change:
        if alteration:
            state = drafted(state, alteration)
        source = None if merge.on is None else _source(data, state)
        if merge.evolve and source:
            names = edit_plan.new_columns(state.schema, merge, source)
            added = [source.new_column(name) for name in names]
            state = drafted(state, lambda now: alter.add_missing(now.schema, added))
        plan = edit_plan.bind(state.schema, merge, source)
        try:
            return planner.stage(state, plan, _evaluator(context, state, plan, source), kept)
        finally:
            if not isinstance(source, LocalSource | None):
                source.release()

    start = context.writable_state(read_version)
    # A source may have been computed from the rows that another writer has just changed.
    attempts = max(options.RETRY_ATTEMPTS(start.schema.options), 1) if merge.on is None else 1
    wait = max(options.RETRY_WAIT(start.schema.options), 0) / 1000
    with named_jobs(f"{merge.operation} of {context.log.label}"):
        result = context.execute(stage, attempts=attempts, wait=wait, key=key, state=start)
    if result.rows_updated and adopted.SOURCE_OPTION in start.schema.options:
        _mark_corrections(context, start)
    return result


def _mark_corrections(context: Context, start: TableState) -> None:
    from spark_de.columns.definitions import declared
    from spark_de.columns.freshness import mark_edits_if_able

    if declared(start.schema):
        context.after_commit(lambda: mark_edits_if_able(load_state(context.log), context.runner()))


def _source(data: Any, state: TableState) -> LocalSource | FrameSource:
    if not is_spark_frame(data):
        return LocalSource(as_table(data, state.schema))
    from spark_de.spark.edits.merge_source import FrameSource

    return FrameSource(data, state.store)


def _evaluator(
    context: Context, state: TableState, plan: EditPlan, source: LocalSource | FrameSource | None
) -> Evaluator:
    """The tasks themselves if they can. What the subset rejects is put to Spark, if there is a session."""
    refusal = None
    if source is None or isinstance(source, LocalSource):
        try:
            if in_tasks := _in_tasks(context, state, plan, source):
                return in_tasks
        except Unsupported:
            pass
        except InvalidInput as error:
            if context.session() is None:
                raise
            refusal = error
        spark = context.spark()
    else:
        if in_tasks := _with_fetched_source(state, plan, source):
            return in_tasks
        spark = source.frame.sparkSession
    from spark_de.spark.edits.edit import OnSpark

    return OnSpark(spark, state, plan, source, refusal)


def _in_tasks(
    context: Context, state: TableState, plan: EditPlan, source: LocalSource | None
) -> InTasks | None:
    runner = context.runner()
    if plan.by_row_id:
        return InTasks(state, plan, source, runner.local)
    if spark := context.session():
        from spark_de.spark.versions import has_default_semantics

        if not has_default_semantics(spark):
            return None
    in_tasks = InTasks(state, plan, source, runner)
    if source is None or in_tasks.runner.local is in_tasks.runner or source.table.nbytes <= _MOST_SENT_BYTES:
        return in_tasks
    return InTasks(state, plan, source, runner.local) if joins_by_row_id(plan, source) else None


def _with_fetched_source(state: TableState, plan: EditPlan, source: FrameSource) -> InTasks | None:
    """A small DataFrame is brought to this process, as for a broadcast join. That spares Spark's shuffles."""
    from spark_de.spark.runner.spark_runner import SparkRunner

    if not source.may_be_fetched():
        return None
    runner = SparkRunner(source.frame.sparkSession)
    try:
        trial = InTasks(state, plan, source.without_rows(), runner)
    except (Unsupported, InvalidInput):
        return None
    fetched = source.fetch(trial.source_names, _MOST_KEPT_BYTES if trial.is_small_merge else _MOST_SENT_BYTES)
    return InTasks(state, plan, fetched, runner) if fetched else None
