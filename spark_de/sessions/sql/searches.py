"""Paimon's table functions that search. Each gives the row ids that it found, with their scores."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from spark_de.errors import InvalidInput, Unsupported, unknown_name
from spark_de.expr import Expression
from spark_de.format import options
from spark_de.format.types import TEXTS, Field
from spark_de.read.state import TableState
from spark_de.search import fusion, search
from spark_de.search.libraries import Hits
from spark_de.table.context import Context

SCORE = "__paimon_search_score"

_PROBES = ("ivf.nprobe", "diskann.l_search")


@dataclass(frozen=True)
class Searcher:
    """`where` chooses among the rows before they are ranked."""

    context: Context
    state: TableState
    where: Expression | None

    def vectors(self, column: Any, query: Any, limit: Any, given: Any = None) -> Hits:
        probes = None
        for key, value in _as_options(given).items():
            if key not in _PROBES:
                raise Unsupported(
                    f"A vector search takes the options {' and '.join(_PROBES)}, but not `{key}`."
                )
            probes = search.check_count(key, int(value) if str(value).isdecimal() else value)
        return self._hits(self._column(column, is_text=False), query, limit, probes)

    def texts(self, column: Any, query: Any, limit: Any) -> Hits:
        """`query` is in the library's JSON language, or plain words."""
        if isinstance(query, str) and query.lstrip().startswith("{"):
            try:
                query = json.loads(query)
            except ValueError as error:
                raise InvalidInput(f"The full-text query is not valid JSON: {error}.") from None
        return self._hits(self._column(column, is_text=True), query, limit, None)

    def both(self, vector_routes: Any, text_routes: Any, limit: Any, ranker: Any = "rrf") -> Hits:
        found = []
        for route in _routes(vector_routes, ("field", "vector_column"), "query_vector"):
            hits = self.vectors(
                route["column"], route["query"], route.get("limit", limit), route.get("options")
            )
            found.append((hits, _weight(route)))
        for route in _routes(text_routes, ("column",), "query"):
            if route.get("options"):
                raise Unsupported("A full-text route takes no options. Pass map().")
            found.append(
                (self.texts(route["column"], route["query"], route.get("limit", limit)), _weight(route))
            )
        if not found:
            raise InvalidInput("hybrid_search needs at least one route.")
        return fusion.fuse(found, str(ranker or "rrf").strip().lower(), search.check_count("limit", limit))

    def rows(self, hits: Hits, fields: Sequence[Field]) -> pa.Table:
        """With the score as the last column."""
        descriptors = options.BLOB_AS_DESCRIPTOR(self.state.schema.options)
        found = search.as_table(self.state, hits, fields, descriptors, self.context.threads())
        scores = found[search.SCORE].cast(pa.float32())
        return found.select([field.name for field in fields]).append_column(SCORE, scores)

    def _column(self, name: Any, *, is_text: bool) -> str:
        field = self.state.schema.column(str(name))
        if (field.type.kind in TEXTS) != is_text:
            raise InvalidInput(
                f"`{field.name}` has the type {field.type}. Search {'text' if is_text else 'vectors'}."
            )
        return field.name

    def _hits(self, column: str, query: Any, limit: Any, probes: int | None) -> Hits:
        count = search.check_count("limit", limit)
        plan = search.plan(self.state, column, self.where)
        threads = self.context.threads()
        return search.search(self.state, plan, query, count, self.where, probes, threads, self.context.runner)


#: Each one's method, and its arguments after the table.
FUNCTIONS: dict[str, tuple[Callable[..., Hits], str]] = {
    "vector_search": (Searcher.vectors, "column, query_vector, limit[, options]"),
    "full_text_search": (Searcher.texts, "column, query, limit"),
    "hybrid_search": (Searcher.both, "vector_routes, full_text_routes, limit[, ranker]"),
}


def call(name: str, searcher: Searcher, arguments: Sequence[Any]) -> Hits:
    method, signature = FUNCTIONS[name]
    if not signature.partition("[")[0].count(",") < len(arguments) <= signature.count(",") + 1:
        raise InvalidInput(f"Write {name}(table, {signature}).")
    return method(searcher, *arguments)


def _as_options(given: Any) -> Mapping[str, Any]:
    """A map, or text such as `a=1;b=2`."""
    if isinstance(given, str):
        pairs = (each.partition("=") for each in given.replace(";", ",").split(",") if each.strip())
        return {key.strip(): value.strip() for key, _, value in pairs}
    if not isinstance(given, Mapping | None):
        raise InvalidInput("The options of a search are a map, as in map('ivf.nprobe', '32').")
    return given or {}


def _routes(given: Any, column_keys: Sequence[str], query_key: str) -> list[dict[str, Any]]:
    """With the keys `column` and `query`, whatever their kind calls those."""
    if not isinstance(given, list) or not all(hasattr(each, "asDict") for each in given):
        raise InvalidInput("The routes of hybrid_search are an array of named_struct(...), or array().")
    names = {**dict.fromkeys(column_keys, "column"), query_key: "query"}
    known = (*names, "limit", "weight", "options")
    routes = []
    for row in given:
        if unknown := row.asDict().keys() - known:
            raise unknown_name("field of a route", min(unknown), known)
        route = {names.get(key, key): value for key, value in row.asDict().items() if value is not None}
        if not {"column", "query"} <= route.keys():
            raise InvalidInput(f"A route of hybrid_search needs `{column_keys[0]}` and `{query_key}`.")
        routes.append(route)
    return routes


def _weight(route: Mapping[str, Any]) -> float:
    with suppress(TypeError, ValueError):
        if 0 < (weight := float(route.get("weight", 1))) < float("inf"):
            return weight
    raise InvalidInput(f"The weight of a route is {route['weight']!r}, but it must be a number above 0.")
