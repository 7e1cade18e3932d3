"""Seeded SQL that favours what is hard to resolve: equal names, shadowing, keywords as names, correlation, joins.

`@` stands for the prefix of a database, so that one text runs on Paimon tables and on Spark's own.
"""

import random
from typing import NamedTuple

#: The database `landing` is Spark's in both runs. `prod` is the current one. The column `users` is a struct.
TABLES = {
    ("@prod", "users"): ("id", "v", "offset", "limit"),
    ("@stage", "users"): ("id", "v", "window"),
    ("@prod", "window"): ("id", "order", "values", "end"),
    ("@stage", "orders"): ("id", "sort", "table", "users"),
    ("landing", "users"): ("id", "v", "qualify"),
}
_ALIASES = (
    "a",
    "b",
    "c",
    "users",
    "orders",
    "offset",
    "limit",
    "window",
    "sort",
    "pivot",
    "version",
    "`x y`",
)
_CTES = ("users", "window", "orders", "c", "limit")
_JOINS = ("JOIN", "INNER JOIN", "LEFT JOIN", "RIGHT OUTER JOIN", "FULL JOIN", "LEFT SEMI JOIN", "ANTI JOIN")


class Source(NamedTuple):
    text: str
    qualifiers: tuple[str, ...]
    columns: tuple[str, ...]


class Case(NamedTuple):
    """An edit has its `table`, and as `expected` a query for the rows that it should leave there."""

    text: str
    expected: str
    table: tuple[str, str] | None = None


