"""Place staged column files on the latest groups."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby

from spark_de.commit.apply.rebase import Recut
from spark_de.commit.change import RowChange
from spark_de.format.metadata.manifest import DataFile
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup, staged_group
from spark_de.read.state import TableState
from spark_de.tasks import Runner
from spark_de.write.editor import Edit
from spark_de.write.target import Target


class Placer:
    """Keeps its re-cut files between the attempts of one commit."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._recut: dict[tuple[object, ...], tuple[DataFile, ...]] = {}

    @property
    def written(self) -> list[DataFile]:
        return [file for files in self._recut.values() for file in files]

    def place(
        self, change: RowChange, latest: TableState, groups: Sequence[RangeGroup]
    ) -> tuple[list[DataFile], list[DataFile]]:
        """The files to add, with their sequence numbers, and the files that they make obsolete."""
        touched: dict[range, tuple[RangeGroup, list[Edit]]] = {}
        for edit in sorted((e for e in change.edits if e.files), key=lambda each: each.rows.start):
            for group in ranges.overlapping(groups, edit.rows):
                touched.setdefault(group.rows, (group, []))[1].append(edit)
        moved = {
            rows: self._task(change.base, latest, group, edits)
            for rows, (group, edits) in touched.items()
            if edits[0].rows != rows or _shares_vectors(latest, group, edits)
        }
        due = [task for task in moved.values() if _key(task) not in self._recut]
        self._recut.update(zip(map(_key, due), self._runner.run(due) if due else (), strict=True))
        added = []
        removed = []
        for rows, (group, edits) in touched.items():
            files = (
                self._recut[_key(moved[rows])] if rows in moved else [f for edit in edits for f in edit.files]
            )
            added += [_outranking(file, group, latest.snapshot_id + 1) for file in files]
            removed += _replaced_vectors(latest, group, files)
        return added, removed

    def _task(self, base: TableState, latest: TableState, group: RangeGroup, edits: Sequence[Edit]) -> Recut:
        staged = []
        for rows, same in groupby(edits, key=lambda edit: edit.rows):
            own = list(same)
            files = [base.resolve(file) for edit in own for file in edit.files]
            fields = _as_in(latest.schema, (field for edit in own for field in edit.fields))
            staged.append((staged_group(group.partition, rows, files), fields))
        return Recut(Target(latest.store, latest.schema), group, tuple(staged))


def _as_in(schema: Schema, fields: Iterable[Field]) -> tuple[Field, ...]:
    """Fields under their latest names. A struct that was written in several steps gets all those members."""
    members: dict[int, set[int]] = {}
    for field in fields:
        members.setdefault(field.id, set()).update(member.id for member in field.type.fields)
    wholes = ((schema.by_id[key], ids) for key, ids in members.items())
    return tuple(
        f.with_members(tuple(m for m in f.type.fields if m.id in ids)) if ids else f for f, ids in wholes
    )


def _shares_vectors(latest: TableState, group: RangeGroup, edits: Sequence[Edit]) -> bool:
    """Whether a compaction put a written vector column into one file with a column that is not written."""
    written = {field.id for edit in edits for field in edit.fields}
    held = (each.contents.fields.keys() for each in group.dedicated if each.file.kind == "vector")
    return any(ids & written and ids & latest.schema.by_id.keys() - written for ids in held)


def _key(task: Recut) -> tuple[object, ...]:
    """All that a re-cut depends on."""
    sources = [each for _, held in task.staged for field in held for each in task.group.providers(field)]
    names = (each.file.name for each in (*sources, *task.group.dedicated))
    return task.group.rows, task.target.schema.id, *names


def _outranking(file: DataFile, group: RangeGroup, snapshot_id: int) -> DataFile:
    """The snapshot id, unless a file of the group has a number that high, as pypaimon's BLOB files can."""
    rivals = (
        group.dedicated if file.kind == "blob" else group.normal + group.dedicated * (file.kind == "vector")
    )
    same_kind = (each.file for each in rivals if (each.file.kind == "blob") == (file.kind == "blob"))
    sequence = max([snapshot_id, *(other.max_sequence + 1 for other in same_kind)])
    return file.changed(min_sequence=sequence, max_sequence=sequence)


def _replaced_vectors(latest: TableState, group: RangeGroup, files: Sequence[DataFile]) -> list[DataFile]:
    """Java would go on reading these, since it prefers a column's oldest vector file."""
    written = {key for file in files if file.kind == "vector" for key in latest.resolve(file).contents.fields}
    return [
        each.file
        for each in group.dedicated
        if each.file.kind == "vector"
        and written & each.contents.fields.keys()
        and written >= each.contents.fields.keys() & latest.schema.by_id.keys()
    ]
