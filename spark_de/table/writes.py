"""Append and overwrite."""

from __future__ import annotations

from typing import Any

from spark_de.commit.change import Change, WriteResult
from spark_de.commit.draft import Alteration, drafted
from spark_de.ops import append, replace_where
from spark_de.ops.append import Mode
from spark_de.read.state import TableState
from spark_de.table.context import Context, is_spark_frame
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
        if where is None:
            return append.new_rows(state, _written(context, state, data), mode)
        replace_where.bind(state, where, context.runner().time_zone)
        return replace_where.stage(state, _written(context, state, data), where, context.runner())

    return context.execute(stage, key=key)


def _written(context: Context, state: TableState, data: Any) -> list[NewGroup]:
    if is_spark_frame(data):
        from spark_de.spark.append import write_frame

        return write_frame(state, data)
    target = Target(state.store, state.schema, context.runner().time_zone)
    return append.write_local(target, as_arrow(data, state.schema), context.runner())


def overwrite_mode(data: Any, dynamic: bool | None) -> Mode:
    if dynamic is None and is_spark_frame(data):
        from spark_de.spark.versions import setting

        # A session that hides this setting also lets nobody change it.
        mode = setting(data.sparkSession, "spark.sql.sources.partitionOverwriteMode") or "static"
        dynamic = mode.lower() == "dynamic"
    return "dynamic" if dynamic else "overwrite"
