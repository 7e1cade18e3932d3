"""Take the steps of a refresh."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

from spark_de.backfill.driver import BackfillResult
from spark_de.backfill.run_options import Settings
from spark_de.columns.children import relatives
from spark_de.columns.children.define import follow_widening
from spark_de.columns.children.refresh import RowRefresh
from spark_de.columns.definitions import Declared
from spark_de.commit.change import WriteResult
from spark_de.errors import Error
from spark_de.format.metadata import adopted
from spark_de.interop.adopt import sync
from spark_de.interop.adopt.record import origin_of
from spark_de.search import build, definition
from spark_de.table import children, columns, indexes
from spark_de.table.context import Context
from spark_de.table.refresh.chain import Member
from spark_de.table.refresh.results import Kind, RefreshResult, RefreshStep


def names_of(found: Sequence[Declared]) -> str:
    return ", ".join(each.field.name for each in found)


class Run:
    def __init__(self, settings: Settings, retry_failed: bool) -> None:
        self.steps: list[RefreshStep] = []
        self.total = BackfillResult(snapshot_id=0)
        #: The errors that hold up no other step.
        self.setbacks: list[Error] = []
        self._settings = settings
        self._retry_failed = retry_failed

    def through(self, members: Sequence[Member]) -> RefreshResult:
        began = time.monotonic()
        for member in members:
            self.total = replace(self.total, rows_inserted=0, rows_updated=0, rows_deleted=0)
            if adopted.SOURCE_OPTION in member.context.state().schema.options:
                self.source(member.context)
            self.rows(member)
            self.columns(member)
            self.indexes(member.context)
        if self.setbacks:
            raise self.setbacks[0]
        total = replace(
            self.total, snapshot_id=members[-1].context.state().snapshot_id, seconds=time.monotonic() - began
        )
        return RefreshResult(**vars(total), steps=tuple(self.steps))

    def source(self, context: Context) -> None:
        state = context.writable_state()
        result = sync.sync(state, None, context.runner())
        self._add(context, "source", origin_of(state).url, result.rows_inserted + result.rows_updated, result)

    def rows(self, member: Member) -> None:
        context = member.context
        if family := children.family_of(context):
            context.writable_state()
            family.parent.store.check_writable()
            relatives.enrol(context.log, family.parent.log, family.lineage.token)
            family = follow_widening(family)
            settings = self._settings.after(self.total.calls)
            result = RowRefresh(
                family, member.code, settings, context.runner(), retries=self._retry_failed
            ).run(self.setbacks)
            self._add(
                context, "rows", family.lineage.function, result.rows_updated, replace(result, rows_updated=0)
            )

    def columns(self, member: Member) -> None:
        context = member.context
        if member.request.names:
            request = replace(member.request, settings=self._settings.after(self.total.calls))
            kept = self._settings.policy.on_error != "null"
            for found, result in request.steps(
                context.writable_state(), columns.engines(context), self.setbacks
            ):
                self._add(
                    context,
                    "column",
                    names_of(found),
                    result.rows_updated + kept * result.rows_failed,
                    result,
                )

    def indexes(self, context: Context) -> None:
        for index in definition.existing(context.state(), None, None):
            rows = build.rows_due(context.state(), index)
            self._add(
                context,
                "index",
                index.column.name,
                rows,
                indexes.refresh_indexes(context, [index], rebuild=False),
            )

    def _add(
        self,
        context: Context,
        kind: Kind,
        name: str,
        rows: int,
        result: WriteResult,
        *,
        is_estimate: bool = False,
    ) -> None:
        own = result if isinstance(result, BackfillResult) else BackfillResult(snapshot_id=0).plus(result, 0)
        self.total = self.total.then(own)
        counts = ("calls", "rows_inserted", "rows_deleted", "rows_failed", "rows_left", "bytes_written")
        facts = {each: getattr(own, each) for each in counts}
        self.steps.append(
            RefreshStep(
                table=context.log.label, kind=kind, name=name, rows=rows, is_estimate=is_estimate, **facts
            )
        )
