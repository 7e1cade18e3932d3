"""Copy a source's rows into the table, which then lets go of it."""

from __future__ import annotations

from dataclasses import replace

from spark_de.commit.change import Change, Compaction, WriteResult
from spark_de.commit.rerun import ATTEMPTS, run_statement
from spark_de.errors import Unsupported
from spark_de.format.metadata import adopted
from spark_de.format.metadata.schema import Schema
from spark_de.interop.adopt.record import origin_of
from spark_de.maintenance.compact import stage_rewrites
from spark_de.ops import create
from spark_de.read.state import TableState
from spark_de.tasks import Runner


def detach(state: TableState, runner: Runner) -> WriteResult:
    """Row ids, deletes and indexes stay, as they do in any compaction."""
    if adopted.SOURCE_OPTION not in state.schema.options:
        origin_of(state)
    if adopted.source_format(state.schema) in adopted.LINKED:
        raise Unsupported(
            "This table links to its source's bytes, and Paimon cannot turn a link into a stored BLOB. To do without "
            "the source, create a table with `blob` columns and append this one's rows."
        )

    def stage(state: TableState, kept: Change | None) -> Change:
        done = kept if isinstance(kept, Compaction) else Compaction(state, "DETACH", ledger="")
        taken = {group.rows for group in done.groups}
        due = [group for group in state.groups() if group.is_adopted and group.rows not in taken]
        rewrites = stage_rewrites(state, due, runner, copy_sources=True)
        return replace(done, rewrites=(*done.rewrites, *rewrites))

    result = run_statement(state, stage, runner, attempts=ATTEMPTS).result
    create.alter(state.log, _without_origin)
    return result


def _without_origin(state: TableState) -> Schema:
    kept = {key: value for key, value in state.schema.options.items() if key != adopted.SOURCE_OPTION}
    return replace(state.schema, options=kept)
