"""Tell what the steps of a refresh would be."""

from __future__ import annotations

import math
from collections.abc import Sequence

from spark_de.backfill.driver import BackfillResult
from spark_de.backfill.job import Job
from spark_de.backfill.run_options import Settings
from spark_de.columns.children.refresh import RowRefresh
from spark_de.commit.change import WriteResult
from spark_de.format.types import Field
from spark_de.interop.adopt import sync
from spark_de.interop.adopt.record import origin_of
from spark_de.read.scan import query
from spark_de.search import build, definition
from spark_de.table import children
from spark_de.table.context import Context
from spark_de.table.refresh.chain import Member
from spark_de.table.refresh.results import Kind
from spark_de.table.refresh.run import Run, names_of


class DryRun(Run):
    """A step takes every row that an earlier one would write for stale, as it cannot know the values."""

    def __init__(self, settings: Settings, retry_failed: bool) -> None:
        super().__init__(settings, retry_failed)
        #: Of the table at hand: about how many rows will be new, and in how many each column will change.
        self._new_rows = 0
        self._changed: dict[int, int] = {}

    def source(self, context: Context) -> None:
        state = context.state()
        result = sync.preview(state, context.runner())
        self._new_rows = result.rows_inserted + result.rows_updated
        self._add(context, "source", origin_of(state).url, self._new_rows, result)

    def rows(self, member: Member) -> None:
        context = member.context
        family = children.family_of(context)
        if family is None:
            return
        refresh = RowRefresh(
            family, member.code, self._settings, context.runner(), retries=self._retry_failed
        )
        job, rows, calls, surplus = refresh.preview()
        read = (*family.inputs, *family.keep)
        rows = self._foresee(
            context,
            "rows",
            family.lineage.function,
            job,
            rows,
            calls,
            self._coming(read),
            query.live_rows(family.parent),
            surplus,
        )
        children_each = query.live_rows(family.child) / max(query.live_rows(family.parent), 1) or 1
        self._new_rows = math.ceil(rows * children_each)
        self._changed = {}

    def columns(self, member: Member) -> None:
        context = member.context
        state = context.state()
        for found, job, rows, calls in (
            member.request.preview(state, context.runner()) if member.request.names else ()
        ):
            first = found[0]
            coming = self._coming(first.inputs)
            if coming and first.definition.reads_all_rows:
                coming += query.live_rows(state)
            is_called = first.definition.sql is None
            rows = self._foresee(
                context,
                "column",
                names_of(found),
                job if is_called else None,
                rows,
                calls,
                coming,
                query.live_rows(state),
            )
            self._changed |= {each.field.id: rows for each in found}

    def indexes(self, context: Context) -> None:
        for index in definition.existing(context.state(), None, None):
            coming = self._coming([index.column])
            rows = build.rows_due(context.state(), index) + coming
            self._add(
                context,
                "index",
                index.column.name,
                rows,
                WriteResult(snapshot_id=0),
                is_estimate=bool(coming),
            )

    def _coming(self, fields: Sequence[Field]) -> int:
        return max(self._new_rows, *(self._changed.get(field.id, 0) for field in fields))

    def _foresee(
        self,
        context: Context,
        kind: Kind,
        name: str,
        job: Job | None,
        rows: int,
        calls: int,
        coming: int,
        live: int,
        deleted: int = 0,
    ) -> int:
        """`rows` and `calls` are due now, and `coming` more rows later, in a table that has `live` ones."""
        settings = self._settings
        due = min(rows + coming, live + self._new_rows, settings.limit or rows + coming)
        left = 0
        if job is not None:
            calls = calls if due == rows else job.calls_for(due)
            budget = settings.after(self.total.calls).policy.max_calls
            if budget is not None and calls > budget:
                left = due - due * budget // calls
                calls = budget
        result = BackfillResult(snapshot_id=0, calls=calls, rows_left=left, rows_deleted=deleted)
        self._add(context, kind, name, due - left, result, is_estimate=bool(coming or settings.distinct))
        return due - left
