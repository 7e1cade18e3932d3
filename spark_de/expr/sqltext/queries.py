"""Spark's grammar of queries: WITH, SELECT, joins, set operations and pipes, with the scopes that they make."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from spark_de.expr.sqltext.expressions import ENDS, SET_OPERATORS, ExpressionParser
from spark_de.expr.sqltext.lexer import unquote
from spark_de.expr.sqltext.tree import AsOf, Relation, Scope, Star

_JOIN_WORDS = ("NATURAL", "INNER", "CROSS", "LEFT", "RIGHT", "FULL", "OUTER", "SEMI", "ANTI")
#: Spark takes none of these for a table's alias.
_NO_ALIAS = frozenset({*_JOIN_WORDS, *SET_OPERATORS, "JOIN", "LATERAL", "ON", "USING"} - {"OUTER"})
_BEFORE_BY = ("GROUP", "ORDER", "SORT", "CLUSTER", "DISTRIBUTE")
_AFTER_AN_ALIAS = _NO_ALIAS | {*_BEFORE_BY, "FROM", "WHERE", "HAVING", "LIMIT", "OFFSET", "WINDOW", "SET"}
_VERSIONS = ("FOR VERSION AS OF", "FOR SYSTEM_VERSION AS OF", "VERSION AS OF", "SYSTEM_VERSION AS OF")
_TIMES = ("FOR TIMESTAMP AS OF", "FOR SYSTEM_TIME AS OF", "TIMESTAMP AS OF", "SYSTEM_TIME AS OF")
_PIVOTS = ("PIVOT (", "UNPIVOT (", "UNPIVOT INCLUDE NULLS (", "UNPIVOT EXCLUDE NULLS (")


class QueryParser(ExpressionParser):
    def __init__(self, text: str, *, double_quoted_names: bool = False) -> None:
        super().__init__(text, double_quoted_names=double_quoted_names)
        #: The bodies of the CTEs in sight, and their lists of columns, by their names in lower case.
        self._ctes: dict[str, tuple[Scope, list[str] | None]] = {}

    def query(self, outer: Scope | None) -> Scope:
        with self.nested(), self.with_clause(outer):
            scope = self._term(outer)
            self._organisation(scope)
            while self.accept("|>"):
                scope = self._pipe(scope)
        return scope

    @contextmanager
    def with_clause(self, outer: Scope | None) -> Iterator[None]:
        """A CTE is seen by those after it, and by itself only under RECURSIVE."""
        before = self._ctes
        if self.accept("WITH"):
            self._ctes = dict(before)
            is_recursive = self.word(1) not in ("AS", "(") and bool(self.accept("RECURSIVE"))
            self.several(partial(self._cte, outer, is_recursive=is_recursive))
        yield
        self._ctes = before

    def _cte(self, outer: Scope | None, *, is_recursive: bool) -> None:
        name = self.name().lower()
        columns = self.listed(self.name) if self.word() == "(" and not self.sees_query(1) else None
        if self.accept("MAX RECURSION LEVEL"):
            self.at += 1
        self.accept("AS")
        if is_recursive:
            self._ctes[name] = (Scope(), columns)
        self.expect("(")
        self._ctes[name] = (self.query(outer), columns)
        self.expect(")")

    def _term(self, outer: Scope | None) -> Scope:
        scope = self._primary(outer)
        while self._set_operator():
            self._primary(outer)
            scope = _result_of(scope)
        return scope

    def _set_operator(self) -> bool:
        if not self.accept(*SET_OPERATORS):
            return False
        self.accept("ALL", "DISTINCT")
        return True

    def _primary(self, outer: Scope | None) -> Scope:
        scope = Scope(outer)
        if self.accept("("):
            scope = self.query(outer)
            self.expect(")")
        elif self.word() == "SELECT":
            self._select(scope)
        elif self.accept("TABLE"):
            scope.relations.append(self.named_relation(scope))
            _use_whole(scope.relations, "TABLE")
        elif self.word() == "VALUES":
            self.relation(scope)
        elif self.accept("FROM"):
            self._from(scope)
            self._after_from(scope)
        else:
            raise self.error("a query")
        return scope

    def _after_from(self, scope: Scope) -> None:
        """Hive's order. Several selects, or inserts, may share the one FROM."""
        count = 0
        while self.word() in ("SELECT", "INSERT"):
            if self.word() == "INSERT":
                self.insert_head()
            self._select(scope)
            self._organisation(scope)
            count += 1
        if count != 1:
            _use_whole(scope.relations, "a FROM without its own SELECT")

    def insert_head(self) -> None:
        """All of an INSERT but its query."""
        self.expect("INSERT")
        self.accept("WITH SCHEMA EVOLUTION")
        if self.accept("OVERWRITE LOCAL DIRECTORY", "OVERWRITE DIRECTORY"):
            self.skip_to_query()
            return
        self.expect("INTO", "OVERWRITE")
        if self.word(1) != "(" and not self.sees_query(1):  # else that is its name
            self.accept("TABLE")
        self.tree.written.append(tuple(self.dotted()))
        while self.sees("WITH (") or not self.sees_query():
            if self.accept("REPLACE WHERE"):
                self.expression(Scope())
            elif self.accept("WITH", "PARTITION") or self.word() == "(":
                self.skip_parentheses()
            else:
                self.expect("IF NOT EXISTS", "BY NAME")

    def skip_to_query(self) -> None:
        while not self.done and not self.sees_query():
            self.at += self.after_parentheses() if self.word() == "(" else 1

    def _select(self, scope: Scope) -> None:
        self.expect("SELECT")
        self.quantifier()
        scope.outputs = self._select_list(scope)
        if self.accept("FROM"):
            self._from(scope)
        self._lateral_views(scope)
        if self.accept("WHERE"):
            scope.where = self.expression(scope)
        self._grouping(scope)
        if self.accept("HAVING"):
            self.expression(scope)
        self._windows(scope)
        if self.accept("QUALIFY"):
            self.expression(scope)

    def _select_list(self, scope: Scope) -> list[str | Star]:
        return [output for item in self.several(partial(self._select_item, scope)) for output in item]

    def _select_item(self, scope: Scope) -> list[str | Star]:
        """The names that it gives, as far as a later expression could spell them without back-ticks."""
        tree = self.tree
        stars = len(tree.stars)
        first = self.at
        span = self.expression(scope)
        last = self.tokens[self.at - 1]
        if self.accept("AS") or self._sees_alias():
            return [*self.listed(self.name)] if self.word() == "(" else [self.name()]
        for star in tree.stars[stars : stars + 1]:
            if self._words[first + 2 * len(star.parts)] == "*":
                return [star]
        is_member = self._words[self.at - 2] == "." or last.start == span.start
        return [last.name] if last.name and is_member else []

    def _sees_alias(self) -> bool:
        """Whether a name comes next that begins no clause."""
        word, then = self.word(), self.word(1)
        if not self.at_name or word in _NO_ALIAS:
            return False
        if word in ("FROM", "WHERE", "HAVING", "SELECT", "INSERT", "SET", "WHEN"):
            # Spark would take `DELETE FROM t WHERE` for an alias, and delete every row.
            return then in ENDS and word not in ("WHERE", "SET")
        if then in ENDS:
            return True
        if word in _BEFORE_BY:
            return then != "BY"
        if word in ("LIMIT", "OFFSET", "QUALIFY"):
            return then in _AFTER_AN_ALIAS
        if word == "WINDOW":
            return self.word(2) != "AS"
        return not self.sees(*_PIVOTS, "TABLESAMPLE (")

    def _grouping(self, scope: Scope) -> None:
        if not self.accept("GROUP BY", "GROUP AND ORDER BY"):
            return
        while True:
            self.accept("GROUPING SETS")
            self.expression(scope)
            if not self.accept(",") and not self.sees("GROUPING SETS"):
                break
        self.accept("WITH ROLLUP", "WITH CUBE")

    def _windows(self, scope: Scope) -> None:
        def definition() -> None:
            self.name()
            self.expect("AS")
            self.window(scope)

        if self.accept("WINDOW"):
            self.several(definition)

    def _organisation(self, scope: Scope) -> None:
        while self.accept("ORDER BY", "CLUSTER BY", "DISTRIBUTE BY", "SORT BY"):
            self.sort_items(scope)
        self._windows(scope)
        if self.accept("LIMIT"):
            self.expression(scope)
        if self.accept("OFFSET"):
            self.expression(scope)

    # FROM

    def _from(self, scope: Scope) -> None:
        while True:
            self.relation(scope)
            self._joins(scope, 0)
            if not self.accept(","):
                break
        self._lateral_views(scope)
        self._joins(scope, 0)

    def _joins(self, scope: Scope, first: int) -> None:
        """Their left side is the scope's relations from `first` on. As in Spark, a comma binds as JOIN does."""
        while True:
            if self.sees(*_PIVOTS):
                self._pivot(scope, first)
            elif self.word() == "JOIN" or self.word() in _JOIN_WORDS:
                self._join(scope, first)
            else:
                return

    def _join(self, scope: Scope, first: int) -> None:
        kinds = set()
        while kind := self.accept(*_JOIN_WORDS):
            kinds.add(kind)
        self.expect("JOIN")
        middle = len(scope.relations)
        self.relation(scope)
        left, right = scope.relations[first:middle], scope.relations[middle:]
        sides = Scope(scope.outer, left + right, merged=set(scope.merged))
        if self.accept("ON"):
            self.expression(sides)
        elif self.accept("USING"):
            columns = self.listed(partial(self.column, sides))
            scope.merged |= {unquote(each.of(self.text)).lower() for each in columns}
        if "NATURAL" in kinds:
            _use_whole(left + right, "NATURAL")
        if kinds & {"RIGHT", "FULL"}:
            _take_no_filter(left)
        if kinds & {"LEFT", "FULL", "SEMI", "ANTI"}:
            _take_no_filter(right)
        if kinds & {"SEMI", "ANTI"}:
            del scope.relations[middle:]

    def _pivot(self, scope: Scope, first: int) -> None:
        word = self.word()
        self.expect(*_PIVOTS)
        inside = scope.so_far()
        if word == "PIVOT":
            self.several(partial(self._pivot_item, inside))
        elif self.word() == "(":
            self.skip_parentheses()
        else:
            self.name()
        self.expect("FOR")
        if self.word() == "(":
            self.skip_parentheses()
        else:
            self.name()
        self.expect("IN")
        self.listed(partial(self._pivot_item, inside))
        self.expect(")")
        _use_whole(scope.relations[first:], word)
        scope.relations[first:] = [result := Relation("other", scope)]
        self.alias(result)

    def _pivot_item(self, scope: Scope) -> None:
        self.expression(scope)
        if self.accept("AS") or (self.at_name and self.word() != "FOR"):
            self.name()

    def _lateral_views(self, scope: Scope) -> None:
        while self.accept("LATERAL VIEW OUTER", "LATERAL VIEW"):
            self.dotted()
            self.arguments(scope.so_far())
            view = Relation("other", scope, alias=self.name())
            if self.accept("AS") or self._sees_alias():
                view.renamed = self.several(self.name)
            scope.relations.append(view)

    def relation(self, scope: Scope) -> Relation:
        """One item, without its joins. It is added to the scope."""
        outer = scope.so_far() if self.accept("LATERAL") else scope.outer
        first = self.at
        if self.word() == "(" and not self.sees_query(1):
            return self._parenthesised_join(scope)
        if self.accept("("):
            relation = Relation("query", scope, body=self.query(outer))
            self.expect(")")
        elif self.word() == "VALUES" and self.word(1) not in ENDS | _AFTER_AN_ALIAS | {".", "AS"}:
            self.at += 1
            self.expressions(Scope(outer))
            relation = Relation("other", scope)
        else:
            relation = self.named_relation(scope, may_be_call=True)
        relation.span = self.since(first)
        if self._sample():
            relation.takes_filter = False
        self.alias(relation)
        scope.relations.append(relation)
        return relation

    def _parenthesised_join(self, scope: Scope) -> Relation:
        first = len(scope.relations)
        with self.nested():
            self.expect("(")
            self.relation(scope)
            self._joins(scope, first)
            self.expect(")")
        inside = scope.relations[first:]
        if self._sample():
            _take_no_filter(inside)
        whole = Relation("other", scope)
        self.alias(whole)
        if whole.alias:
            _use_whole(inside, "an alias of a join")
            scope.relations[first:] = [whole]
        return whole

    def named_relation(self, scope: Scope, *, may_be_call: bool = False) -> Relation:
        first = self.at
        relation = Relation("table", scope, parts=tuple(self.dotted()))
        if may_be_call and self.word() == "(":
            relation.kind = "function"
            relation.arguments = self.arguments(scope.so_far())
        elif len(relation.parts) == 1 and relation.parts[0].lower() in self._ctes:
            relation.kind = "query"
            relation.body, relation.renamed = self._ctes[relation.parts[0].lower()]
        relation.as_of = self.as_of()
        if self.sees("WITH ("):
            self.at += 1
            self.skip_parentheses()
            relation.has_options = True
        relation.span = self.since(first)
        self.tree.relations.append(relation)
        return relation

    def as_of(self) -> AsOf | None:
        if self.accept(*_TIMES):
            return AsOf(True, self.expression(Scope()))
        if not self.accept(*_VERSIONS):
            return None
        if self.done:
            raise self.error("a snapshot id or a tag in quotes")
        self.at += 1
        return AsOf(False, self.since(self.at - 1))

    def _sample(self) -> bool:
        if not self.sees("TABLESAMPLE (", "TABLESAMPLE SYSTEM (", "TABLESAMPLE BERNOULLI ("):
            return False
        self.at += 1 if self.word(1) == "(" else 2
        self.skip_parentheses()
        if self.sees("REPEATABLE ("):
            self.at += 1
            self.skip_parentheses()
        return True

    def alias(self, relation: Relation) -> None:
        relation.alias_at = self.tokens[self.at - 1].stop
        if self.accept("AS") or self._sees_alias():
            relation.alias = self.name()
            if self.word() == "(" and not self.sees_query(1):
                relation.renamed = self.listed(self.name)
                _use_whole([relation], "a list of column aliases")

    def table_argument(self, scope: Scope) -> None:
        self.expect("TABLE")
        inside = Scope(scope.outer)
        is_enclosed = self.accept("(")
        if is_enclosed and self.sees_query():
            self.query(scope.outer)
        else:
            _use_whole([self.named_relation(inside)], "TABLE")
        if is_enclosed:
            self.expect(")")
        self.accept("WITH SINGLE PARTITION")
        while self.accept("PARTITION BY", "DISTRIBUTE BY", "ORDER BY", "SORT BY"):
            if self.accept("("):
                self.sort_items(inside)
                self.expect(")")
            else:
                self.expression(inside)
                self.accept("ASC", "DESC")
                self.accept("NULLS FIRST", "NULLS LAST")

    # Pipes

    def _pipe(self, before: Scope) -> Scope:
        """One operator. Only WHERE and JOIN are known to leave the relations before them in sight."""
        scope = before.so_far() if before.outputs is None else _result_of(before)
        if self.accept("WHERE"):
            self.expression(scope)
        elif self.word() == "JOIN" or self.word() in _JOIN_WORDS:
            self._join(scope, 0)
        elif self.sees(*_PIVOTS):
            self._pivot(scope, 0)
        else:
            alias = self.name() if self.accept("AS") else None
            if alias is None:
                self._reshaping_pipe(scope)
            _use_whole(scope.relations, "a pipe")
            scope = Scope(scope.outer)
            scope.relations.append(Relation("other", scope, alias=alias))
        _use_whole(scope.relations, "a pipe")
        return scope

    def _reshaping_pipe(self, scope: Scope) -> None:
        first = self.at
        if self.accept("SELECT", "EXTEND", "SET", "DROP", "AGGREGATE"):
            self.quantifier()
            if not self.sees("GROUP BY"):
                self._select_list(scope)
            if self.accept("GROUP BY"):
                self._select_list(scope)
            self._windows(scope)
        elif self._set_operator():
            self._primary(scope.outer)
        elif not self._sample():
            self._organisation(scope)
        if self.at == first:
            raise self.error("a pipe operator")


def _result_of(query: Scope) -> Scope:
    """A scope that sees only the columns that the query gives."""
    scope = Scope(query.outer)
    scope.relations.append(Relation("query", scope, body=query))
    scope.outputs = [Star((), (), scope)]
    return scope


def _take_no_filter(relations: Iterable[Relation]) -> None:
    for relation in relations:
        relation.takes_filter = False


def _use_whole(relations: Iterable[Relation], construct: str) -> None:
    for relation in relations:
        relation.used_whole_by = relation.used_whole_by or construct
        relation.takes_filter = False
