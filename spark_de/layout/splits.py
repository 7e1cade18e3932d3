"""Pack range groups into tasks by the size of the columns they will read."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, TypeVar

from spark_de.format import options
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import BINARIES, TEXTS, DataType, Field
from spark_de.layout.contents import GroupFile
from spark_de.layout.groups import RangeGroup

if TYPE_CHECKING:
    from spark_de.format.data.deletion_vector import Positions

T = TypeVar("T")

_OPEN_COST = 64 * 1024  # opening a file costs about as much as decoding this many bytes
_WORTH_A_TASK = 256 * 1024
# Cuts are kept few, since both sides of one decode the row group that it falls in.
_WORTH_A_CUT = 4 * 2**20
_COMPRESSION = 2
_FOOTER_BYTES = 512  # for each column
_DESCRIPTOR_BYTES = 256
_MOST_SPLITS = 8  # that one task reads of a group


@dataclass(slots=True)
class Piece:
    """A group to read: all of it, `only` some row ids, or the stretch of them in `part`."""

    group: RangeGroup
    only: Positions | None = None
    part: range | None = None

    @property
    def rows(self) -> range:
        return self.group.rows if self.part is None else self.part

    @property
    def size(self) -> int:
        """Its number of rows, hidden ones included."""
        return len(self.rows if self.only is None else self.only)

    def cut_at(self, edges: Sequence[int]) -> list[Piece]:
        """Into parts, between which so many of its rows lie behind."""
        only = self.only
        if only is None:
            return [Piece(self.group, part=self.rows[start:stop]) for start, stop in pairwise(edges)]
        return [
            Piece(self.group, only[start:stop], range(only[start], only[stop - 1] + 1))
            for start, stop in pairwise(edges)
        ]


def sizer(fields: Iterable[Field]) -> Callable[[RangeGroup], int]:
    """Estimates the stored bytes of `fields` in a group."""
    ids = {field.id for field in fields}

    def size(group: RangeGroup) -> int:
        total = group.row_count // 4
        wanted = ids
        for each in group.dedicated + group.normal:
            file = each.file
            contents = each.contents
            if held := contents.weights.keys() & wanted:
                used = sum(map(contents.weights.__getitem__, held))
                total += file.size * used // contents.weight + _OPEN_COST
                wanted = wanted - held if file.kind == "normal" else wanted
            if not wanted:
                break
        return total

    return size


def fit_one_task(groups: Iterable[RangeGroup], fields: Iterable[Field], schema: Schema) -> bool:
    """Whether these columns of theirs are so small that sending the work to Spark takes longer than doing it."""
    return sum(map(sizer(fields), groups)) <= options.SPLIT_SIZE(schema.options)


def row_widths(fields: Iterable[Field], groups: Iterable[RangeGroup]) -> list[int]:
    """For each field, a generous guess at the bytes of one value in memory, in the group where they are largest."""
    densest: dict[int, GroupFile] = {}
    for group in groups:
        for each in group.normal + group.dedicated:
            known = densest.setdefault(id(each.contents), each)
            if _row_bytes(each) > _row_bytes(known):
                densest[id(each.contents)] = each
    guesses: dict[int, float] = {}
    for each in densest.values():
        held = each.contents.fields.values()
        varying = [field for field in held if fixed_bytes(field.type) is None]
        share = _row_bytes(each) / max(sum(each.contents.weights[field.id] for field in varying), 1)
        for field in varying if each.file.kind != "blob" else ():
            guess = _COMPRESSION * share * each.contents.weights[field.id]
            guesses[field.id] = max(guesses.get(field.id, 0), guess)
    return [fixed_bytes(field.type) or 16 + int(guesses.get(field.id, 0)) for field in fields]


def _row_bytes(each: GroupFile) -> float:
    """A tiny file is mostly footer."""
    footer = _FOOTER_BYTES * len(each.contents.fields)
    return max(each.file.size - footer, 0) / each.file.row_count


def fixed_bytes(of: DataType) -> int | None:
    """None for a type whose values differ in size."""
    if of.kind == "VECTOR":
        return 8 * of.size if of.item.kind in ("DOUBLE", "BIGINT") else 4 * of.size
    if of.kind == "BLOB":
        return _DESCRIPTOR_BYTES
    if of.fields or of.element or of.kind in (*TEXTS, *BINARIES, "VARIANT"):
        return None
    return 16 if of.kind == "DECIMAL" else 8


def pack(items: Sequence[T], sizes: Sequence[int], count: int) -> list[list[T]]:
    """At most `count` runs of consecutive items, of about equal size."""
    share = max(sum(sizes), 1) / max(count, 1)
    done = 0
    runs: dict[int, list[T]] = {}
    for item, size in zip(items, sizes, strict=True):
        runs.setdefault(min(int((done + size / 2) / share), count - 1), []).append(item)
        done += size
    return list(runs.values())


def split(
    pieces: Sequence[Piece], fields: Iterable[Field], schema: Schema, slots: int, *, cut: bool = False
) -> list[list[Piece]]:
    """Few tasks, since each has a fixed cost, but full rounds of all `slots`. Keeps row-id order.

    With `cut`, tasks may share a group that would hold up the others. A task that writes one needs all of it.
    """
    split_size = max(options.SPLIT_SIZE(schema.options), 1)
    sizes = _sizes(pieces, fields)
    rounds = math.ceil(sum(sizes) / split_size / slots)
    count = max(rounds * slots if rounds > 1 else min(slots, math.ceil(sum(sizes) / _WORTH_A_TASK)), 1)
    if not cut:
        return pack(pieces, sizes, count)
    return _pack_with_cuts(pieces, sizes, count, min(sum(sizes) / slots, _MOST_SPLITS * split_size))


def split_into(pieces: Sequence[Piece], fields: Iterable[Field], count: int) -> list[list[Piece]]:
    """At most `count` tasks, which may share a group."""
    sizes = _sizes(pieces, fields)
    return _pack_with_cuts(pieces, sizes, count, sum(sizes) / count)


def _sizes(pieces: Sequence[Piece], fields: Iterable[Field]) -> list[int]:
    size = sizer(fields)
    return [size(piece.group) * len(piece.rows) // piece.group.row_count for piece in pieces]


def _pack_with_cuts(pieces: Sequence[Piece], sizes: list[int], count: int, share: float) -> list[list[Piece]]:
    if max(sizes, default=0) < 2 * _WORTH_A_CUT:
        return pack(pieces, sizes, count)
    parts = list(_cut(pieces, sizes, share))
    return pack([piece for piece, _ in parts], [size for _, size in parts], count)


def _cut(pieces: Sequence[Piece], sizes: Sequence[int], share: float) -> Iterator[tuple[Piece, int]]:
    """The pieces with their sizes. One above half a share is cut wherever a share ends well inside it."""
    least = max(_WORTH_A_CUT, share / 10)
    done = 0
    for piece, size in zip(pieces, sizes, strict=True):
        rows = piece.rows
        start = 0
        ends = range(int(done / share) + 1, math.ceil((done + size) / share))
        for end in ends if size > share / 2 and _can_cut(piece) else ():
            stop = int(len(rows) * (end * share - done) / size)
            if min(stop - start, len(rows) - stop) * size >= least * len(rows):
                yield replace(piece, part=rows[start:stop]), size * (stop - start) // len(rows)
                start = stop
        yield (
            (replace(piece, part=rows[start:]), size - size * start // len(rows)) if start else (piece, size)
        )
        done += size


def _can_cut(piece: Piece) -> bool:
    """ORC and Avro files are read whole."""
    return piece.only is None and all(each.file.format not in ("orc", "avro") for each in piece.group.normal)
