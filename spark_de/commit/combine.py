"""Join the changes of a transaction into one."""

from __future__ import annotations

from dataclasses import replace

from spark_de.commit.change import RowChange
from spark_de.errors import InvalidInput
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.write.editor import Edit


def combine(first: RowChange, second: RowChange) -> RowChange:
    """Both were planned from one snapshot. Raises if they would write the same thing twice."""
    earlier: dict[range, list[Field]] = {}
    for edit in first.edits:
        earlier.setdefault(edit.rows, []).extend(edit.fields)
    for edit in second.edits:
        _check_distinct(earlier.get(edit.rows, []), edit)
    for emptying, editing in ((first, second), (second, first)):
        if any(emptying.empties(edit.partition) for edit in editing.edits):
            raise InvalidInput(
                "This transaction would both change and replace the rows of one partition. Split it in two."
            )
    return replace(
        first,
        new_groups=first.new_groups + second.new_groups,
        edits=first.edits + second.edits,
        emptied=first.emptied + second.emptied,
        reads=first.reads + second.reads,
        watched=first.watched + second.watched,
        function=first.function or second.function,
    )


def _check_distinct(earlier: list[Field], edit: Edit) -> None:
    """Two files of one commit have the same sequence number, so neither would be the newer."""
    for field in edit.fields:
        members = {member.id for member in field.type.fields}
        if any(
            f.id == field.id and (not members or members & {m.id for m in f.type.fields}) for f in earlier
        ):
            raise InvalidInput(
                f"This transaction already writes `{field.name}` in row ids {ranges.describe([edit.rows])}. "
                "Put both changes in one statement, or commit in between."
            )
