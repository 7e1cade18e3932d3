"""What operators and functions accept and return."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from spark_de.errors import InvalidInput
from spark_de.expr import chars, types
from spark_de.expr.casts import check_cast
from spark_de.expr.evaluate import fold
from spark_de.expr.tree import HELD, Call, Column, Literal, Node, walk
from spark_de.expr.types import BOOLEAN, DOUBLE, INT, LONG, NULL, STRING, kind, sql_name, unsupported

_ALIASES = {
    "ceiling": "ceil",
    "char_length": "length",
    "character_length": "length",
    "len": "length",
    "lcase": "lower",
    "ucase": "upper",
    "substr": "substring",
    "dayofmonth": "day",
    "cardinality": "size",
    "ifnull": "nvl",
    "sha": "sha1",
}
_ANY = 10**6
_ARGUMENTS = {
    **dict.fromkeys(("abs", "negative", "floor", "ceil", "sqrt", "isnan", "isnull", "isnotnull"), (1, 1)),
    **dict.fromkeys(("length", "lower", "upper", "trim", "ltrim", "rtrim"), (1, 1)),
    **dict.fromkeys(("year", "month", "day", "size", "md5", "sha1", "crc32"), (1, 1)),
    **dict.fromkeys(("startswith", "endswith", "contains", "nullif", "nvl", "sha2"), (2, 2)),
    **dict.fromkeys(("greatest", "least"), (2, _ANY)),
    **dict.fromkeys(("coalesce", "concat"), (1, _ANY)),
    "round": (1, 2),
    "substring": (2, 3),
    "if": (3, 3),
}
_HAVE_A_SECOND_FORM = ("floor", "ceil", "trim", "ltrim", "rtrim")


class Coercion:
    """Builds typed calls, inserting the casts that Spark would."""

    def __init__(self, time_zone: str) -> None:
        self.time_zone = time_zone

    def convert(self, node: Node, to: pa.DataType) -> Node:
        if node.type == to:
            return node
        check_cast(node.type, to)
        return Call("cast", (node,), to, self.time_zone)

    def unify(self, nodes: list[Node]) -> list[Node]:
        type_ = reduce(types.wider, (node.type for node in nodes))
        return [self.convert(node, type_) for node in nodes]

    def condition(self, node: Node, user: str) -> Node:
        if kind(node.type) == "string":
            raise unsupported(f"a STRING as the condition of {user}")
        if node.type not in (BOOLEAN, NULL):
            raise InvalidInput(f"{user} needs a BOOLEAN, not {sql_name(node.type)}. Write a comparison.")
        return self.convert(node, BOOLEAN)

    def text(self, node: Node, user: str) -> Node:
        if kind(node.type) in ("nested", "binary"):
            raise unsupported(f"{user} on {sql_name(node.type)}")
        return self.convert(node, STRING)

    def constant(self, node: Node, what: str) -> Any:
        folded = fold(node)
        if not isinstance(folded, Literal):
            raise unsupported(f"{what} that is not a constant")
        return folded.value

    def comparable(self, type_: pa.DataType) -> pa.DataType:
        if kind(type_) == "nested":
            raise unsupported("a comparison of arrays, maps or structs")
        return BOOLEAN if type_ == NULL else types.in_spark(type_)

    def compare(self, op: str, left: Node, right: Node) -> Node:
        if {kind(left.type), kind(right.type)} == {"decimal", "integer"}:
            left, right = self.decimal_operands(left, right)
        type_ = self.comparable(types.wider(left.type, right.type))
        return Call(op, (self.convert(left, type_), self.convert(right, type_)), BOOLEAN)

    def decimal_operands(self, left: Node, right: Node) -> tuple[Node, Node]:
        """Beside a decimal, an integer literal counts only the digits that it has."""

        def widen(node: Node, other: Node) -> Node:
            if node.type == NULL:
                return self.convert(node, other.type)
            if isinstance(node, Literal) and node.type in (types.SHORT, INT, LONG):
                return self.convert(node, pa.decimal128(len(str(abs(node.value))), 0))
            return self.convert(node, types.as_decimal(node.type))

        return widen(left, right), widen(right, left)

    def case(self, args: list[Node]) -> Node:
        """`args` are condition, value, condition, value, ..., default."""
        *values, default = self.unify([*args[1::2], args[-1]])
        conditions = [self.condition(each, "WHEN or IF") for each in args[:-1:2]]
        pairs = (each for pair in zip(conditions, values, strict=True) for each in pair)
        return Call("case", (*pairs, default), default.type)


def computed_once(value: Node, use: Callable[[Node], Node]) -> Node:
    """`use(value)`, where `use` repeats its argument. Nested repeats would double the work at each level."""
    if not any(isinstance(each, Call) and each.op in ("case", "and", "or", "hold") for each in walk(value)):
        return use(value)  # as it is, it may still prune
    body = use(Column(HELD, value.type))
    return Call("hold", (value, body), body.type)


def in_set(value: Node, members: pa.Array) -> Node:
    """`members` have the type of `value`."""
    if kind(members.type) == "float":
        members = pc.add(members, pa.scalar(0, members.type))  # -0.0 becomes 0.0
    return Call("in", (value,), BOOLEAN, pc.unique(members))


def bind_function(rules: Coercion, name: str, args: list[Node]) -> Node:
    name = _ALIASES.get(name, name)
    if name not in _ARGUMENTS:
        raise unsupported(f"the function {name}()")
    least, most = _ARGUMENTS[name]
    if (name in _HAVE_A_SECOND_FORM and len(args) == 2) or (name == "concat" and not args):
        raise unsupported(f"{name}() with {len(args)} arguments")
    if not least <= len(args) <= most:
        wanted = least if least == most else f"{least} or {'more' if most == _ANY else most}"
        raise InvalidInput(f"{name}() takes {wanted} argument(s), not {len(args)}.")
    first = args[0]
    if name in ("isnull", "isnotnull"):
        test = Call("isnull", (chars.unpadded(first),), BOOLEAN)
        return test if name == "isnull" else Call("not", (test,), BOOLEAN)
    if name == "if":
        return rules.case(args)
    if name == "nullif":
        null = Literal(None, first.type)
        return computed_once(first, lambda held: rules.case([rules.compare("=", held, args[1]), null, held]))
    if name in ("coalesce", "nvl"):
        args = rules.unify(args)
        return Call("coalesce", tuple(args), args[0].type)
    if name in ("greatest", "least"):
        kinds = {kind(arg.type) for arg in args} - {"null"}
        if not kinds or ("string" in kinds and len(kinds) > 1):
            raise unsupported(f"{name}() of {', '.join(sql_name(arg.type) for arg in args)}")
        type_ = rules.comparable(reduce(types.wider, (arg.type for arg in args)))
        return Call(name, tuple(rules.convert(arg, type_) for arg in args), type_)
    if name in ("year", "month", "day"):
        return Call(name, (rules.convert(first, types.DATE),), INT)
    if name == "size":
        if kind(first.type) != "nested" or pa.types.is_struct(first.type):
            raise InvalidInput(f"size() takes an array or a map, not {sql_name(first.type)}.")
        return Call(name, (first,), INT)
    if name in ("abs", "negative", "floor", "ceil", "sqrt", "isnan", "round"):
        return _numeric(rules, name, args)
    if name in ("md5", "sha1", "sha2", "crc32"):
        return _hash(rules, name, args)
    return _textual(rules, name, args)


def _hash(rules: Coercion, name: str, args: list[Node]) -> Node:
    value = args[0]
    if kind(value.type) not in ("string", "binary"):
        raise unsupported(f"{name}() of {sql_name(value.type)}")
    if name == "crc32":
        return Call(name, (value,), LONG)
    if name == "sha2":
        bits = _integer_constant(rules, args[1], "a length of SHA-2") or 256
        if bits not in (224, 256, 384, 512):
            raise unsupported(f"sha2() with {bits} bits")
        name = f"sha{bits}"
    return Call("digest", (value,), STRING, name)


def _numeric(rules: Coercion, name: str, args: list[Node]) -> Node:
    value = args[0]
    family = kind(args[0].type)
    if family in ("string", "null"):
        raise unsupported(f"{name}() of {sql_name(value.type)}")
    if family not in types.NUMBERS:
        raise InvalidInput(f"{name}() takes a number, not {sql_name(value.type)}.")
    if name in ("abs", "negative"):
        return Call(name, (value,), value.type)
    if name in ("sqrt", "isnan"):
        return Call(name, (rules.convert(value, DOUBLE),), DOUBLE if name == "sqrt" else BOOLEAN)
    digits = _integer_constant(rules, args[1], "a number of digits") if len(args) > 1 else 0
    if not 0 <= digits <= 22:
        raise unsupported(f"round() to {digits} digits")
    if family == "decimal":
        scale = min(value.type.scale, digits)
        precision = min(value.type.precision - value.type.scale + 1 + scale, types.MAX_PRECISION)
        unchanged = name != "round" and value.type.scale == 0
        return Call(name, (value,), value.type if unchanged else pa.decimal128(precision, scale), digits)
    if name == "round":
        return Call(name, (value,), value.type, digits)
    return Call(name, (rules.convert(value, DOUBLE if family == "float" else LONG),), LONG)


def _textual(rules: Coercion, name: str, args: list[Node]) -> Node:
    if name in ("length", "concat") and all(kind(arg.type) == "binary" for arg in args):
        args = rules.unify(args)
        return Call(name, tuple(args), INT if name == "length" else args[0].type)
    if name == "substring":
        bounds = [_integer_constant(rules, arg, "a position or length") for arg in args[1:]]
        return Call(name, (rules.text(args[0], "substring()"),), STRING, (*bounds, 2**31 - 1)[:2])
    result = (
        INT if name == "length" else BOOLEAN if name in ("startswith", "endswith", "contains") else STRING
    )
    return Call(name, tuple(rules.text(arg, f"{name}()") for arg in args), result)


def _integer_constant(rules: Coercion, node: Node, what: str) -> int:
    value = rules.constant(rules.convert(node, INT), what) if kind(node.type) == "integer" else None
    if value is None:
        raise unsupported(f"{what} that is not an integer")
    return value
