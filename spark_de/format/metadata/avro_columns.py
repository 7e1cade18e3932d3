"""The rows of an Avro file, field by field.

fastavro decodes one value at a time. For a file of many rows it is far quicker to step through all rows together
with NumPy, one field at a time. That needs the place where each row starts, which Avro does not record. So the
caller guesses, and the guess is used only if each row then ends exactly where the next is said to start.
"""

from __future__ import annotations

import io
from collections.abc import Callable
from datetime import timedelta
from functools import reduce
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import numpy as np

from spark_de.format.metadata import avro
from spark_de.format.varint import from_zigzag, get_varints
from spark_de.internals.avro import encoded_rows

#: From the bytes of all rows, the places where rows seem to start.
Guess = Callable[[np.ndarray], np.ndarray]

#: NumPy plans 200,000 files in 1 s and fastavro in 8 s, but fastavro decodes a tiny manifest three times as fast.
_MANY_ROWS = 128
_FIXED_WIDTHS = {"null": 0, "boolean": 1, "float": 4, "double": 8}


class Columns(Protocol):
    definition: avro.Definition
    #: Whether a field costs little until it is asked for.
    is_lazy: bool

    def __len__(self) -> int: ...

    def values(self, *path: str) -> list[Any]:
        """A field of each row, or None where the file lacks it. An array is a tuple. Rows may share one object."""


def read_columns(data: bytes, guess: Guess) -> Columns:
    definition, stored = avro.read_blocks(data)
    blocks = list(stored)
    if sum(block.num_records for block in blocks) >= _MANY_ROWS:
        try:
            return _Together(definition, blocks, guess)
        except (_Lost, IndexError):
            pass  # fastavro reads the file, or says what is wrong with it
    return _OneByOne(definition, list(avro.rows_of(blocks)))


def other_column(columns: Columns, ours: avro.Definition, *path: str) -> list[avro.Other]:
    """For each row, the values in the record at `path` of the fields that our definition of it lacks."""
    unknown = avro.unknown_fields(reduce(avro.member, path, columns.definition), ours)
    values = {name: columns.values(*path, name) for name, _ in unknown}
    if all(column.count(None) == len(column) for column in values.values()):
        return [()] * len(columns)
    rows = (dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True))
    return [avro.other_values(row, unknown) for row in rows]


class _OneByOne:
    is_lazy = False

    def __init__(self, definition: avro.Definition, rows: list[Any]) -> None:
        self.definition = definition
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def values(self, *path: str) -> list[Any]:
        values = self._rows
        for name in path:
            values = [value.get(name) for value in values]
        return [_frozen(value) for value in values]


class _Lost(Exception):
    """The guess was wrong, or the file is damaged, or it uses a part of Avro that Paimon does not."""


class _Span(NamedTuple):
    """Where one field lies in each row."""

    of: Any
    starts: np.ndarray
    stops: np.ndarray


