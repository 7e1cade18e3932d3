"""Whether a branch has finished the columns that are to be promoted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from spark_de.backfill import failures
from spark_de.backfill.checkpoint.folder import checkpoints
from spark_de.columns import definitions, staleness
from spark_de.errors import InvalidInput
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import Field
from spark_de.read.scan import query
from spark_de.read.state import TableState
from spark_de.tasks import Runner


def check(branch: TableState, at_fork: Schema, fields: Sequence[Field], runner: Runner) -> None:
    for field in fields:
        if lack := next(_lacks(branch, at_fork, field, runner), None):
            raise InvalidInput(
                f"`{field.name}` is not finished on the branch {branch.log.branch or 'main'!r}: {lack}. Nothing was "
                "committed. Finish it there, or pass allow_stale=True."
            )


def _lacks(branch: TableState, at_fork: Schema, field: Field, runner: Runner) -> Iterator[str]:
    if definitions.find(branch.schema, field):
        found = staleness.stale_columns(branch, runner, only=field).get(field.name)
        if found and found.rows:
            yield f"{found.rows} rows are stale"
        elif found:
            yield f"its input `{(*found.stale_inputs, *found.dropped_inputs)[0]}` is stale or dropped"
        return
    if any(field.name in (each.describe() or {}).get("columns", ()) for each in checkpoints(branch.log)):
        yield "a backfill of it has not ended"
    if failed := len(failures.failed_rows(branch, [field])):
        yield f"the function has failed on {failed} rows"
    is_new_backfill = field.id > at_fork.highest_field_id and _is_backfilled(branch, field)
    if is_new_backfill and (missing := query.count(branch, failures.is_missing(branch, [field]), runner)):
        yield f"{missing} rows are NULL"


def _is_backfilled(branch: TableState, field: Field) -> bool:
    versions = {each.version(field.id) for group in branch.groups() for each in group.providers(field)}
    snapshots = filter(None, map(branch.log.find_snapshot, versions))
    return any(each.note.get("operation") == "BACKFILL" for each in snapshots)
