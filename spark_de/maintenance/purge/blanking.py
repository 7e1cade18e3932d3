"""Erase the values of deleted rows by writing their files anew over the same range. No row moves.

The rows stay deleted, so no reader sees the blanks in their slots.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from spark_de.commit.change import Change, Compaction, Rewrite
from spark_de.commit.rerun import ATTEMPTS, run_statement
from spark_de.format.features import writes_vector_files
from spark_de.format.metadata.manifest import DataFile
from spark_de.format.metadata.schema import Schema
from spark_de.layout import ranges
from spark_de.layout.contents import GroupFile
from spark_de.layout.groups import RangeGroup
from spark_de.maintenance.compact import as_compacted
from spark_de.maintenance.plan import Output, overlaps
from spark_de.maintenance.scope import run_packed
from spark_de.read.deletes import hidden_rows
from spark_de.read.gather import gather
from spark_de.read.state import TableState, load_state
from spark_de.read.stitch import GroupReader
from spark_de.tasks import Runner
from spark_de.values.blanks import are_blank, blanked
from spark_de.values.hashing import digest
from spark_de.write import sidecar
from spark_de.write.aligned import write_range
from spark_de.write.target import Target

#: Another writer may copy a value into a new file between the look at a group and its rewriting.
_PASSES = 5


def blank_groups(
    state: TableState, scope: Callable[[TableState], list[RangeGroup]], runner: Runner
) -> set[range]:
    """Gives the rows of the groups that it rewrote. Those that are then blank are recorded as such."""
    rewritten: set[range] = set()

    def stage(state: TableState, kept: Change | None) -> Change:
        done = kept if isinstance(kept, Compaction) else Compaction(state, "BLANK", blanks=True)
        taken = {group.rows for group in done.groups}
        groups = [group for group in scope(state) if group.rows not in taken]
        steps = [partial(_blank, Target(state.store, state.schema), group) for group in groups]
        found = run_packed(runner, steps, [sum(file.size for file in group.files) for group in groups])
        _record(state, [group for group, rewrite in zip(groups, found, strict=True) if rewrite is None])
        return replace(done, rewrites=(*done.rewrites, *(each for each in found if each and each.added)))

    for _ in range(_PASSES):
        change = run_statement(state, stage, runner, attempts=ATTEMPTS).change
        assert isinstance(change, Compaction)
        if change.is_empty:
            break
        rewritten.update(group.rows for group in change.groups)
        state = load_state(state.log)
    return rewritten


def known_blank(state: TableState) -> Callable[[RangeGroup], bool]:
    """Tells whether a purge has found these very files blank in these very deleted rows."""
    seals = _recorded(state)
    return lambda group: _seal(group) in seals


def _seal(group: RangeGroup) -> str:
    deletion = group.deletion and (group.deletion.file.name, group.deletion.slot.offset)
    return digest(sorted(file.name for file in group.files), deletion)


def _path(state: TableState) -> str:
    return sidecar.folder(state.log, "blank-groups.arrows")


def _recorded(state: TableState) -> set[str]:
    table = sidecar.read_table(state.store, _path(state))
    return set(table.column(0).to_pylist()) if table else set()


def _record(state: TableState, groups: Sequence[RangeGroup]) -> None:
    if groups:
        present = {_seal(group) for group in state.groups() if group.deletion}
        seals = (_recorded(state) & present).union(map(_seal, groups))
        sidecar.write_table(state.store, _path(state), pa.table({"seal": sorted(seals)}))


def _blank(target: Target, group: RangeGroup) -> Rewrite | None:
    """None if it is blank already. It adds no file if the values lie in a format that cannot be written."""
    hidden = hidden_rows(target.store, target.schema, group.deletion, group.rows)
    due = [part for part in _parts(target.schema, group) if _has_values(target, part[0], hidden)]
    if not due:
        return None
    removed: list[DataFile] = []
    added: list[DataFile] = []
    for output, replaced in due:
        if replaced[0].file.kind != "vector" or writes_vector_files(target.schema):
            batches = _blanked_batches(target, output, hidden)
            added += as_compacted(
                output, write_range(target, group.partition, output.fields, output.rows, batches)
            )
            removed += [each.file for each in replaced]
    return Rewrite((group,), tuple(removed), tuple(added))


def _parts(schema: Schema, group: RangeGroup) -> Iterator[tuple[Output, Sequence[GroupFile]]]:
    """What can be written anew by itself, each with the files that it would replace."""
    yield Output([group], group.rows, schema.normal_fields, 0), group.normal
    vectors = [each for each in group.dedicated if each.file.kind == "vector"]
    if fields := tuple(f for f in schema.fields if f.id in schema.vector_ids and group.providers(f)):
        yield Output([group], group.rows, fields, 0), vectors
    for key in sorted(schema.blob_ids):
        for rows, files in overlaps(group.holders(key, "blob")):
            yield Output([group], rows, (schema.by_id[key],), 0), files


def _has_values(target: Target, output: Output, hidden: np.ndarray) -> bool:
    fields = [field for field in output.fields if field.name not in target.schema.partition_keys]
    batches = gather(
        target.store, target.schema, output.groups, fields, hidden[ranges.inside(hidden, output.rows)]
    )
    columns = (pair for batch in batches for pair in zip(batch.columns, fields, strict=True))
    return not all(are_blank(values, field.type) for values, field in columns)


def _blanked_batches(target: Target, output: Output, hidden: np.ndarray) -> Iterator[pa.RecordBatch]:
    reader = GroupReader(target.store, target.schema, output.groups[0], output.fields)
    for start, batch in reader.read([output.rows]):
        positions = hidden[ranges.inside(hidden, range(start, start + len(batch)))] - start
        columns = [
            values if field.name in target.schema.partition_keys else blanked(values, field.type, positions)
            for values, field in zip(batch.columns, output.fields, strict=True)
        ]
        yield pa.record_batch(columns, schema=batch.schema)
