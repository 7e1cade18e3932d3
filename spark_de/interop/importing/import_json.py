"""JSON lines, or a JSON array of objects, as Arrow batches. For a new table, a first pass finds the types."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.json as arrow_json

from spark_de.errors import InvalidInput
from spark_de.format.metadata.schema import Schema
from spark_de.interop.importing.digits import double_keeps
from spark_de.interop.importing.import_text import open_text, quoted
from spark_de.interop.importing.json_values import Number, as_batch
from spark_de.storage import Store

_CHUNK_SIZE = 8 << 20
_ITEM_START = re.compile(r"[^\s,]")
_MISFITS = (ValueError, RecursionError, InvalidInput)
_Parse = Callable[[list[str]], list[pa.RecordBatch]]
_KINDS = {
    str: "text",
    bool: "true or false",
    int: "a number",
    float: "a number",
    list: "a list",
    dict: "an object",
}
_SCALARS = {int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


class _RepeatedKey(ValueError):
    pass


class _Shape:
    """The type of all the values seen at one place in the records."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.kind: type | None = None
        self.children: dict[str, _Shape] = {}
        self._long_integer: int | None = None

    def add(self, value: Any) -> None:
        kind = type(value)
        if value is None:
            return
        if kind is not self.kind:
            if self.kind is not None and _KINDS[kind] != _KINDS[self.kind]:
                raise ValueError(
                    f"`{self.name}` is {quoted(json.dumps(value))} here, but {_KINDS[self.kind]} earlier. "
                    "Give it one type throughout"
                )
            self.kind = float if self.kind else kind
        if kind is dict:
            for key, item in value.items():
                if key not in self.children:
                    self.children[key] = _Shape(f"{self.name}.{key}" if self.name else key)
                self.children[key].add(item)
        elif kind is list:
            element = self.children.setdefault("", _Shape(self.name + "[]"))
            for item in value:
                element.add(item)
        elif kind is int and abs(value) > 2**53:
            self._long_integer = value
        if self._long_integer and (self.kind is float or not -(2**63) <= self._long_integer < 2**63):
            raise ValueError(f"`{self.name}` would lose digits of {self._long_integer}. Write it in quotes")

    def arrow_type(self, notes: list[str]) -> pa.DataType | None:
        """None for an object that never has a key, which no table can store."""
        types = {key: child.arrow_type(notes) for key, child in self.children.items()}
        fields = {key: type_ for key, type_ in types.items() if type_ is not None}
        if self.kind is list:
            return pa.list_(fields[""]) if fields else None
        if self.kind is dict:
            if not types:
                notes.append(f"Left out `{self.name}`, which is always empty.")
            return pa.struct(fields) if fields else None
        return _SCALARS.get(self.kind or str, pa.string())


def read_json_lines(
    store: Store, paths: Sequence[str], encoding: str | None
) -> tuple[pa.RecordBatchReader, list[str]]:
    """The records of the files, and remarks for the user."""
    shape = _Shape("")
    for path in paths:
        with _open_lines(store, path, encoding) as text:
            for number, line in enumerate(text, 1):
                try:
                    if line.strip():
                        shape.add(_record(line, _INFERRING))
                except (ValueError, RecursionError) as error:
                    raise InvalidInput(f"{store.url(path)}, line {number}: {error}.") from None
    notes: list[str] = []
    record = shape.arrow_type(notes)
    if shape.kind is None or record is None:
        raise InvalidInput(f"{store.root} has no records with fields.")
    schema = pa.schema(list(record))
    options = arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    batches = _batches(store, paths, encoding, partial(_parse, options=options))
    return pa.RecordBatchReader.from_batches(schema, batches), notes


def read_json_as(
    store: Store, paths: Sequence[str], encoding: str | None, table: Schema, time_zone: str
) -> pa.RecordBatchReader:
    """The records of the files, in the types of a table."""

    def parse(lines: list[str]) -> list[pa.RecordBatch]:
        return [
            as_batch([_record(line, _VERBATIM) for line in lines if line.strip()], table.fields, time_zone)
        ]

    return pa.RecordBatchReader.from_batches(parse([])[0].schema, _batches(store, paths, encoding, parse))


