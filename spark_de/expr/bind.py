"""Give an unbound tree its columns and types, by Spark's ANSI coercion rules."""

from __future__ import annotations

import re
import threading
from collections.abc import Sequence
from functools import reduce

import pyarrow as pa
from cachetools import LRUCache, cached

from spark_de.errors import InvalidInput, unknown_name
from spark_de.expr import chars, signatures, strings, types
from spark_de.expr.casts import cast
from spark_de.expr.evaluate import fold
from spark_de.expr.parse import Syntax
from spark_de.expr.signatures import Coercion, computed_once
from spark_de.expr.tree import COMPARISONS, Call, Literal, Node, connect
from spark_de.expr.types import BOOLEAN, NULL, kind, sql_name, unsupported
from spark_de.expr.values import from_values, to_values

_BARE_FUNCTIONS = re.compile(r"current_(date|time|timestamp|user|schema|path)|(session_)?user", re.IGNORECASE)
_TIME = re.compile(r"([01]?\d|2[0-3]):([0-5]?\d)(?::([0-5]?\d)(?:\.(\d{1,3})0{0,3})?)?", re.ASCII)


def find_field(fields: Sequence[pa.Field], name: str, what: str = "column") -> pa.Field:
    found = [field for field in fields if field.name.lower() == name.lower()]
    if len(found) > 1:
        raise InvalidInput(f"The {what} name `{name}` is ambiguous, as names ignore case. Rename one {what}.")
    if not found:
        raise unknown_name(what, name, [field.name for field in fields])
    return found[0]


# A statement binds each of its many expressions to one schema. The entry keeps that alive, and so its id.
@cached(LRUCache(4), key=id, lock=threading.Lock())
def _indexed(schema: pa.Schema) -> tuple[pa.Schema, dict[str, list[pa.Field]]]:
    fields: dict[str, list[pa.Field]] = {}
    for field in schema:
        fields.setdefault(field.name.lower(), []).append(field)
    return schema, fields


def _by_lower_name(schema: pa.Schema) -> dict[str, list[pa.Field]]:
    return _indexed(schema)[1]


