"""Append and overwrite."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from spark_de.commit.change import Change, WriteResult
from spark_de.commit.draft import Alteration, drafted
from spark_de.ops import append, replace_where
from spark_de.ops.append import Mode
from spark_de.read.state import TableState
from spark_de.table.context import Context, is_spark_frame
from spark_de.tasks import named_jobs
from spark_de.values.columns import is_from
from spark_de.values.tables import as_arrow
from spark_de.write.rolling import NewGroup
from spark_de.write.target import Target


def write_rows(
    context: Context,
    data: Any,
    mode: Mode,
    key: str | None,
    *,
    where: str | None = None,
    alteration: Alteration | None = None,
) -> WriteResult:
    """With `where`, an overwrite replaces only the rows that pass it."""

    def stage(state: TableState, kept: Change | None) -> Change:
        if alteration:
            state = drafted(state, alteration)
        if where is not None:
            replace_where.bind(state, where, context.runner().time_zone)
        seen = None if mode == "append" else _state_seen(state, data)
        groups = _written(context, state, data)
        if where is None:
            return append.new_rows(state, groups, mode, seen)
        return replace_where.stage(state, groups, where, context.runner(), seen)

    with named_jobs(f"{'append to' if mode == 'append' else 'overwrite of'} {context.log.label}"):
        return context.execute(stage, key=key)


def _state_seen(state: TableState, data: Any) -> TableState | None:
    """That of the table, if `data` may read it. Rows that are in memory already read nothing."""
    if is_spark_frame(data):
        from spark_de.spark.source.provenance import state_seen

        return state_seen(data, state)
    is_in_memory = isinstance(data, pa.Table | pa.RecordBatch | Mapping | Sequence) or any(
        is_from(package, data, "DataFrame") for package in ("pandas", "polars")
    )
    return None if is_in_memory else state


def _written(context: Context, state: TableState, data: Any) -> list[NewGroup]:
    if is_spark_frame(data):
        from spark_de.spark.edits.append import write_frame

        return write_frame(state, data)
    target = Target(state.store, state.schema, context.runner().time_zone)
    return append.write_local(target, as_arrow(data, state.schema), context.runner())


def overwrite_mode(data: Any, dynamic: bool | None) -> Mode:
    if dynamic is None and is_spark_frame(data):
        from spark_de.spark.source.settings import OVERWRITE_MODE
        from spark_de.spark.versions import setting

        # A session that hides this setting also lets nobody change it.
        mode = setting(data.sparkSession, OVERWRITE_MODE) or "static"
        dynamic = mode.lower() == "dynamic"
    return "dynamic" if dynamic else "overwrite"