def _batches(
    store: Store, paths: Sequence[str], encoding: str | None, parse: _Parse
) -> Iterator[pa.RecordBatch]:
    rows = 0
    for path in paths:
        done = 0
        with _open_lines(store, path, encoding) as text:
            while lines := text.readlines(_CHUNK_SIZE):
                try:
                    batches = parse(lines)
                except _MISFITS:
                    raise _first_error(lines, parse, store.url(path), done) from None
                yield from batches
                rows += sum(map(len, batches))
                done += len(lines)
    if not rows:
        raise InvalidInput(f"{store.root} has no records with fields.")


@contextmanager
def _open_lines(store: Store, path: str, encoding: str | None) -> Iterator[TextIO]:
    """An array is read whole, and gives a line for each of its items."""
    with open_text(store, path, encoding) as text:
        is_array = text.read(4096).lstrip().startswith("[")
    with open_text(store, path, encoding) as text:
        if not is_array:
            yield text
            return
        try:
            whole = text.read()
            count = len(_VERBATIM.decode(whole))
        except (json.JSONDecodeError, RecursionError, _RepeatedKey) as error:
            raise InvalidInput(f"{store.url(path)} is not one JSON array: {error}.") from None
    yield io.StringIO("".join(islice(_items(whole), count)))


def _items(array: str) -> Iterator[str]:
    """Each item of a valid array on a line, with its numbers as they are written."""
    end = array.index("[") + 1
    while found := _ITEM_START.search(array, end):
        end = _VERBATIM.raw_decode(array, found.start())[1]
        yield re.sub("[\r\n]", " ", array[found.start() : end]) + "\n"


def _record(line: str, decoder: json.JSONDecoder) -> dict[str, Any]:
    try:
        record = decoder.decode(line)
        why = "it is another kind of value"
    except json.JSONDecodeError as error:
        record = None
        why = f"{error.msg} at character {error.pos + 1}"
    if not isinstance(record, dict):
        raise ValueError(
            f"{quoted(line.strip())} is not one JSON object ({why}). Each line must hold a whole object, or "
            "the file one array of objects. For another kind of file pass --format"
        )
    return record


def _parse(lines: list[str], options: arrow_json.ParseOptions) -> list[pa.RecordBatch]:
    chunk = "".join(filter(str.strip, lines)).encode()
    if not chunk:
        return []
    whole = arrow_json.ReadOptions(block_size=len(chunk) + 1)
    try:
        return arrow_json.read_json(pa.BufferReader(chunk), whole, options).to_batches()
    except pa.ArrowInvalid:
        if b"NaN" not in chunk and b"Infinity" not in chunk:  # Python writes these; Arrow may refuse them
            raise
    records = [json.loads(line, object_pairs_hook=_unique_keys) for line in lines if line.strip()]
    return [pa.RecordBatch.from_pylist(records, options.explicit_schema)]


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) != len(pairs):
        raise _RepeatedKey("A key appears twice")
    return record


def _double(text: str) -> float:
    if not double_keeps(text):
        raise ValueError(
            f"{quoted(text)} would lose digits as a double. Write it in quotes, or create the table with a DECIMAL "
            "column and pass --append"
        )
    return float(text)


_INFERRING = json.JSONDecoder(parse_float=_double)
_VERBATIM = json.JSONDecoder(
    parse_float=Number, parse_int=Number, parse_constant=Number, object_pairs_hook=_unique_keys
)


def _first_error(lines: list[str], parse: _Parse, url: str, done: int) -> InvalidInput:
    """Halves the lines until one is left."""
    try:
        while len(lines) > 1:
            half = len(lines) // 2
            try:
                parse(lines[:half])
                lines = lines[half:]
                done += half
            except _MISFITS:
                lines = lines[:half]
        parse(lines)
    except _MISFITS as error:
        return InvalidInput(f"{url}, line {done + 1}: correct {quoted(lines[0].strip())}. {error}")
    return InvalidInput(f"{url}: the lines before line {done + 1} are not valid JSON lines.")
