"""Tokens to an unbound tree, by way of sqlglot.

sqlglot is a translator: it reads 1L as a cast, CAST as TRY_CAST and day(x) as two calls, and it accepts
other dialects' syntax. So it is shown only the structure. Names, literals and types are replaced by
numbered placeholders, and the few places where its precedence is not Spark's are refused.
"""

from __future__ import annotations

from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

import pyarrow as pa

from spark_de.errors import Error, InvalidInput
from spark_de.expr import types
from spark_de.expr.sqltext.cursor import Unreadable
from spark_de.expr.sqltext.lexer import unquote
from spark_de.expr.sqltext.statements import parse_expression
from spark_de.expr.tokens import OPERAND_ENDS, Token, read_number, read_string
from spark_de.expr.tree import Literal

_BINARY = {
    "eq": "=",
    "neq": "!=",
    "lt": "<",
    "lte": "<=",
    "gt": ">",
    "gte": ">=",
    "nullsafeeq": "<=>",
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "mod": "%",
    "intdiv": "div",
    "dpipe": "concat()",
}
_TESTS = frozenset({"=", "==", "!=", "<>", "<", "<=", ">", ">=", "<=>", "IS", "IN", "BETWEEN", "LIKE"})
_SEPARATORS = frozenset({"AND", "OR", ",", "WHEN", "THEN", "ELSE"})
_INFIX = _TESTS | (_SEPARATORS - {"WHEN"}) | {"+", "-", "*", "/", "%", "||", ".", "DIV", "ESCAPE"}
_OTHERS = frozenset({"(", ")", "CASE", "WHEN", "END", "NOT", "NULL", "TRUE", "FALSE", "DISTINCT", "FROM"})
_CONSTANTS = {"NULL": Literal(None, types.NULL), "TRUE": Literal(True, types.BOOLEAN)}
_CONSTANTS["FALSE"] = Literal(False, types.BOOLEAN)


class Syntax(NamedTuple):
    """An operator, or a function as "name()". `option` is a name, a type or an escape character."""

    op: str
    args: tuple[Syntax | Literal, ...] = ()
    option: Any = None


class _Outside(Exception):
    """The text is not in the subset. It may not be SQL at all."""


def parse(tokens: list[Token], text: str) -> Syntax | Literal:
    """`tokens` are all or some of those of `text`."""
    import sqlglot

    if not tokens:
        raise InvalidInput('The expression is empty. Write Spark SQL such as "score > 0".')
    try:
        _check_shape(tokens)
        masked, hidden = _mask(tokens)
        return _convert(sqlglot.parse_one(masked, read="spark", into=sqlglot.exp.Condition), hidden)
    except (_Outside, sqlglot.errors.SqlglotError) as error:
        if isinstance(error.__context__, RecursionError):
            raise error.__context__ from None
        near = f" near `{error}`" if isinstance(error, _Outside) and error.args else ""
        raise _refusal(text[tokens[0].start : tokens[-1].end], near) from None


def _refusal(text: str, near: str) -> Error:
    """Tell Spark SQL that we lack from text that is not Spark SQL."""
    shown = text if len(text) <= 200 else text[:200] + "..."
    try:
        parse_expression(text)
    except Unreadable:
        return InvalidInput(f"Syntax error{near} in the Spark SQL expression: {shown}")
    return types.unsupported(f"the syntax{near} in `{shown}`")


def _check_shape(tokens: list[Token]) -> None:
    """Refuse missing operands, and chains such as `a = b IN (c)` that sqlglot groups in its own way."""
    open_tests = [""]
    before = "("
    for index, token in enumerate(tokens):
        kind = token.kind
        no_arguments = kind == ")" and before == "(" and tokens[max(index - 2, 0)].kind == "name"
        negated = before == "NOT" and kind in ("IN", "BETWEEN", "LIKE")
        needs_operand = kind == ")" or (kind in _INFIX and kind not in "+-")
        if needs_operand and before not in OPERAND_ENDS and not (no_arguments or negated or before == "*"):
            raise _Outside(token.text)
        prefix_not = kind == "NOT" and before not in OPERAND_ENDS
        if prefix_not and before not in _SEPARATORS and before not in ("(", "NOT", "IS", "CASE"):
            raise _Outside(token.text)
        if before == "IN" and kind != "(":
            raise _Outside(token.text)
        if kind in ("(", "CASE"):
            open_tests.append("")
        elif kind in (")", "END") and len(open_tests) > 1:
            open_tests.pop()
        elif kind in _SEPARATORS:
            open_tests[-1] = "AND" if (kind, open_tests[-1]) == ("AND", "BETWEEN") else ""
        elif kind in _TESTS:
            if open_tests[-1]:
                raise _Outside(token.text)
            open_tests[-1] = kind
        elif open_tests[-1] in ("IS", "IN") and (kind in _INFIX or kind == "::"):
            raise _Outside(token.text)
        elif kind == "FROM":
            open_tests[-1] = kind
        before = kind
    if before not in OPERAND_ENDS:
        raise _Outside(tokens[-1].text)


