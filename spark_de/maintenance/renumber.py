"""The two operations that give rows new row ids: materializing deletes, and reassigning."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from spark_de.commit import trail
from spark_de.commit.change import Change, Copy, Materialization, Replacement, RowChange, WriteResult
from spark_de.commit.rerun import ATTEMPTS, run_statement
from spark_de.errors import InvalidInput
from spark_de.expr import Expression
from spark_de.format import options
from spark_de.format.features import check_evolvable
from spark_de.format.metadata import moves
from spark_de.format.metadata.index_manifest import IndexFile
from spark_de.format.metadata.manifest import Partition
from spark_de.layout import ranges
from spark_de.layout.contents import contents_of
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.maintenance.compact import field_versions
from spark_de.maintenance.scope import chosen_groups, partition_filter, run_packed
from spark_de.read.deletes import hidden_rows, live_rows
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState
from spark_de.tasks import Runner
from spark_de.write.aligned import write_range
from spark_de.write.target import Target

ROW_ID_MAP = pa.schema({"old_row_id": pa.int64(), "new_row_id": pa.int64()})


@dataclass(frozen=True, kw_only=True)
class RenumberResult(WriteResult):
    """The result of `Table.materialize_deletion_vectors` or `Table.reassign_row_id`.

    It also has the fields of `WriteResult`.

    Attributes:
        rows_renumbered: The number of rows that got new row ids.
        row_id_map: With `return_mapping`, a table of `old_row_id` and `new_row_id` for those rows. Otherwise
            None.
    """

    rows_renumbered: int = 0
    row_id_map: pa.Table | None = field(default=None, repr=False)


def materialize(state: TableState, where: str | None, runner: Runner, *, mapping: bool) -> RenumberResult:
    check_evolvable(state.schema)

    def scope(state: TableState) -> list[RangeGroup]:
        return chosen_groups(state, partition_filter(state, where, runner.time_zone))

    return materialize_groups(state, scope, runner, mapping=mapping)


def materialize_groups(
    state: TableState, scope: Callable[[TableState], list[RangeGroup]], runner: Runner, *, mapping: bool
) -> RenumberResult:
    def stage(state: TableState, kept: Change | None) -> Change:
        done = kept if isinstance(kept, Materialization) else Materialization(state, "MATERIALIZE")
        taken = {group.rows for group in done.groups}
        groups = [group for group in scope(state) if group.deletion and group.rows not in taken]
        if any(group.is_adopted for group in groups):
            raise InvalidInput(
                "The deleted rows lie in files of the table's source, which it never rewrites. Delete them there and "
                "sync(), or detach() first."
            )
        steps = [partial(_copy_live_rows, Target(state.store, state.schema), group) for group in groups]
        sizes = [sum(file.size for file in group.files) for group in groups]
        return replace(done, copies=(*done.copies, *run_packed(runner, steps, sizes)))

    committed = run_statement(state, stage, runner, attempts=ATTEMPTS)
    assert isinstance(committed.change, Materialization)
    moved = zip(committed.change.filled, committed.new_rows, strict=True)
    runs = ((trail.runs_of(state.store, part), new) for copy, new in moved for part in copy.moves)
    pairs = ((trail.as_map(own).source_ids(), _ids(new)) for own, new in runs)
    return RenumberResult(
        **asdict(committed.result),
        rows_renumbered=sum(map(len, committed.new_rows)),
        row_id_map=_row_id_map(pairs) if mapping else None,
    )


def _copy_live_rows(target: Target, group: RangeGroup) -> Copy:
    """One group gives one group, so that each field keeps its own version. BLOBs flow as descriptors."""
    store = target.store
    schema = target.schema
    live = live_rows(store, schema, group)
    count = len(live)
    if not count:
        return Copy(group, (), ())
    dedicated = schema.blob_ids | schema.vector_ids
    fields = tuple(f for f in schema.fields if f.id not in dedicated or group.providers(f))
    batches = Scan(store, schema, fields, descriptors=True).batches([Piece(group)])
    copies = []
    for file in write_range(target, group.partition, fields, range(count), batches):
        held = list(contents_of(file, schema).fields.values())
        copies.append(file.changed(column_sequences=field_versions([group], held, group.rows)))
    return Copy(group, tuple(copies), trail.write_part(store, moves.runs_of_rows(live, np.arange(count), {})))


def reassign(state: TableState, where: str | None, runner: Runner, *, mapping: bool) -> RenumberResult:
    """Make each partition's row ids consecutive. Only metadata is written."""
    check_evolvable(state.schema)
    planned = RenumberResult(snapshot_id=0)

    def stage(state: TableState, kept: Change | None) -> Change:
        nonlocal planned
        shifts, next_row_id = plan_shifts(state, partition_filter(state, where, runner.time_zone))
        moved = [group for group in state.groups() if group.rows in shifts]
        hidden = _hidden(state, moved)
        live = (np.delete(_ids(g.rows), hidden[g.rows] - g.rows.start) for g in moved)
        pairs = ((old, old + shifts[group.rows]) for old, group in zip(live, moved, strict=True))
        planned = RenumberResult(
            snapshot_id=0,
            rows_renumbered=sum(len(rows) - len(hidden[rows]) for rows in shifts),
            row_id_map=_row_id_map(pairs) if mapping else None,
        )
        if not shifts:
            return RowChange(state, "REASSIGN")
        by_name = {file.name: shifts[group.rows] for group in moved for file in group.files}
        files = [
            file.changed(first_row_id=file.rows.start + by_name[file.name]) if file.name in by_name else file
            for file in state.files()
        ]
        indexes = list(_moved_indexes(state.index_files, moved, shifts))
        starts = np.array([rows.start for rows in shifts])
        lengths = np.array([len(rows) for rows in shifts])
        runs = moves.runs(starts, starts + list(shifts.values()), lengths, are_unchanged=True)
        return Replacement(
            state,
            "REASSIGN",
            files=files,
            index_files=indexes,
            next_row_id=next_row_id,
            moves=trail.write_part(state.store, moves.joined([runs])),
        )

    written = run_statement(state, stage, runner, attempts=ATTEMPTS).result
    return replace(planned, snapshot_id=written.snapshot_id)


