"""Join the changes of a transaction into one, whose result is that of its statements in their order."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from spark_de.commit.change import RowChange
from spark_de.commit.conflicts import dependencies
from spark_de.commit.staged import count_passing
from spark_de.errors import InvalidInput
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.tasks import Runner


def combine(first: RowChange, second: RowChange, runner: Runner) -> RowChange:
    """Both were planned from one snapshot. Raises if `second` could have done otherwise, had it seen `first`.

    The result lacks the new rows of `first` in the partitions that `second` empties.
    """
    _check_columns(first, second)
    _check_removed_rows(first, second)
    surviving = tuple(group for group in first.new_groups if not second.empties(group[0].partition))
    if any(count_passing(first.base, surviving, scope.where, runner) for scope in second.scopes):
        raise _unseen("adds rows that this statement may apply to", "Add them last")
    return replace(
        first,
        new_groups=surviving + second.new_groups,
        edits=first.edits + second.edits,
        emptied=first.emptied + second.emptied,
        reads=first.reads + second.reads,
        scopes=first.scopes + second.scopes,
        unchanged=first.unchanged + second.unchanged,
        function=first.function or second.function,
    )


def _check_columns(first: RowChange, second: RowChange) -> None:
    written: dict[range, list[Field]] = {}
    for edit in first.edits:
        written.setdefault(edit.rows, []).extend(edit.fields)
    # Two files of one commit have the same sequence number, so neither would be the newer.
    for used in dependencies(second):
        if field := _first_shared(used.fields, written.get(used.rows, [])):
            raise _unseen(
                f"writes `{field.name}` in row ids {ranges.describe([used.rows])}, which this statement uses",
                "Put both changes in one statement",
            )


def _first_shared(fields: Iterable[Field], others: list[Field]) -> Field | None:
    """Two structs that have different members share nothing."""
    for field in fields:
        members = {member.id for member in field.type.fields}
        for other in others:
            if other.id == field.id and (not members or members & {each.id for each in other.type.fields}):
                return field
    return None


def _check_removed_rows(first: RowChange, second: RowChange) -> None:
    for emptying, editing in ((first, second), (second, first)):
        if any(emptying.empties(edit.partition) for edit in editing.edits):
            raise InvalidInput(
                "This transaction would both change and replace the rows of one partition. Split it in two."
            )
    if any(scope.purpose == "insert" for scope in second.scopes):
        thinned = {edit.rows for edit in first.edits if edit.deletion}
        if any(read.rows in thinned or first.empties(read.partition) for read in second.reads):
            raise _unseen("deletes rows where this merge looks for its keys", "Let the merge delete them")


def _unseen(what: str, advice: str) -> InvalidInput:
    return InvalidInput(
        f"This transaction already {what}, and a statement cannot see an earlier one's work. "
        f"{advice}, or commit in between."
    )