def _mask(tokens: list[Token]) -> tuple[str, list[Any]]:
    """Text in which `7`, `n7` and `DECIMAL(7)` stand for the literal, name or type `hidden[7]`."""
    words: list[str] = []
    hidden: list[Any] = []
    kinds = [token.kind for token in tokens] + ["", ""]

    def hide(template: str, value: Any) -> None:
        words.append(template.format(len(hidden)))
        hidden.append(value)

    index = 0
    while index < len(tokens):
        token = tokens[index]
        before = kinds[index - 1]
        end = index + 1
        word = token.text.lower()
        if token.kind == "number":
            hide("{}", read_number(token.text))
        elif token.kind == "-" and kinds[end] == "number" and before not in OPERAND_ENDS:
            hide("{}", read_number("-" + tokens[end].text))
            end += 1
        elif token.kind == "string":
            while kinds[end] == "string":
                end += 1
            hide("'{}'", Literal(read_string(tokens[index:end]), types.STRING))
        elif token.kind == "name" and before in ("AS", "::"):
            if kinds[end] == "(":
                with suppress(ValueError):
                    end = kinds.index(")", end) + 1
            hide("DECIMAL({})", _read_type(tokens[index:end]))
        elif token.kind == "name" and kinds[end] == "string" and word != "interval":
            hide("{}", Syntax("typed", (Literal(read_string([tokens[end]]), types.STRING),), word))
            end += 1
        elif token.kind == "name" and word == "cast" and kinds[end] == "(":
            words.append("CAST")
        elif token.kind == "name" and word in ("try_cast", "select") and kinds[end] == "(":
            raise _Outside(token.text)
        elif token.kind == "name":
            hide("n{}", unquote(token.text))
        elif token.kind in _INFIX or token.kind in _OTHERS or token.kind in ("AS", "::"):
            words.append(token.kind)
        else:
            raise _Outside(token.text)
        index = end
    return " ".join(words), hidden


def _read_type(tokens: list[Token]) -> pa.DataType:
    name = tokens[0].text.lower()
    sizes = [token.text for token in tokens[2:-1:2]]
    if name in ("decimal", "dec", "numeric") and len(sizes) <= 2 and all(map(str.isdecimal, sizes)):
        precision = Decimal(sizes[0] if sizes else 10)  # `int` refuses very long text
        scale = Decimal(sizes[1] if len(sizes) > 1 else 0)
        if not 0 < precision <= types.MAX_PRECISION or scale > precision:
            raise InvalidInput(f"There is no DECIMAL({precision},{scale}). Keep scale <= precision <= 38.")
        return pa.decimal128(int(precision), int(scale))
    if name in types.BY_NAME and len(tokens) == 1:
        return types.BY_NAME[name]
    raise _Outside(tokens[0].text)


def _convert(node: Any, hidden: list[Any]) -> Syntax | Literal:
    def call(op: str, *children: Any, option: Any = None) -> Syntax:
        return Syntax(op, tuple(_convert(child, hidden) for child in children), option)

    def negated(syntax: Syntax, test: Any) -> Syntax:
        return Syntax("not", (syntax,)) if test.args.get("negate") else syntax

    key = node.key if node is not None else ""
    if key == "literal":
        return hidden[int(node.name)]
    if key in ("null", "boolean"):
        return _CONSTANTS[node.sql()]
    if key == "paren":
        return _convert(node.this, hidden)
    if key == "column":
        first, *members = (hidden[int(part.name[1:])] for part in node.parts)
        syntax = Syntax("column", (), first)
        for member in members:
            syntax = Syntax("member", (syntax,), member)
        return syntax
    if key == "dot" and node.expression.key == "identifier":
        return call("member", node.this, option=hidden[int(node.expression.name[1:])])
    if key in ("and", "or"):
        return call(key, *node.flatten(unnest=False))
    if key == "dpipe" and {node.this.key, node.expression.key} & {"add", "sub"}:
        raise _Outside("||")
    if key in _BINARY:
        return call(_BINARY[key], node.this, node.expression)
    if key == "nullsafeneq":
        return Syntax("not", (call("<=>", node.this, node.expression),))
    if key in ("not", "neg"):
        return call(key, node.this)
    if key == "is" and node.expression.key == "null":
        return negated(call("isnull()", node.this), node)
    if key == "is" and node.expression.key == "boolean":
        return negated(call("is", node.this, node.expression), node)
    if key == "between":
        return negated(call("between", node.this, node.args["low"], node.args["high"]), node)
    if key == "in" and node.expressions:
        return negated(call("in", node.this, *node.expressions), node)
    if key == "like":
        return negated(call("like", node.this, node.expression, option="\\"), node)
    if key == "escape" and node.this.key == "like" and node.expression.is_string:
        like = node.this
        escape = hidden[int(node.expression.name)].value
        return negated(call("like", like.this, like.expression, option=escape), like)
    if key == "case" and node.args["ifs"]:
        args = [_convert(node.this, hidden)] if node.this else []
        for branch in node.args["ifs"]:
            args.append(_convert(branch.this, hidden))
            args.append(_convert(branch.args["true"], hidden))
        default = node.args.get("default")
        args.append(_convert(default, hidden) if default else _CONSTANTS["NULL"])
        return Syntax("case of" if node.this else "case", tuple(args))
    if key in ("cast", "trycast"):
        return call("cast", node.this, option=hidden[int(node.to.expressions[0].name)])
    if key == "anonymous":
        return call(hidden[int(node.name[1:])].lower() + "()", *node.expressions)
    raise _Outside
