"""Where rows went. Whatever holds the row ids of an earlier snapshot follows them from here.

A commit that gives rows new ids writes a file of `format/moves`, which its note names as `moves`. Each file names the
one before it. A note's `trail` names the last file before its own commit, and the snapshot since which none is missing.
So the chain outlives the snapshots. The runs themselves lie in parts, which are read only where they are needed.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.catalog.log import Log
from spark_de.format.metadata import moves
from spark_de.format.metadata.moves import Part
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.layout import ranges
from spark_de.layout.rowmap import ABSENT, RowMap
from spark_de.read.state import TableState
from spark_de.storage import Store
from spark_de.storage.damage import reading

#: Rows that lie in more parts than this count as coming from anywhere in the commit.
_MOST_PARTS_FOLLOWED = 64


class Head(NamedTuple):
    """The last file of moves up to some snapshot. Every commit after `since` that moved rows has one."""

    last: str | None
    since: int


@dataclass(frozen=True)
class Move:
    """What one commit moved."""

    store: Store
    snapshot_id: int
    #: By their new ids.
    parts: Sequence[Part]
    previous: str | None

    @cached_property
    def runs(self) -> pa.Table:
        """All of them, which after a shuffle of the source is one for each row."""
        return moves.joined(self.store.together([partial(runs_of, self.store, part) for part in self.parts]))

    @cached_property
    def origins(self) -> list[range]:
        return ranges.union(span for part in self.parts for span in part.origins)

    @property
    def rows(self) -> RowMap:
        return as_map(self.runs)

    def leading_to(self, spans: Iterable[range]) -> Move:
        """With the parts that may have some of these new ids."""
        found: dict[str, Part] = {}
        for rows in spans:
            near = ranges.overlapping(self.parts, rows)
            if len(near) > _MOST_PARTS_FOLLOWED:
                return self
            found |= {part.name: part for part in near}
        return replace(self, parts=list(found.values()))

    def into(self, rows: range) -> pa.Table:
        """The runs that have some of these new ids."""
        starts = self.runs["new"].to_numpy()
        first = int(starts.searchsorted(rows.start, "right")) - 1
        if first < 0 or starts[first] + self.runs["length"][first].as_py() <= rows.start:
            first += 1
        # Taken, not sliced, since a pickled slice has all the rows.
        return self.runs.take(np.arange(first, starts.searchsorted(rows.stop)))

    def forward(self, row_ids: np.ndarray) -> np.ndarray:
        """The ids that these rows have after the commit. It holds one part at a time."""
        ordered = np.sort(row_ids)
        found = row_ids
        for part in self.parts:
            if any(len(ordered[ranges.inside(ordered, span)]) for span in part.origins):
                found = _followed(as_map(runs_of(self.store, part)), row_ids, found)
        return found

    def backward(self, row_ids: np.ndarray) -> np.ndarray:
        """The ids that they had before it."""
        ordered = np.sort(row_ids)
        found = row_ids
        for part in self.parts:
            if len(ordered[ranges.inside(ordered, part.rows)]):
                found = _followed(as_map(runs_of(self.store, part)).inverse(), row_ids, found)
        return found


def _followed(rows: RowMap, row_ids: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    targets = rows.apply(row_ids)
    return np.where(targets == ABSENT, otherwise, targets)


class Trail(NamedTuple):
    """The moves between two snapshots, oldest first. If it is not whole, other rows may have moved too."""

    moves: list[Move]
    is_whole: bool

    def follow(self, spans: Iterable[range] | None = None) -> RowMap:
        """From the earlier ids in `spans`, or from all, to the later ones. A row may have been deleted since."""
        found = RowMap.identity(()).keeping_others() if spans is None else RowMap.identity(spans)
        for move in self.moves:
            found = found.then(move.rows.keeping_others())
        return found

    def forward(self, row_ids: np.ndarray) -> np.ndarray:
        for move in self.moves:
            row_ids = move.forward(row_ids)
        return row_ids

    def leading_to(self, spans: Iterable[range]) -> tuple[list[Move], list[range]]:
        """The moves that may have brought rows there, newest first, and spans that have every id of those rows."""
        found = []
        origins = ranges.union(spans)
        for move in reversed(self.moves):
            own = move.leading_to(origins)
            if own.parts:
                found.append(own)
                origins = ranges.union([*origins, *own.origins])
        return found, origins


def as_map(runs: pa.Table) -> RowMap:
    """From the old ids to the new."""
    return RowMap.of_runs(*(runs[name].to_numpy() for name in ("old", "new", "length")))


def write_part(store: Store, runs: pa.Table) -> tuple[Part, ...]:
    """No part if no row moves."""
    if not runs:
        return ()
    part = moves.new_part(runs)
    store.write(part.path, moves.encode_runs(runs))
    return (part,)


def runs_of(store: Store, part: Part) -> pa.Table:
    with reading(store, part.path):
        return moves.shifted(moves.decode_runs(store.read(part.path)), part.shift)


def record(log: Log, snapshot_id: int, parts: Sequence[Part], previous: str | None) -> str:
    """Gives the file's name."""
    name = moves.new_name(snapshot_id)
    log.store.write(f"{moves.FOLDER}/{name}", moves.encode_parts(parts, previous))
    return name


