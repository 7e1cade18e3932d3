"""The ways to make an `Expression`: from Spark SQL text, or from values."""

from __future__ import annotations

from contextlib import suppress

import pyarrow as pa

from spark_de.errors import Error, InvalidInput
from spark_de.expr import chars, types, zones
from spark_de.expr.bind import Binder, find_field
from spark_de.expr.casts import cast
from spark_de.expr.evaluate import fold
from spark_de.expr.expression import Expression
from spark_de.expr.parse import parse
from spark_de.expr.signatures import Coercion, in_set
from spark_de.expr.tokens import Token, split_conjuncts, tokenize, too_deep
from spark_de.expr.tree import Call, Literal, Node, connect, depth, operands
from spark_de.expr.values import to_values

_MAX_DEPTH = 150  # evaluating and pickling a tree both recurse


def parse_value(text: str, schema: pa.Schema, time_zone: str) -> Expression:
    """Raises InvalidInput for wrong text, and Unsupported for Spark SQL outside the subset."""
    return Expression(_bind(_tokens(text), text, Binder(schema, time_zone)))


def parse_filter(text: str, schema: pa.Schema, time_zone: str) -> Expression:
    """As `parse_value`, for a BOOLEAN."""
    return Expression(_bind_filter(_tokens(text), text, Binder(schema, time_zone)))


def pruning_filter(text: str, schema: pa.Schema, time_zone: str) -> Expression | None:
    """A filter that is TRUE wherever Spark finds `text` TRUE, or None. Never raises.

    Nor does its `evaluate`: a dropped conjunct may have guarded a kept one, so one that fails keeps all rows.
    """
    binder = Binder(schema, time_zone)
    kept = list[Node]()
    with suppress(Error, RecursionError):
        for tokens in split_conjuncts(_tokens(text)):
            with suppress(Error):
                parts = operands("and", _bind_filter(tokens, text, binder))
                kept.extend(Call("attempt", (part,), types.BOOLEAN) for part in parts)
    return Expression(connect("and", kept)) if kept else None


def is_in(column: str, values: pa.Array, schema: pa.Schema) -> Expression:
    """`column IN (values)`. No values match no row."""
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    subject, values = _in_common_type(column, values, schema)
    if chars.is_char(subject):
        subject, values = chars.pad_values(subject, values)
    return Expression(in_set(subject, values))


def compare(column: str, op: str, value: pa.Scalar, schema: pa.Schema) -> Expression:
    if op not in ("=", "<", "<=", ">", ">="):
        raise InvalidInput(f"Unknown comparison {op!r}. Use one of = < <= > >=.")
    subject, values = _in_common_type(column, pa.repeat(value, 1), schema)
    return Expression(Call(op, (subject, Literal(to_values(values)[0], values.type)), types.BOOLEAN))


def is_null(column: str, schema: pa.Schema) -> Expression:
    return Expression(Call("isnull", (chars.unpadded(_column(column, schema)),), types.BOOLEAN))


def all_of(*expressions: Expression | None) -> Expression | None:
    """The AND of those that are not None, or None."""
    roots = [each.root for each in expressions if each is not None]
    return Expression(connect("and", roots)) if roots else None


def _tokens(text: str) -> list[Token]:
    if not isinstance(text, str):
        raise InvalidInput(f"An expression must be Spark SQL text, not {type(text).__name__}.")
    return tokenize(text)


def _bind(tokens: list[Token], text: str, binder: Binder) -> Node:
    zones.zone(binder.time_zone)
    with suppress(RecursionError):
        node = binder.bind(parse(tokens, text))
        if depth(node) <= _MAX_DEPTH:
            return fold(node)
    raise too_deep()


def _bind_filter(tokens: list[Token], text: str, binder: Binder) -> Node:
    node = _bind(tokens, text, binder)
    if node.type not in (types.BOOLEAN, types.NULL):
        raise InvalidInput(f"A filter must be BOOLEAN, not {types.sql_name(node.type)}. Write a comparison.")
    return node if node.type == types.BOOLEAN else fold(binder.convert(node, types.BOOLEAN))


def _column(name: str, schema: pa.Schema) -> Node:
    field = schema.field(name) if name in schema.names else find_field(list(schema), name)
    return chars.column_of(field)


def _in_common_type(name: str, values: pa.Array, schema: pa.Schema) -> tuple[Node, pa.Array]:
    """Values of the column's own type are compared as they are, nanoseconds included."""
    column = _column(name, schema)
    rules = Coercion("UTC")
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    type_ = rules.comparable(types.wider(column.type, values.type))
    if values.type == column.type:
        return column, values
    if type_ == types.TIMESTAMP and not all(
        types.in_spark(each) in (type_, types.NULL) for each in (column.type, values.type)
    ):
        raise InvalidInput(
            f"Comparing `{name}` ({types.sql_name(column.type)}) with {types.sql_name(values.type)} values "
            "depends on the time zone. Convert the values to the column's type."
        )
    return rules.convert(column, type_), cast(values, type_, "UTC")