class _Together:
    is_lazy = True

    def __init__(self, definition: avro.Definition, blocks: list[Any], guess: Guess) -> None:
        self.definition = definition
        parts = [encoded_rows(block).getvalue() for block in blocks]
        self._data = b"".join(parts)
        self._bytes = np.frombuffer(self._data, np.uint8)
        self._spans: dict[tuple[str, ...], _Span] = {}
        starts = guess(self._bytes)
        counts = list(accumulate(block.num_records for block in blocks))
        if len(starts) != counts[-1]:
            raise _Lost
        bounds = np.append(0, self._locate(definition, (), starts))
        if (bounds[:-1] != starts).any() or bounds[counts].tolist() != list(accumulate(map(len, parts))):
            raise _Lost

    def __len__(self) -> int:
        return len(self._spans[()].starts)

    def values(self, *path: str) -> list[Any]:
        if path not in self._spans:
            return [None] * len(self)
        span = self._spans[path]
        if self._is_constant(span):
            return self._decoded(span.of, span.starts[:1], span.stops[:1]) * len(self)
        if not isinstance(span.of, list):
            return self._decoded(*span)
        present = self._bytes[span.starts] != 0
        found = self._decoded(span.of[1], span.starts[present] + 1, span.stops[present])
        if len(found) == len(self):
            return found
        rest = iter(found)
        return [next(rest) if is_present else None for is_present in present.tolist()]

    def _locate(self, of: Any, path: tuple[str, ...], starts: np.ndarray) -> np.ndarray:
        """Like `_skip`, and notes the spans of the value and of its fields."""
        if _kind(of) == "record":
            stops = starts
            for field in of["fields"]:
                stops = self._locate(field["type"], (*path, field["name"]), stops)
        else:
            stops = self._skip(of, starts)
        self._spans[path] = _Span(of, starts, stops)
        return stops

    def _skip(self, of: Any, starts: np.ndarray) -> np.ndarray:
        """Where the values that begin at `starts` end."""
        kind = _kind(of)
        if kind in ("int", "long"):
            return self._varints(starts)[1]
        if kind in ("string", "bytes"):
            lengths, contents = self._sizes(starts)
            return contents + lengths
        if kind == "optional":
            return self._skip_optional(of[1], starts)
        if kind == "array":
            return self._skip_array(of["items"], starts)
        if kind in _FIXED_WIDTHS:
            return starts + _FIXED_WIDTHS[kind]
        raise _Lost

    def _skip_optional(self, of: Any, starts: np.ndarray) -> np.ndarray:
        branches = self._bytes.take(starts)
        stops = starts + 1
        present = branches == 2
        count = np.count_nonzero(present)
        if count == len(starts):
            return self._skip(of, stops)
        if count < np.count_nonzero(branches):
            raise _Lost
        if count:
            stops[present] = self._skip(of, stops[present])
        return stops

    def _skip_array(self, items: Any, starts: np.ndarray) -> np.ndarray:
        """Paimon's writers put all items in one block, after which a count of 0 ends the array."""
        counts, stops = self._sizes(starts)
        if not counts.any():
            return stops
        done = 0
        for count in np.unique(counts).tolist():
            longer = np.flatnonzero(counts >= count)
            places = stops[longer]
            for _ in range(count - done):
                places = self._skip(items, places)
            stops[longer] = places
            done = count
        filled = counts > 0
        if self._bytes.take(stops[filled]).any():
            raise _Lost
        return np.asarray(stops + filled)

    def _sizes(self, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Lengths or counts, and where they end."""
        sizes, stops = self._longs(starts)
        if sizes.min() < 0 or sizes.max() > len(self._data):
            raise _Lost
        return sizes, stops

    def _longs(self, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        zigzag, stops = self._varints(starts)
        return from_zigzag(zigzag), stops

    def _varints(self, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        try:
            return get_varints(self._bytes, starts, bits=64)
        except ValueError:
            raise _Lost from None

    def _is_constant(self, span: _Span) -> bool:
        first = self._data[span.starts[0] : span.stops[0]]
        if first != self._data[span.starts[-1] : span.stops[-1]]:
            return False
        if np.count_nonzero(span.stops - span.starts != len(first)):
            return False
        if len(first) == 1:
            return not np.count_nonzero(self._bytes.take(span.starts) != first[0])
        shape = len(self._data) - len(first) + 1, len(first)
        windows = np.ndarray(shape, np.uint8, self._data, strides=(1, 1))
        return windows[span.starts].tobytes() == first * len(self)

    def _decoded(self, of: Any, starts: np.ndarray, stops: np.ndarray) -> list[Any]:
        if len(starts) > 1:
            if of in ("int", "long"):
                return _shared(self._longs(starts)[0], int)
            if of == avro.TIMESTAMP:
                return _shared(self._longs(starts)[0], lambda millis: avro.EPOCH + timedelta(0, 0, 0, millis))
            if of in ("string", "bytes"):
                contents = self._slices(self._varints(starts)[1], stops)
                return list(map(bytes.decode, contents)) if of == "string" else contents
        import fastavro

        stored = self._slices(starts, stops)
        parsed = fastavro.parse_schema(of)
        distinct = {
            each: _frozen(fastavro.schemaless_reader(io.BytesIO(each), parsed)) for each in set(stored)
        }
        return [distinct[each] for each in stored]

    def _slices(self, starts: np.ndarray, stops: np.ndarray) -> list[bytes]:
        data = self._data
        return [data[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _kind(of: Any) -> str:
    if isinstance(of, list):
        return "optional" if len(of) == 2 and of[0] == "null" else "union"
    return _kind(of["type"]) if isinstance(of, dict) else str(of)


def _shared(numbers: np.ndarray, convert: Callable[[int], Any]) -> list[Any]:
    """Equal neighbours become one object."""
    is_new = np.append(True, numbers[1:] != numbers[:-1])
    values = list(map(convert, numbers[is_new].tolist()))
    if len(values) == len(numbers):
        return values
    return list(map(values.__getitem__, (is_new.cumsum() - 1).tolist()))