def move_of(store: Store, snapshot: Snapshot) -> Move | None:
    """None if that commit recorded none."""
    if not (name := snapshot.note.get("moves")):
        return None
    with reading(store, f"{moves.FOLDER}/{name}"):
        return _read(store, name)


def head(log: Log, latest: Snapshot | None) -> Head:
    since = 0
    later = None
    for snapshot in log.ancestry(latest):
        if later and not since and _is_unrecorded(log, snapshot, later):
            since = later.id
        if note := snapshot.note:
            last, earlier = note.get("trail") or (None, snapshot.id)
            own = snapshot.id if _is_unrecorded(log, None, snapshot) else 0
            return Head(note.get("moves") or last, since or own or earlier)
        later = snapshot
    return Head(None, since or (later.id if later and later.id > 1 else 0))


def between(log: Log, earlier_id: int, latest: Snapshot | None) -> Trail:
    """From an ancestor of `latest`. An id that is too low does no harm, as no id is ever given to another row."""
    name, since = head(log, latest)
    found: list[Move] = []
    kept = kept_after(log.store, earlier_id) if _is_after(name, earlier_id) else {}
    while name and _is_after(name, earlier_id):
        if name not in kept:
            return Trail(found, is_whole=False)
        found.insert(0, kept[name])
        name = kept[name].previous
    return Trail(found, is_whole=since <= earlier_id)


def pair_up(earlier: TableState, later: TableState) -> tuple[RowMap, bool]:
    """The later id of each row that has a slot in both states, and whether those are surely all."""
    trail = between(later.log, earlier.snapshot_id, later.snapshot)
    before, after = (RowMap.identity(group.rows for group in each.groups()) for each in (earlier, later))
    pairs = trail.follow(group.rows for group in earlier.groups()).then(after)
    is_whole = trail.is_whole or len(pairs) in (len(before), len(after)) or _has_no_gap(earlier, later, trail)
    return pairs, is_whole


def renumbers(log: Log, before: Snapshot, after: Snapshot) -> bool:
    """Whether a commit only gave old rows new ids, by materializing deletes or reassigning ids."""
    if after.next_row_id == before.next_row_id:
        return False
    if after.note:
        return after.note.get("operation") in ("MATERIALIZE", "REASSIGN")
    # Java's materialized files look like appended ones; only the commit's kind tells them apart.
    return after.commit_kind == "COMPACT" or (not after.delta_record_count and not log.delta_manifests(after))


def _is_unrecorded(log: Log, before: Snapshot | None, snapshot: Snapshot) -> bool:
    """Whether a commit may have moved rows without saying where. One of ours needs no `before`."""
    note = snapshot.note
    if not note:
        return before is None or renumbers(log, before, snapshot)
    if "moves" in note:
        return False
    inserted, _, deleted = note.get("rows", (0, 0, 0))
    operation = note.get("operation")
    return operation in ("MATERIALIZE", "REASSIGN", "RESTORE") or bool(
        operation == "SYNC" and inserted and deleted
    )


def _has_no_gap(earlier: TableState, later: TableState, trail: Trail) -> bool:
    """By the snapshots themselves, for those from before there was a trail."""
    log = later.log
    ids = range(earlier.snapshot_id + 1, later.snapshot_id + 1)
    found = [each for each in log.store.together([partial(log.find_snapshot, n) for n in ids]) if each]
    recorded = {each.id for each in found if each.note.get("moves")}
    if len(found) < len(ids) or recorded != {move.snapshot_id for move in trail.moves}:
        return False
    return not any(_is_unrecorded(log, *pair) for pair in pairwise([earlier.snapshot, *found]))  # type: ignore[arg-type]


def _is_after(name: str | None, snapshot_id: int) -> bool:
    return (moves.snapshot_id_in(name or "") or 0) > snapshot_id


def kept_after(store: Store, snapshot_id: int) -> dict[str, Move]:
    """Those of every branch, as a listing lets them be fetched at once."""

    def read(name: str) -> Move | None:
        with suppress(
            FileNotFoundError, OSError, KeyError, ValueError, pa.ArrowException
        ):  # it has expired, or is half written
            return _read(store, name)
        return None

    names = [name for name in store.list(moves.FOLDER) if _is_after(name, snapshot_id)]
    found = store.together([partial(read, name) for name in names])
    return {name: move for name, move in zip(names, found, strict=True) if move}


def _read(store: Store, name: str) -> Move:
    """The file has its parts in the order in which they were staged, but row ids are given out by partition."""
    parts, previous = moves.decode_parts(store.read(f"{moves.FOLDER}/{name}"))
    ordered = sorted(parts, key=lambda part: part.rows.start)
    return Move(store, moves.snapshot_id_in(name) or 0, ordered, previous)
