"""Spark's grammar of expressions, as far as it takes to find their names, their subqueries and their ends.

Spark reserves hardly any word, so a word is a name wherever an operand may stand. Precedence changes neither names
nor ends, and is left to Spark. No rule backtracks.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial

from spark_de.errors import Unsupported
from spark_de.expr.sqltext.cursor import TokenCursor
from spark_de.expr.sqltext.lexer import MAX_DEPTH
from spark_de.expr.sqltext.tree import Name, Scope, Span, Star, Tree

ENDS = frozenset({")", "]", ",", ";", "|>"})
_SIGNS = frozenset({"+", "-", "~", "!"})
_SYMBOLS = frozenset(
    {"=", "==", "!=", "<>", "<", "<=", ">", ">=", "<=>", "<<", ">>", "/", "%", "&", "|", "^", "||"}
)
_PATTERNS = frozenset({"LIKE", "ILIKE", "RLIKE", "REGEXP"})
_NEGATABLE = _PATTERNS | {"IN", "BETWEEN"}
_INFIX = _SYMBOLS | _NEGATABLE | {"+", "-", "*", "AND", "OR", "DIV", "ESCAPE"}
#: No operand starts with these, so the word before one is a name.
_AFTER_A_NAME = ENDS | _SYMBOLS | {".", "[", "::", "AND", "OR", "IS", "IN", "BETWEEN", "AS", "THEN"}
_QUERY_WORDS = ("SELECT", "WITH", "VALUES", "FROM", "TABLE")
SET_OPERATORS = ("UNION", "INTERSECT", "EXCEPT", "MINUS")
_AFTER_A_QUERY = {*SET_OPERATORS, ")", ";", "|>", "ORDER", "SORT", "CLUSTER", "DISTRIBUTE", "LIMIT", "OFFSET"}
_CONSTANTS = ("NULL", "TRUE", "FALSE")
_UNITS = frozenset(
    unit + plural
    for unit in (
        "YEAR",
        "MONTH",
        "WEEK",
        "DAY",
        "HOUR",
        "MINUTE",
        "SECOND",
        "MILLISECOND",
        "MICROSECOND",
        "NANOSECOND",
    )
    for plural in ("", "S")
)
#: With three arguments, the first is a unit.
_TAKING_A_UNIT = ("TIMESTAMPADD", "DATEADD", "DATE_ADD", "TIMESTAMPDIFF", "DATEDIFF", "DATE_DIFF", "TIMEDIFF")
_TOO_DEEP = f"SQL that is nested more than {MAX_DEPTH} levels deep is not supported. Flatten it."
_NULL_RULES = ("IGNORE NULLS", "RESPECT NULLS")


class ExpressionParser(TokenCursor):
    def __init__(self, text: str, *, double_quoted_names: bool = False) -> None:
        super().__init__(text, double_quoted_names=double_quoted_names)
        self.tree = Tree(text)
        self._depth = 0
        self._lambda_variables: list[str] = []

    def query(self, outer: Scope | None) -> Scope:
        raise NotImplementedError

    def table_argument(self, scope: Scope) -> None:
        raise NotImplementedError

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        try:
            if self._depth > MAX_DEPTH:
                raise Unsupported(_TOO_DEEP)
            yield
        except RecursionError:  # the caller had used up much of the stack
            raise Unsupported(_TOO_DEEP) from None
        finally:
            self._depth -= 1

    def since(self, first: int) -> Span:
        """From that token to the last one passed."""
        return Span(self.tokens[first].start, self.tokens[self.at - 1].stop)

    @cached_property
    def _closers(self) -> dict[int, int]:
        closers = {}
        opened = []
        for at, word in enumerate(self._words):
            if word == "(":
                opened.append(at)
            elif word == ")" and opened:
                closers[opened.pop()] = at
        return closers

    def after_parentheses(self, ahead: int = 0) -> int:
        """How far ahead the token lies that follows the parentheses which open there."""
        return self._closers.get(self.at + ahead, len(self.tokens)) + 1 - self.at

    def skip_parentheses(self) -> None:
        """For what holds no query and no column."""
        if self.word() != "(" or self.at not in self._closers:
            raise self.error("a list in parentheses")
        self.at += self.after_parentheses()

    def sees_query(self, ahead: int = 0) -> bool:
        """Tells `(SELECT 1) UNION ...` from `(SELECT 1) + 1`, and `VALUES 1` from `values > 1`."""
        while self.word(ahead) == "(":
            if self.word(self.after_parentheses(ahead)) not in _AFTER_A_QUERY:
                return False
            ahead += 1
        word, then = self.word(ahead), self.word(ahead + 1)
        return word in _QUERY_WORDS and then not in _AFTER_A_NAME and (then != "*" or word == "SELECT")

    def expression(self, scope: Scope) -> Span:
        first = self.at
        with self.nested():
            self._operand(scope)
            while self._operator(scope):
                pass
        return self.since(first)

    def expressions(self, scope: Scope) -> list[Span]:
        return self.several(partial(self.expression, scope))

    def sort_items(self, scope: Scope) -> None:
        while True:
            self.expression(scope)
            self.accept("ASC", "DESC")
            self.accept("NULLS FIRST", "NULLS LAST")
            if not self.accept(","):
                return

    def _operator(self, scope: Scope) -> bool:
        """Passes one operator with what it takes, if one comes next."""
        word = self.word()
        if word in ENDS:
            return False
        if word in ("NOT", "!") and self.word(1) in _NEGATABLE:
            self.at += 1
            word = self.word()
        if word in _INFIX and self.word(1) not in ENDS:
            self.at += 1
            if word == ">>":
                self.accept(">")
            if word in _PATTERNS and self.word(1) == "(":
                self.accept("ANY", "SOME", "ALL")
            if word == "IN" and self.sees("( )"):
                raise self.error("a list of values")
            self._operand(scope)
        elif self.accept("IS NOT", "IS !", "IS"):
            if self.expect(*_CONSTANTS, "UNKNOWN", "DISTINCT FROM") == "DISTINCT FROM":
                self._operand(scope)
        elif self.accept("["):
            self.expression(scope)
            self.expect("]")
        elif self.accept(".", "COLLATE"):
            self.name()
        elif self.accept("::"):
            self.data_type()
        elif self.accept(":"):
            self._variant_path()
        elif self.accept("AT TIME ZONE"):
            self._operand(scope)
        else:
            return False
        return True

    def _variant_path(self) -> None:
        """Its first step. The others read like members and subscripts."""
        if self.word() != "[":
            self.name()

    def _operand(self, scope: Scope) -> None:
        while self.word() in _SIGNS or (self.word() == "NOT" and self.word(1) not in _AFTER_A_NAME):
            self.at += 1
        word = self.word()
        if word == "(":
            self._parenthesised(scope)
        elif word == "*":
            self._star(scope, self.at, [])
        elif self.at_string:
            self._strings()
        elif self.at_name:
            self._from_name(scope)
        elif word == "?" or word.lstrip(".")[:1].isdigit():
            self.at += 1
        elif self.accept(":"):
            self.name()
        else:
            raise self.error("an expression")

    def _strings(self) -> None:
        while self.at_string:
            self.at += 1

    def _parenthesised(self, scope: Scope) -> None:
        if self.word(self.after_parentheses()) == "->":
            self._lambda(scope, self.listed(self.name))
            return
        self.expect("(")
        if self.sees_query():
            self._subquery(scope)
        elif self.word() != ")":
            while True:
                self.expression(scope)
                if self.accept("AS") or self.at_name:
                    self.name()
                if not self.accept(","):
                    break
        self.expect(")")

    def _subquery(self, scope: Scope) -> None:
        first = self.at
        self.query(scope)
        self.tree.subqueries.append((self.since(first), scope))

    def _lambda(self, scope: Scope, variables: list[str]) -> None:
        self.expect("->")
        self._lambda_variables += [each.lower() for each in variables]
        self.expression(scope)
        del self._lambda_variables[len(self._lambda_variables) - len(variables) :]

    def _from_name(self, scope: Scope) -> None:
        word, then = self.word(), self.word(1)
        if word in _CONSTANTS and then != ".":
            self.at += 1
        elif then == "->":
            self._lambda(scope, [self.name()])
        elif word == "CASE" and then not in _AFTER_A_NAME and then != "FROM":
            self._case(scope)
        elif word == "INTERVAL" and self._sees_amount(1):
            self._interval()
        elif (
            word and self.at + 1 < len(self.tokens) and self.tokens[self.at + 1].is_string
        ):  # DATE '2026-01-01'
            self.at += 1
            self._strings()
        else:
            self._reference(scope)

    def _reference(self, scope: Scope) -> None:
        first = self.at
        parts = [self.name()]
        while self.accept("."):
            if self.word() == "*":
                self._star(scope, first, parts)
                return
            parts.append(self.name())
        name = Name(tuple(parts), self._part_spans(first, len(parts)), scope)
        if self.word() == "(":
            self.tree.calls.append(name)
            self._call(scope, self._words[first] if len(parts) == 1 else "")
        elif parts[0].lower() not in self._lambda_variables:
            self.tree.columns.append(name)

    def column(self, scope: Scope) -> Span:
        """The name of a column that is assigned."""
        first = self.at
        parts = self.dotted()
        self.tree.columns.append(Name(tuple(parts), self._part_spans(first, len(parts)), scope))
        return self.since(first)

    def _part_spans(self, first: int, count: int) -> tuple[Span, ...]:
        return tuple(Span(token.start, token.stop) for token in self.tokens[first : first + 2 * count : 2])

    def _star(self, scope: Scope, first: int, parts: list[str]) -> None:
        self.expect("*")
        has_except = self.sees("EXCEPT (") and not self.sees_query(2)
        except_at = self.tokens[self.at + 1 if has_except else self.at - 1].stop
        self.tree.stars.append(
            Star(tuple(parts), self._part_spans(first, len(parts)), scope, except_at, has_except)
        )
        if has_except:
            self.at += 1
            self.listed(partial(self.column, scope))

    def _case(self, scope: Scope) -> None:
        self.expect("CASE")
        if self.word() != "WHEN":
            self.expression(scope)
        while self.accept("WHEN"):
            self.expression(scope)
            self.expect("THEN")
            self.expression(scope)
        if self.accept("ELSE"):
            self.expression(scope)
        self.expect("END")

    def _sees_amount(self, ahead: int) -> bool:
        """As in `INTERVAL -1 DAY`, and unlike `interval - 1`."""
        ahead += self.word(ahead) in ("+", "-")
        return (
            self.word(ahead + 1) in _UNITS
            and self.tokens[self.at + ahead].name is None
            and (self.word(ahead) not in ENDS)
        )

    def _interval(self) -> None:
        self.expect("INTERVAL")
        while self._sees_amount(0):
            self.accept("+", "-")
            self.at += 2
        if self.word() == "TO" and self.word(1) in _UNITS:
            self.at += 2

    def data_type(self) -> None:
        word = self.word()
        self.name()
        if word == "INTERVAL":
            while self.word() in _UNITS or self.word() == "TO":
                self.at += 1
        elif self.word() == "(":
            self.skip_parentheses()
        elif word in ("ARRAY", "MAP", "STRUCT") and not self.accept("<>"):
            self._type_arguments()
        self.accept("WITH LOCAL TIME ZONE", "WITHOUT TIME ZONE")
        if self.accept("COLLATE"):
            self.dotted()

    def _type_arguments(self) -> None:
        self.expect("<")
        depth = 1
        while depth > 0:
            if self.done:
                raise self.error(">")
            depth += self.word().count("<") - self.word().count(">")
            self.at += 1

    def _call(self, scope: Scope, function: str) -> None:
        if function == "COUNT" and self.sees("( * )"):  # which reads no column
            self.at += 3
        else:
            self.arguments(scope, function)
        if self.accept("WITHIN GROUP ( ORDER BY"):
            self.sort_items(scope)
            self.expect(")")
        if self.accept("FILTER ( WHERE"):
            self.expression(scope)
            self.expect(")")
        self.accept(*_NULL_RULES)
        if self.word() == "OVER" and self.word(1) not in ENDS and self.word(1) != "FROM":
            self.at += 1
            self.window(scope)

    def arguments(self, scope: Scope, function: str = "") -> list[Span]:
        self.expect("(")
        columns = len(self.tree.columns)
        spans = []
        if function == "EXISTS" and self.sees_query():
            self._subquery(scope)
        elif function == "EXTRACT" and self.word(1) == "FROM":
            self.at += 2
        elif function == "TRIM" and self.word(1) not in _AFTER_A_NAME:
            self.accept("BOTH", "LEADING", "TRAILING")
            self.accept("FROM")
        else:
            self.quantifier()
        while self.word() != ")":
            spans.append(self._argument(scope, function))
            if not self.accept(",", "FROM", "FOR", "PLACING"):
                break
        self.expect(")")
        if function in _TAKING_A_UNIT and len(spans) == 3:
            self.tree.columns[columns:] = [
                each for each in self.tree.columns[columns:] if each.spans[0] != spans[0]
            ]
        return spans

    def quantifier(self) -> None:
        if self.word(1) not in _AFTER_A_NAME and self.word(1) != "FROM":
            self.accept("DISTINCT", "ALL")

    def _argument(self, scope: Scope, function: str) -> Span:
        first = self.at
        if self.word(1) == "=>":
            self.at += 2
        if self.word() == "TABLE" and self.word(1) not in _AFTER_A_NAME:
            self.table_argument(scope)
            return self.since(first)
        self.expression(scope)
        if self.accept("AS"):
            if function == "STRUCT":
                self.name()
            else:
                self.data_type()
        elif function == "STRUCT" and self.at_name:
            self.name()
        self.accept(*_NULL_RULES)
        return self.since(first)

    def window(self, scope: Scope) -> None:
        if not self.accept("("):
            self.name()
            return
        if self.word(1) == ")":
            self.name()
        if self.accept("PARTITION BY", "DISTRIBUTE BY", "CLUSTER BY"):
            self.expressions(scope)
        if self.accept("ORDER BY", "SORT BY"):
            self.sort_items(scope)
        if self.accept("ROWS BETWEEN", "RANGE BETWEEN", "ROWS", "RANGE"):
            self.several(partial(self._frame_bound, scope), "AND")
        self.expect(")")

    def _frame_bound(self, scope: Scope) -> None:
        if not self.accept("CURRENT ROW"):
            if not self.accept("UNBOUNDED"):
                self.expression(scope)
            self.expect("PRECEDING", "FOLLOWING")
