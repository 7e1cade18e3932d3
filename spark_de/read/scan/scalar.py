"""Narrow a scan with B-tree indexes. The scan still applies the filter to what is left."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from spark_de.errors import Unsupported
from spark_de.expr import Expression, Interval
from spark_de.format.index import btree, btree_keys
from spark_de.format.metadata.index_manifest import IndexFile
from spark_de.format.paths import index_path
from spark_de.format.types import TIMESTAMPS, Field
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.read.scan import coverage
from spark_de.read.scan.coverage import BTREE, Stretch
from spark_de.read.state import TableState
from spark_de.storage.damage import reading

#: Beyond this many matches in one file, and a hundredth of its rows, scanning is quicker: 8 times if half match.
_ALWAYS_WORTH = 4096


class Narrowed(NamedTuple):
    """`used` are the index files that answered."""

    pieces: list[Piece]
    used: list[IndexFile]


def narrow(
    state: TableState, where: Expression | None, groups: Sequence[RangeGroup], *, may_omit: bool
) -> Narrowed:
    pieces = [Piece(group) for group in groups]
    used = []
    omit = may_omit and coverage.search_mode(state.schema, BTREE) == "fast"
    for column in state.schema.fields:
        if where is None or column.name not in where.columns or column.type.kind not in btree_keys.KINDS:
            continue
        files = coverage.usable_files(state, column, BTREE)
        if not files or (intervals := where.intervals(column.name)) is None:
            continue
        spans = [_span(each, column) for each in intervals]
        seen = coverage.assess(files, [piece.group for piece in pieces], column)
        look_up = partial(_look_up, state, column, spans, where.may_match_null(column.name))
        answers = dict(
            zip(seen.fresh, state.store.together([partial(look_up, f) for f in seen.fresh]), strict=True)
        )
        scanned = seen.changed + ([] if omit else seen.unindexed)
        matches: dict[range, list[np.ndarray]] = {}
        for file, found in answers.items():
            if found is None:
                scanned += seen.fresh[file]
                continue
            used.append(file)
            for group, rows in seen.fresh[file]:
                matches.setdefault(group.rows, []).append(found[ranges.inside(found, rows)])
        pieces = _restrict(pieces, matches, scanned)
    return Narrowed(pieces, used)


def _span(interval: Interval, column: Field) -> btree.Span:
    low, high = (None if end is None else btree_keys.comparable(end, column.type) for end in interval[:2])
    return low, high, interval.low_inclusive, interval.high_inclusive


def _restrict(
    pieces: Sequence[Piece], matches: dict[range, list[np.ndarray]], scanned: Sequence[Stretch]
) -> list[Piece]:
    whole: dict[range, list[range]] = {}
    for group, rows in scanned:
        whole.setdefault(group.rows, []).append(rows)
    kept = []
    for piece in pieces:
        group = piece.group
        only = piece.only
        spans = ranges.union(whole.get(group.rows, ()))
        if sum(map(len, spans)) <= len(group.rows) // 2:
            parts = [*matches.get(group.rows, ()), *(np.arange(rows.start, rows.stop) for rows in spans)]
            found = ranges.distinct(parts)
            only = found if only is None else np.intersect1d(only, found, assume_unique=True)
        if only is None or len(only):
            kept.append(Piece(group, only))
    return kept


def _look_up(
    state: TableState, column: Field, spans: Sequence[btree.Span], nulls: bool, file: IndexFile
) -> np.ndarray | None:
    """Ascending row ids; None if the file's rows are to be scanned instead."""
    assert file.covers
    path = index_path(state.schema, file)
    limit = max(_ALWAYS_WORTH, file.row_count // 100)
    if column.type.kind in TIMESTAMPS and column.type.size > 6 and coverage.scanned_snapshot(file) is None:
        return None  # pypaimon's keys stop at microseconds
    with reading(state.store, path):
        if file.covers.index_meta:
            summary = btree.decode_summary(file.covers.index_meta)
            spans = _within(spans, summary, column)
            nulls = nulls and summary.has_nulls
        if not spans and not nulls:
            return np.empty(0, np.int64)
        if len(spans) > limit:
            return None
        try:
            read = partial(state.store.read_ranges, path)
            found = btree.find_rows(read, file.size, column.type, spans, nulls, limit)
        except Unsupported:  # a scan gives the same rows
            return None
        if found is not None and len(found) and not 0 <= found.min() <= found.max() < len(file.covers.rows):
            raise ValueError("it names rows outside its range")
    return None if found is None else np.sort(found) + file.covers.rows.start


def _within(spans: Sequence[btree.Span], summary: btree.Summary, column: Field) -> Sequence[btree.Span]:
    if summary.first is None or summary.last is None:
        return ()
    first, last = map(btree_keys.key_reader(column.type), (summary.first, summary.last))
    start = bisect_left(spans, True, key=lambda span: span[1] is None or span[1] >= first)
    return spans[start : bisect_right(spans, False, key=lambda span: span[0] is not None and span[0] > last)]