def plan_shifts(state: TableState, where: Expression | None = None) -> tuple[dict[range, int], int]:
    """How far each group moves, and the next row id afterwards. No row id is ever used twice."""
    longest = options.REASSIGN_SKIP_ROWS(state.schema.options)
    partitions: dict[Partition, list[RangeGroup]] = {}
    for group in chosen_groups(state, where):
        partitions.setdefault(group.partition, []).append(group)
    shifts = {}
    next_row_id = state.next_row_id
    for groups in partitions.values():
        runs = [run for run in ranges.union(g.rows for g in groups) if not 0 < longest < len(run)]
        for run in runs if len(runs) > 1 else ():
            shifts.update({group.rows: next_row_id - run.start for group in ranges.overlapping(groups, run)})
            next_row_id += len(run)
    return shifts, next_row_id


def _moved_indexes(
    files: Iterable[IndexFile], moved: Sequence[RangeGroup], shifts: dict[range, int]
) -> Iterator[IndexFile]:
    """Row ids in an index are relative, so it follows rows that move together. Any other is dropped."""
    for file in files:
        groups = ranges.overlapping(moved, file.covers.rows) if file.covers else ()
        if not file.covers or not groups:
            yield file
        elif len({shifts[group.rows] for group in groups}) == 1 and not ranges.subtract(
            file.covers.rows, (group.rows for group in groups)
        ):
            rows = ranges.shift(file.covers.rows, shifts[groups[0].rows])
            yield file._replace(covers=file.covers._replace(rows=rows))


def _hidden(state: TableState, groups: Iterable[RangeGroup]) -> dict[range, np.ndarray]:
    return {g.rows: hidden_rows(state.store, state.schema, g.deletion, g.rows) for g in groups}


def _ids(rows: range) -> np.ndarray:
    return np.arange(rows.start, rows.stop, dtype=np.int64)


def _row_id_map(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> pa.Table:
    return pa.Table.from_batches(
        [pa.record_batch(list(pair), schema=ROW_ID_MAP) for pair in pairs], ROW_ID_MAP
    )
