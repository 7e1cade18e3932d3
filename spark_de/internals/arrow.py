"""What spark-de uses of pyarrow beyond its documentation."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

if TYPE_CHECKING:
    import pyarrow.compute as pc

#: The reader behind `ParquetFile`. It chooses columns by number, where `ParquetFile` takes a dot for nesting.
ParquetReader: TypeAlias = pq.ParquetReader


def open_parquet(source: pa.NativeFile, **settings: Any) -> ParquetReader:
    reader = ParquetReader()
    reader.open(source, **settings)
    return reader


def leaf_batches(file: pq.ParquetFile, leaf: int) -> Iterator[pa.RecordBatch]:
    """The values of one of Parquet's columns, by its number."""
    batches: Iterator[pa.RecordBatch] = file.reader.iter_batches(2**16, range(file.num_row_groups), [leaf])
    return batches


class Node(NamedTuple):
    """A "column" or "member" has a column's name as its `value`, a "literal" an array, and a call its options."""

    kind: str
    value: Any = None
    args: tuple[Node, ...] = ()


def expression_tree(expression: pc.Expression) -> Node | None:
    """None for one that cannot be looked into, such as one that names columns by position.

    An expression has no accessors, but it is pickled as an Arrow file. That file's metadata lists the nodes in
    order, and its columns hold the constants.
    """
    try:
        _, (data,) = expression.__reduce__()
        constants = pa.ipc.open_file(data).get_batch(0)
        return _node(_metadata(constants.schema)[::-1], constants)
    except (pa.ArrowException, ValueError, LookupError, RecursionError):
        return None


def _node(entries: list[tuple[str, str]], constants: pa.RecordBatch) -> Node:
    """Takes its entries from the end of the list."""
    key, value = entries.pop()
    if key == "field_ref":
        return Node("column", value)
    if key == "literal":
        return Node("literal", constants.column(int(value)))
    if key == "nested_field_ref":
        path = [_node(entries, constants) for _ in range(int(value))]
        return Node("member", path[0].value)
    if key != "call":
        raise ValueError(key)
    args = []
    while entries[-1][0] not in ("options", "end"):
        args.append(_node(entries, constants))
    options = None
    if entries[-1][0] == "options":
        options = constants.column(int(entries.pop()[1]))[0]
    entries.pop()
    return Node(value, options, tuple(args))


def _metadata(schema: pa.Schema) -> list[tuple[str, str]]:
    """`Schema.metadata` is a dict, which loses repeated keys. So this reads the schema's FlatBuffer."""
    data = schema.serialize().to_pybytes()[8:]

    def number(layout: str, at: int) -> int:
        return int(struct.unpack_from(layout, data, at)[0])

    def followed(at: int) -> int:
        return at + number("<I", at)

    def member(table: int, index: int) -> int:
        offsets = table - number("<i", table)
        return followed(table + number("<H", offsets + 4 + 2 * index))

    def text(at: int) -> str:
        return data[at + 4 : at + 4 + number("<I", at)].decode()

    header = member(followed(0), 2)  # Message.header
    pairs = member(header, 2)  # Schema.custom_metadata
    entries = (followed(pairs + 4 + 4 * index) for index in range(number("<I", pairs)))
    return [(text(member(entry, 0)), text(member(entry, 1))) for entry in entries]