class Binder(Coercion):
    def __init__(self, schema: pa.Schema, time_zone: str) -> None:
        super().__init__(time_zone)
        self._schema = schema

    def bind(self, syntax: Syntax | Literal) -> Node:
        if isinstance(syntax, Literal):
            return syntax
        op = syntax.op
        option = syntax.option
        if op == "case of":
            return self._case_of(syntax)
        args = [self.bind(arg) for arg in syntax.args]
        if op.endswith("()"):
            return signatures.bind_function(self, op[:-2], args)
        if op in COMPARISONS:
            return self._compare_padded(op, *args)
        if op in ("and", "or"):
            return connect(op, [self.condition(arg, op.upper()) for arg in args])
        if op == "not":
            return Call(op, (self.condition(args[0], "NOT"),), BOOLEAN)
        if op == "is":
            return self.compare("<=>", self.condition(args[0], "IS TRUE or IS FALSE"), args[1])
        if op == "between":
            return self._between(*args)
        if op == "cast":  # always a call: Spark types arithmetic on a bare literal differently
            converted = self.convert(args[0], option)
            return Call(op, (converted,), option, self.time_zone) if converted is args[0] else converted
        if op == "neg":
            return signatures.bind_function(self, "negative", args)
        if op == "case":
            return self.case(args)
        if op == "in":
            value, *items = chars.pad_compared(args)
            return self._in(value, items)
        if op == "like":
            return self._like(args[0], args[1], option)
        if op == "column":
            return self._column(option)
        if op == "member":
            return self._member(args[0], option)
        if op == "typed":
            return self._typed_literal(option, self.constant(args[0], "a literal"))
        return self._arithmetic(op, *args)

    def _compare_padded(self, op: str, left: Node, right: Node) -> Node:
        if chars.is_char(left):
            left, right = chars.pad_compared([left, right])
        else:
            right, left = chars.pad_compared([right, left])
        return self.compare(op, left, right)

    def _between(self, value: Node, low: Node, high: Node) -> Node:
        def test(held: Node) -> Node:
            return connect("and", [self.compare(">=", held, low), self.compare("<=", held, high)])

        return computed_once(value, test)

    def _case_of(self, syntax: Syntax) -> Node:
        """`CASE operand WHEN value THEN result ... ELSE default END`."""
        operand, *args = map(self.bind, syntax.args)

        def choose(held: Node) -> Node:
            branches = list(args)
            branches[:-1:2] = [self._compare_padded("=", held, value) for value in args[:-1:2]]
            return self.case(branches)

        return computed_once(operand, choose)

    def _column(self, name: str) -> Node:
        alike = _by_lower_name(self._schema).get(name.lower())
        if _BARE_FUNCTIONS.fullmatch(name) and not alike:
            raise unsupported(f"the function {name}")
        field = find_field(alike or list(self._schema), name)
        return chars.column_of(field)

    def _member(self, parent: Node, name: str) -> Node:
        if pa.types.is_struct(parent.type):
            field = find_field(list(parent.type), name, "field")
            return Call("member", (parent,), field.type, field.name)
        if kind(parent.type) == "nested":
            raise unsupported(f"`.{name}` on an array or map")
        raise InvalidInput(f"A {sql_name(parent.type)} has no field `{name}`. Only a struct has fields.")

    def _typed_literal(self, name: str, text: str) -> Node:
        if name == "x":
            if not re.fullmatch("[0-9a-fA-F]*", text):
                raise InvalidInput(f"X{text!r} is not a binary literal. Use hexadecimal digits.")
            return Literal(bytes.fromhex("0" * (len(text) % 2) + text), types.BINARY)
        if name == "time" and (match := _TIME.fullmatch(text)):
            seconds = int(match[1]) * 3600 + int(match[2]) * 60 + int(match[3] or 0)
            return Literal(seconds * 1000 + int((match[4] or "").ljust(3, "0")), types.TIME)
        if name == "time" or (name == "timestamp_ntz" and strings.names_a_zone(text)):
            raise unsupported(f"the literal {name.upper()} {text!r}")
        type_ = types.BY_NAME.get(name, NULL)
        if kind(type_) not in types.DATETIMES:
            raise InvalidInput(f"Syntax error: an operator is missing between {name} and {text!r}.")
        return Literal(to_values(cast(pa.array([text]), type_, self.time_zone))[0], type_)

    def _arithmetic(self, op: str, left: Node, right: Node) -> Node:
        kinds = {kind(left.type), kind(right.type)} - {"null"}
        what = f"{sql_name(left.type)} {op} {sql_name(right.type)}"
        if not kinds or kinds & {"string", "date", "timestamp", "time"}:
            raise unsupported(what)
        if not kinds <= types.NUMBERS or (op == "div" and "float" in kinds):
            raise InvalidInput(f"Spark cannot calculate {what}. CAST the operands.")
        if "decimal" in kinds and "float" not in kinds:
            left, right = self.decimal_operands(left, right)
            result = types.LONG if op == "div" else types.decimal_result(op, left.type, right.type)
            return Call(op, (left, right), result)
        type_ = {"/": types.DOUBLE, "div": types.LONG}.get(op) or types.wider(left.type, right.type)
        return Call(op, (self.convert(left, type_), self.convert(right, type_)), type_)

    def _in(self, value: Node, items: list[Node]) -> Node:
        type_ = self.comparable(reduce(types.wider, dict.fromkeys(each.type for each in [value, *items])))
        value = self.convert(value, type_)
        constants: dict[pa.DataType, list[object]] = {}
        others: list[Node] = []
        for item in map(fold, items):
            if isinstance(item, Literal):
                constants.setdefault(item.type, []).append(item.value)
            else:
                others.append(self.convert(item, type_))
        arrays = [cast(from_values(each, own), type_, self.time_zone) for own, each in constants.items()]

        def test(held: Node) -> Node:
            in_set = [signatures.in_set(held, pa.concat_arrays(arrays))] if arrays else []
            return connect("or", [*in_set, *(Call("=", (held, each), BOOLEAN) for each in others)])

        return computed_once(value, test) if others else test(value)

    def _like(self, value: Node, pattern: Node, escape: str) -> Node:
        value = self.text(value, "LIKE")
        text = self.constant(self.text(pattern, "LIKE"), "a LIKE pattern")
        if len(escape) != 1:
            raise InvalidInput(f"ESCAPE takes one character, not {escape!r}.")
        if text is None:
            return Literal(None, BOOLEAN)
        characters = iter(text)
        parts = []  # single characters, and the wildcards ".*" and ".{1}"
        for character in characters:
            if character == escape:
                parts.append(next(characters, ""))
                if parts[-1] not in ("%", "_", escape):
                    raise InvalidInput(
                        f"In the LIKE pattern {text!r}, {escape} must come before %, _ or another {escape}."
                    )
            else:
                parts.append({"%": ".*", "_": ".{1}"}.get(character, character))
        fixed = next((index for index, part in enumerate(parts) if len(part) > 1), len(parts))
        prefix = Literal("".join(parts[:fixed]), types.STRING)
        if fixed == len(parts):
            return self.compare("=", value, prefix)
        if parts[fixed:] == [".*"]:
            return Call("startswith", (value, prefix), BOOLEAN)
        regex = "".join(part if len(part) > 1 else f"\\x{{{ord(part):x}}}" for part in parts)

        def matches(held: Node) -> Node:
            return Call("matches", (held,), BOOLEAN, f"(?s)^{regex}$")

        def with_prefix(held: Node) -> Node:  # which lets files be skipped
            return connect("and", [Call("startswith", (held, prefix), BOOLEAN), matches(held)])

        return computed_once(value, with_prefix) if fixed else matches(value)
