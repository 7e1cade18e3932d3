"""Spark's grammar of the statements that can hold a query or an expression over a table."""

from __future__ import annotations

from functools import partial
from typing import Literal

from spark_de.expr.sqltext.cursor import Unreadable
from spark_de.expr.sqltext.queries import QueryParser
from spark_de.expr.sqltext.tree import Action, Edit, Relation, Scope, Span, Tree

_EXPLAIN_MODES = ("LOGICAL", "FORMATTED", "EXTENDED", "CODEGEN", "COST")
_MERGES = ("MERGE WITH SCHEMA EVOLUTION INTO", "MERGE INTO")
_WHENS: dict[str, Literal["matched", "not matched", "not matched by source"]] = {
    "WHEN NOT MATCHED BY SOURCE": "not matched by source",
    "WHEN NOT MATCHED BY TARGET": "not matched",
    "WHEN NOT MATCHED": "not matched",
    "WHEN MATCHED": "matched",
}
#: Their names are resolved later than the statement is read, if at all.
_DEFERRING = ("BEGIN", "EXECUTE")


class Opaque(Unreadable):
    """The statement's names are looked up where a DataFrame cannot stand in. The message says what it is."""


def parse_statement(text: str, *, double_quoted_names: bool = False) -> Tree:
    """Raises Unreadable for what may name a table in a way that the tree would not show."""
    parser = _StatementParser(text, double_quoted_names=double_quoted_names)
    parser.statement()
    return parser.tree


def parse_expression(text: str) -> Tree:
    """`result` is the scope of the expression itself."""
    parser = QueryParser(text)
    parser.tree.result = Scope()
    parser.expression(parser.tree.result)
    parser.end()
    return parser.tree


class _StatementParser(QueryParser):
    def statement(self) -> None:
        if self.accept("EXPLAIN"):
            self.accept(*_EXPLAIN_MODES)
            with self.nested():
                self.statement()
            self.tree.result = None
        elif self.accept("DESCRIBE", "DESC"):
            if self.accept("QUERY") or (self.word() != "TABLE" and self.sees_query()):
                self._whole_query()
        elif verb := self.accept("CREATE OR REPLACE", "CREATE", "REPLACE", "ALTER", "CACHE LAZY", "CACHE"):
            self._definition(verb.split()[0])
        elif self.accept("DROP VIEW IF EXISTS", "DROP VIEW"):
            self.tree.written.append(tuple(self.dotted()))
        elif self.accept("LOAD DATA"):
            self.until("INTO TABLE")
            self.expect("INTO TABLE")
            self.tree.written.append(tuple(self.dotted()))
        elif self.sees(*_DEFERRING) or self.word(1) == ":":
            raise Opaque("A script or EXECUTE IMMEDIATE")
        elif self.accept("SET VARIABLE", "SET VAR", "DECLARE"):
            self._variables()
        elif self.word() in ("(", "WITH", "INSERT", "UPDATE", "DELETE", "MERGE") or self.sees_query():
            self._query_or_write()
            self.end()

    def _whole_query(self) -> None:
        self.query(None)
        self.end()

    def _definition(self, verb: str) -> None:
        is_temporary = self.accept("GLOBAL TEMPORARY", "GLOBAL TEMP", "TEMPORARY", "TEMP")
        self.accept("EXTERNAL", "MATERIALIZED", "STREAMING")
        if self.word() in ("FUNCTION", "PROCEDURE"):
            self.until("RETURN", "BEGIN")
            if not self.done:
                raise Opaque("A function that is written in SQL")
        noun = self.accept("TABLE", "VIEW")
        if noun is None:
            return
        self.accept("IF NOT EXISTS")
        name = tuple(self.dotted())
        if noun == "VIEW" or verb == "CACHE":
            self.tree.view = name
        if not is_temporary and verb != "CACHE":
            self.tree.written.append(name)
        if self.word() == "LIKE":
            raise Opaque("LIKE for one of Spark's tables")
        if verb == "ALTER" and noun == "TABLE":
            return
        if self.word() == "(":  # its columns
            self.skip_parentheses()
        while not self.done:
            if self.sees("WITH (", "WITH SERDEPROPERTIES", "WITH SCHEMA", "WITH METRICS"):
                self.at += 1
            elif self.sees_query():
                self._whole_query()
            else:
                self.at += self.after_parentheses() if self.word() == "(" else 1

    def _variables(self) -> None:
        while not self.done:
            if self.word() == "CURSOR":
                raise Opaque("A cursor")
            if self.accept("=", "DEFAULT"):
                self.expression(Scope())
            else:
                self.at += 1

    def _query_or_write(self) -> None:
        with self.with_clause(None):
            prelude = self.since(0) if self.at else None
            if self.word() == "INSERT":
                self.insert_head()
                self.query(None)
            elif self.word() in ("UPDATE", "DELETE", "MERGE"):
                self.tree.edit = self._merge() if self.word() == "MERGE" else self._update_or_delete()
                self.tree.edit.prelude = prelude
            else:
                result = self.query(None)
                self.tree.result = None if self.tree.written else result

    def _target(self) -> Relation:
        scope = Scope()
        first = self.at
        target = Relation("table", scope, parts=tuple(self.dotted()))
        target.span = self.since(first)
        if len(target.parts) == 1 and target.parts[0].lower() in self._ctes:
            raise Opaque("An edit of a name that its WITH defines")
        self.alias(target)
        if target.renamed:
            raise self.error("no list of columns after the alias")
        scope.relations.append(target)
        self.tree.written.append(target.parts)
        return target

    def _update_or_delete(self) -> Edit:
        is_update = self.expect("UPDATE", "DELETE FROM") == "UPDATE"
        target = self._target()
        action = Action("not matched by source", "delete", None)
        if is_update:
            self.expect("SET")
            action = self._assignments(action, target.scope, target.scope)
        condition = self.expression(target.scope) if self.accept("WHERE") else None
        return Edit(target, [action._replace(condition=condition)])

    def _assignments(self, action: Action, target: Scope, scope: Scope) -> Action:
        def assignment() -> tuple[Span, Span]:
            column = self.column(target)
            self.expect("=")
            return column, self.expression(scope)

        columns, values = zip(*self.several(assignment), strict=True)
        return action._replace(kind="update", columns=list(columns), values=list(values))

    def _merge(self) -> Edit:
        self.expect(*_MERGES)
        target = self._target()
        self.expect("USING")
        first = self.at
        source = self.relation(Scope())
        edit = Edit(target, source=source, source_span=self.since(first))
        both = Scope(None, [target, source])
        scopes = {
            "matched": both,
            "not matched": Scope(None, [source]),
            "not matched by source": target.scope,
        }
        self.expect("ON")
        edit.on = self.expression(both)
        while not self.done or not edit.actions:
            when = _WHENS[self.expect(*_WHENS)]
            condition = self.expression(scopes[when]) if self.accept("AND") else None
            self.expect("THEN")
            edit.actions.append(self._action(Action(when, "delete", condition), target.scope, scopes[when]))
        return edit

    def _action(self, action: Action, target: Scope, scope: Scope) -> Action:
        if action.when != "not matched":
            if self.expect("DELETE", "UPDATE SET") == "DELETE":
                return action
            if action.when == "matched" and self.accept("*"):
                return action._replace(kind="update")
            return self._assignments(action, target, scope)
        self.expect("INSERT")
        if self.accept("*"):
            return action._replace(kind="insert")
        columns = self.listed(partial(self.column, target)) if self.word() == "(" else None
        self.expect("VALUES")
        return action._replace(
            kind="insert", columns=columns, values=self.listed(partial(self.expression, scope))
        )
