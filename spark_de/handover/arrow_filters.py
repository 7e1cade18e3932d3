"""Look inside a pyarrow expression, which has no accessors, through the form in which it is pickled.

That is an Arrow file. Its schema's metadata lists the nodes in order, and its columns hold the constants.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from spark_de import expr
from spark_de.expr import Expression
from spark_de.handover.pruning import Pruner, any_of

_COMPARISONS = {"equal": "=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}


class Node(NamedTuple):
    """A "column" or "member" has a column's name as its `value`, a "literal" an array, and a call its options."""

    kind: str
    value: Any = None
    args: tuple[Node, ...] = ()


def parse(expression: pc.Expression) -> Node | None:
    """None for one that cannot be looked into, such as one that names columns by position."""
    try:
        _, (data,) = expression.__reduce__()
        constants = pa.ipc.open_file(data).get_batch(0)
        return _node(_metadata(constants.schema)[::-1], constants)
    except (pa.ArrowException, ValueError, LookupError, RecursionError):
        return None


def columns_of(node: Node) -> Iterator[str]:
    if node.kind in ("column", "member"):
        yield node.value
    for arg in node.args:
        yield from columns_of(arg)


def pruning_filter(node: Node, pruner: Pruner) -> Expression | None:
    """There is no general NOT: Arrow finds `NOT (NaN > 1)` true, and we do not."""
    kinds = [arg.kind for arg in node.args]
    values = [arg.value for arg in node.args]
    if node.kind in ("and", "and_kleene"):
        return expr.all_of(*(pruning_filter(arg, pruner) for arg in node.args))
    if node.kind in ("or", "or_kleene"):
        return any_of([pruning_filter(arg, pruner) for arg in node.args])
    if node.kind == "if_else" and kinds[2] == "literal" and values[2].null_count:  # how DuckDB writes IN
        return pruning_filter(node.args[1], pruner)
    if node.kind in _COMPARISONS and kinds == ["column", "literal"]:
        return pruner.compare(values[0], _COMPARISONS[node.kind], values[1])
    if node.kind in _COMPARISONS and kinds == ["literal", "column"]:
        return pruner.compare(values[1], _COMPARISONS[node.kind], values[0], mirrored=True)
    if kinds != ["column"]:
        return None
    if node.kind == "is_in":
        return pruner.is_in(values[0], node.value["value_set"].values)
    if node.kind == "is_valid" or (node.kind == "is_null" and not node.value["nan_is_null"].as_py()):
        return pruner.is_null(values[0], negated=node.kind == "is_valid")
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
