"""Pack range groups into tasks by the size of the columns they will read."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from spark_de.format import options
from spark_de.format.schema import Schema
from spark_de.format.types import BINARIES, TEXTS, DataType, Field
from spark_de.layout.groups import RangeGroup

if TYPE_CHECKING:
    from spark_de.format.deletion_vector import Positions

T = TypeVar("T")

_OPEN_COST = 64 * 1024  # opening a file costs about as much as decoding this many bytes
_WORTH_A_TASK = 256 * 1024


class Piece(NamedTuple):
    """A group to read. With `only`, no row outside these row ids can match."""

    group: RangeGroup
    only: Positions | None = None


def _width(of: DataType) -> int:
    """A rough weight for sharing a file's size among its columns."""
    if of.fields:
        return sum(_width(member.type) for member in of.fields)
    if of.element is not None:
        return (of.size or 32) * _width(of.element)
    return 4 if of.kind in TEXTS or of.kind in BINARIES else 1


def sizer(fields: Iterable[Field]) -> Callable[[RangeGroup], int]:
    """Estimates the stored bytes of `fields` in a group."""
    ids = {field.id for field in fields}
    shares: dict[int, tuple[dict[int, int], int]] = {}

    def size(group: RangeGroup) -> int:
        total, wanted = len(group.rows) // 4, ids
        for file, contents in group.dedicated + group.normal:
            if id(contents) not in shares:
                widths = {key: _width(field.type) for key, field in contents.fields.items()}
                shares[id(contents)] = {key: widths[key] for key in ids & widths.keys()}, sum(widths.values())
            widths, whole = shares[id(contents)]
            if used := sum(width for key, width in widths.items() if key in wanted):
                total += file.size * used // whole + _OPEN_COST
                wanted = wanted - widths.keys() if file.kind == "normal" else wanted
        return total

    return size


def pack(items: Sequence[T], sizes: Sequence[int], count: int) -> list[list[T]]:
    """At most `count` runs of consecutive items, of about equal size."""
    share, done = max(sum(sizes), 1) / max(count, 1), 0
    runs: dict[int, list[T]] = {}
    for item, size in zip(items, sizes, strict=True):
        runs.setdefault(min(int((done + size / 2) / share), count - 1), []).append(item)
        done += size
    return list(runs.values())


def split(pieces: Sequence[Piece], fields: Iterable[Field], schema: Schema, slots: int) -> list[list[Piece]]:
    """Few tasks, since each has a fixed cost, but full rounds of all `slots`. Keeps row-id order."""
    size = sizer(fields)
    sizes = [size(piece.group) for piece in pieces]
    rounds = math.ceil(sum(sizes) / max(options.SPLIT_SIZE(schema.options), 1) / slots)
    count = rounds * slots if rounds > 1 else min(slots, math.ceil(sum(sizes) / _WORTH_A_TASK))
    return pack(pieces, sizes, max(count, 1))
