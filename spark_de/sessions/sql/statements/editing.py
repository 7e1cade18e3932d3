"""UPDATE, DELETE and MERGE."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from spark_de.commit.change import WriteResult
from spark_de.errors import InvalidInput
from spark_de.expr.sqltext.names import spliced
from spark_de.expr.sqltext.tree import Action, Edit, Relation, Span, Tree
from spark_de.format.defaults import default_sql
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import SYSTEM_FIELDS, quote
from spark_de.ops.edit.clauses import Clause, Merge
from spark_de.sessions.sql import queries
from spark_de.sessions.sql.binding import Binding, Change
from spark_de.sessions.sql.parsing import parsed
from spark_de.sessions.sql.statements.dml import check_once
from spark_de.sessions.sql.statements.target import Target
from spark_de.sessions.sql.tokens import Cursor
from spark_de.table import edits


def edit(target: Target, cursor: Cursor) -> WriteResult:
    tables = target.tables
    schema = target.context.state().schema
    tree = parsed(tables, cursor.text)
    if tree is None or tree.edit is None:
        raise cursor.error("the rest of the statement")
    found = tree.edit
    queries.refresh_views(tables, tree.text, tree)
    sides: dict[Relation, Sequence[str]] = {found.target: [field.name for field in schema.fields]}
    source = None
    if found.source and found.source_span:
        query = f"{target.prelude}SELECT * FROM {found.source_span.of(tree.text)}"
        source = queries.run_query(tables, query, _system_columns(tree, found.source))
        sides[found.source] = source.columns
    subqueries = list(_subqueries(tree, found))
    if found.prelude and source is None and not subqueries:
        queries.run_query(tables, f"{target.prelude}SELECT 1")  # as in Spark, an unused CTE must be right too
    places = [*subqueries, found.prelude] if subqueries and found.prelude else subqueries
    inner = [each for each in tree.relations if any(place.holds(each.span) for place in places)]
    binding = Binding(tables, tree, queries.readables(tables, tree, inner), sides=sides)
    with queries.with_views(tables, binding) as changes:
        if found.prelude:
            changes += _seeing(spliced(tree.text, changes, found.prelude), subqueries)
        text = partial(spliced, tree.text, changes)
        alias = str(binding.alias(found.target))
        merge = Merge(None, target_alias=alias, operation=target.verb.split()[0])
        if found.source:
            merge = merge._replace(
                on=text(found.on),
                evolve="EVOLUTION" in target.verb or tables.merges_schema(target.table),
                source_alias=binding.alias(found.source) or "__source",
            )
        for action in found.actions:
            merge = merge.then(_clause(action, text, alias, schema))
        return edits.run(target.context, merge, source)


def _system_columns(tree: Tree, source: Relation) -> list[str]:
    """Those that the statement takes from its source, whose `*` then includes them."""
    taken = {name.parts[-1].lower() for name in tree.columns if any(map(source.is_called, name.parts[-2:-1]))}
    return [field.name for field in SYSTEM_FIELDS if field.name.lower() in taken]


def _subqueries(tree: Tree, found: Edit) -> Iterator[Span]:
    """The outermost ones in the conditions and the values."""
    sides = {found.target, found.source}
    for span, scope in tree.subqueries:
        is_in_source = found.source_span and found.source_span.holds(span)
        if sides.intersection(scope.relations) and not is_in_source:
            yield span


def _seeing(prelude: str, subqueries: Sequence[Span]) -> Iterator[Change]:
    """Spark gets each expression on its own, so each subquery needs the statement's WITH."""
    for span in subqueries:
        yield Span(span.start, span.start), f"{prelude} ("
        yield Span(span.stop, span.stop), ")"


def _clause(action: Action, text: Callable[[Span], str], alias: str, schema: Schema) -> Clause:
    condition = action.condition and text(action.condition)
    if action.values is None:
        return Clause(action.when, action.kind, {} if action.kind == "delete" else None, condition)
    names = [quote(field.name) for field in schema.fields]
    if action.columns is not None:
        names = [_assigned_name(text(column), alias, schema) for column in action.columns]
    check_once(names)
    if len(action.values) != len(names):
        raise InvalidInput(
            f"INSERT gives {len(action.values)} values for the {len(names)} columns {', '.join(names)}."
        )
    values = {
        name: default_sql(schema.path(name)[-1]) if _is_default_keyword(value, schema) else value
        for name, value in zip(names, map(text, action.values), strict=True)
    }
    return Clause(action.when, action.kind, values, condition)


def _assigned_name(text: str, alias: str, schema: Schema) -> str:
    """As in Spark, `a.b` is the column `b` of the table `a` if there is one, else a member of the struct `a`."""
    parts = Cursor(text).dotted()
    columns = {field.name.lower() for field in schema.fields + schema.system_fields}
    is_qualified = len(parts) > 1 and parts[0].lower() == alias.lower()
    if is_qualified and (alias.lower() not in columns or parts[1].lower() in columns):
        parts = parts[1:]
    return ".".join(map(quote, parts))


def _is_default_keyword(value: str, schema: Schema) -> bool:
    return value.upper() == "DEFAULT" and all(field.name.upper() != "DEFAULT" for field in schema.fields)