def case(seed):
    writer = _Writer(seed)
    if seed % 16 == 0:
        return writer.edit()
    text, _ = writer.query(1)
    return Case(text, text)


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.ctes = {}

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, share):
        return self.random.random() < share

    def number(self):
        return str(self.random.randrange(9))

    def column(self, scopes):
        """Most often of the innermost scope. A spelling is sometimes ambiguous, or hidden by a nearer table."""
        scope = scopes[-1] if self.chance(0.65) else self.pick(*scopes)
        source = self.pick(*scope)
        name = self.pick(*source.columns)
        others = [each for each in scope if each is not source]
        spellings = [f"{each}." for each in source.qualifiers]
        if not self.chance(0.03):
            taken = {
                f"{qualifier}." for each in others if name in each.columns for qualifier in each.qualifiers
            }
            spellings = [each for each in spellings if each not in taken] or spellings
        if not spellings or self.chance(0.02) or all(name not in each.columns for each in others):
            spellings += ["", ""]
        name = self.pick("users.id", "users.v") if name == "users" else name
        return self.pick(*spellings) + self.pick(name, name, name.upper())

    def value(self, scopes):
        column = self.column(scopes)
        other = self.column(scopes[-1:])
        return self.pick(
            *[column] * 12,
            f"{column} + {self.number()}",
            f"coalesce({column}, {other})",
            f"CASE WHEN {column} > {self.number()} THEN {other} ELSE 0 END",
            f"CAST({column} AS DECIMAL(9, 0))::int",
            f"transform(array({other}), id -> id + 1)[0]",
        )

    def condition(self, scopes, depth, terms=2):
        if terms and self.chance(0.45):
            left, right = (self.condition(scopes, depth, terms - 1) for _ in range(2))
            both = (
                f"{left} {self.pick('AND', 'AND', 'OR', 'and /* OR */', 'AND -- ) limit' + chr(10))} {right}"
            )
            return self.pick(both, both, f"({both})", f"NOT ({both})")
        if depth and self.chance(0.2):
            return self.subquery(scopes, depth - 1)
        value = self.value(scopes)
        return self.pick(
            *[f"{value} {self.pick('<', '>', '=', '<=', '>=', '!=')} {self.number()}"] * 4,
            f"{value} {self.pick('=', '<', '<=>')} {self.column(scopes)}",
            f"{value} IS {self.pick('', 'NOT ')}NULL",
            f"{value} IS DISTINCT FROM {self.number()}",
            f"{value} {self.pick('', 'NOT ')}BETWEEN {self.number()} AND {self.number()}",
            f"{value} {self.pick('', 'NOT ')}IN ({self.number()}, {self.number()})",
        )

    def subquery(self, scopes, depth):
        source = self.source([], depth)
        inside = [scopes[-1], [source]]
        own = self.column([[source]])
        where = f"{own} {self.pick('=', '=', '<')} {self.column(scopes[-1:])}"
        if self.chance(0.4):
            where += f" AND {self.condition(inside, 0, 0)}"
        rest = f"FROM {source.text} WHERE {where}"
        return self.pick(
            f"{self.pick('', 'NOT ')}EXISTS (SELECT {self.pick('1', '*')} {rest})",
            f"{self.column(scopes[-1:])} IN (SELECT {self.column([[source]])} {rest})",
            f"(SELECT count(*) {rest}) > {self.pick(0, 1)}",
        )

    def table(self, key):
        database, name = key
        is_bare = database == "@prod" and name not in self.ctes and self.chance(0.35)
        return Source(name if is_bare else f"{database}.{name}", (name, f"{database}.{name}"), TABLES[key])

    def aliased(self, source, taken, share):
        is_repeated = any(each.qualifiers == source.qualifiers for each in taken)
        if source.qualifiers and not is_repeated and not self.chance(share):
            return source
        alias = self.pick(*(each for each in _ALIASES if all((each,) != one.qualifiers for one in taken)))
        return Source(f"{source.text} {self.pick('', 'AS ')}{alias}", (alias,), source.columns)

    def source(self, taken, depth):
        if self.ctes and self.chance(0.5):
            name = self.pick(*self.ctes)
            return self.aliased(Source(name, (name,), self.ctes[name]), taken, 0.3)
        if depth and self.chance(0.07):
            text, columns = self.query(depth - 1)
            return self.aliased(Source(f"({text})", (), columns), taken, 1)
        source = self.table(self.pick(*TABLES))
        if self.chance(0.04):
            source = source._replace(text=f"{source.text} TABLESAMPLE (100 PERCENT)")
        if self.chance(0.04):
            names = source.columns[::-1]
            if "users" not in names:
                return Source(f"{source.text} r({', '.join(names)})", ("r",), names)
        return self.aliased(source, taken, 0.35)

    def joined(self, depth):
        scope = [self.source([], depth)]
        text = scope[0].text
        for _ in range(self.pick(0, 0, 0, 0, 1, 1, 1, 1, 2) if depth else self.pick(0, 0, 0, 1)):
            right = self.source(scope, depth)
            join = self.pick(*_JOINS)
            form = self.random.random()
            if form < 0.12:
                join = self.pick(",", "CROSS JOIN")
                text += f" {join} {right.text}"
            elif form < 0.18:
                inner = self.table(self.pick(*TABLES))
                where = f"{self.column([[inner]])} = {self.column([scope])}"
                join = ","
                right = self.aliased(
                    Source(f"LATERAL (SELECT * FROM {inner.text} WHERE {where})", (), inner.columns), scope, 1
                )
                text += f", {right.text}"
            elif form < 0.3 and len(scope) == 1 and "id" in scope[0].columns and "id" in right.columns:
                is_natural = self.chance(0.3) and join in _JOINS[:5]
                text += f" NATURAL {join} {right.text}" if is_natural else f" {join} {right.text} USING (id)"
            else:
                text += f" {join} {right.text} ON {self.equality(scope, right)}"
            if "SEMI" not in join and "ANTI" not in join:
                scope.append(right)
        return text, scope

    def equality(self, scope, right):
        left = self.pick(*scope)
        sides = [
            f"{each.qualifiers[-1]}.{self.pick(*(c for c in each.columns if c != 'users'))}"
            for each in (left, right)
        ]
        extra = f" AND {self.condition([[*scope, right]], 0, 0)}" if self.chance(0.3) else ""
        return " = ".join(sides) + extra

    def select(self, depth, width):
        text, scope = self.joined(depth)
        scopes = [scope]
        where = f" WHERE {self.condition(scopes, depth)}" if self.chance(0.85) else ""
        if width is None and self.chance(0.2):
            source = self.pick(*scope)
            star = "*" if len(scope) == 1 and self.chance(0.5) else f"{self.pick(*source.qualifiers)}.*"
            return f"SELECT {star} FROM {text}{where}", source.columns
        names = (
            "id",
            *self.random.sample(("v", "offset", "limit", "window", "order"), (width or self.pick(2, 3)) - 1),
        )
        values = [self.value(scopes) for _ in names]
        form = self.random.random()
        if form < 0.15:
            values[1:] = [f"{self.pick('max', 'count', 'sum')}({each})" for each in values[1:]]
            where += " GROUP BY 1" + self.pick("", " HAVING count(*) > 1")
        elif form < 0.25:
            values[-1] = f"sum({values[-1]}) OVER w"
            where += f" WINDOW w AS (PARTITION BY {self.column(scopes)})"
        items = ", ".join(
            f"{value} {self.pick('AS ', 'AS ', '')}{name}" for value, name in zip(values, names, strict=True)
        )
        if form > 0.93:
            return f"FROM {text}{where.replace(' WHERE', ' |> WHERE', 1)} |> SELECT {items}", names
        if form > 0.88:
            return f"FROM {text} SELECT {items}{where}", names
        return f"SELECT {self.pick('', '', 'DISTINCT ')}{items} FROM {text}{where}", names

    def with_clause(self, depth):
        items = []
        for name in self.random.sample(_CTES, self.pick(1, 1, 1, 2)):
            text, self.ctes[name] = self.select(depth, None)
            items.append(f"{name} AS ({text})")
        return f"WITH {', '.join(items)} "

    def query(self, depth):
        before = dict(self.ctes)
        text = self.with_clause(0) if self.chance(0.15) else ""
        if self.chance(0.07):
            (left, names), (right, _) = (self.select(0, 2) for _ in range(2))
            text += f"({left}) {self.pick('UNION', 'UNION ALL', 'EXCEPT', 'INTERSECT')} ({right})"
        else:
            body, names = self.select(depth, None)
            text += body
        if self.chance(0.12) and "|>" not in text and not text.startswith("FROM"):
            text += f" ORDER BY {', '.join(str(n + 1) for n in range(len(names)))} LIMIT 3{self.pick('', ' OFFSET 1')}"
        self.ctes = before
        return text, names

    def edit(self):
        prelude = self.with_clause(0) if self.chance(0.2) else ""
        key = self.pick(*(each for each in TABLES if each[0] != "landing"))
        target = self.aliased(self.table(key), [], 0.3)
        whose = target.qualifiers[-1]
        changed = target.columns[1]
        assigned = self.pick(changed, f"{self.pick(*target.qualifiers)}.{changed}")

        def row(value):
            return ", ".join(
                f"{value} AS {changed}" if each == changed else f"{whose}.{each}" for each in target.columns
            )

        old = f"{whose}.{changed}"
        kind = self.pick("DELETE", "DELETE", "UPDATE", "UPDATE", "MERGE", "MERGE", "INSERT")
        where = self.condition([[target]], 1, 1)
        chosen = f"FROM {target.text} WHERE {where}"
        others = f"SELECT * FROM {target.text} EXCEPT ALL SELECT * {chosen}"
        if kind == "DELETE":
            return Case(f"{prelude}DELETE {chosen}", prelude + others, key)
        value = self.value([[target]])
        if kind == "UPDATE":
            text = f"UPDATE {target.text} SET {assigned} = {value} WHERE {where}"
            return Case(prelude + text, f"{prelude}({others}) UNION ALL SELECT {row(value)} {chosen}", key)
        if kind == "INSERT":
            rows = f"SELECT {row(value)} {chosen}"
            name = ".".join(key)
            return Case(f"{prelude}INSERT INTO {name} {rows}", f"{prelude}TABLE {name} UNION ALL {rows}", key)
        # Ids are unique in each table, so no row has two matches.
        source = self.aliased(self.table(self.pick(*TABLES)), [target], 0.3)
        on = f"{whose}.id = {source.qualifiers[-1]}.id"
        both = [[target, source]]
        value, test = self.value(both), self.condition(both, 0, 1)
        gone = self.condition([[target]], 0, 1)
        text = (
            f"MERGE INTO {target.text} USING {source.text} ON {on} WHEN MATCHED AND {test} THEN UPDATE SET "
            f"{assigned} = {value} WHEN NOT MATCHED BY SOURCE AND {gone} THEN DELETE"
        )
        expected = (
            f"SELECT {row(f'IF({test}, {value}, {old})')} FROM {target.text} JOIN {source.text} ON {on} UNION ALL "
            f"SELECT * FROM {target.text} ANTI JOIN {source.text} ON {on} WHERE NOT coalesce({gone}, false)"
        )
        return Case(prelude + text, prelude + expected, key)
