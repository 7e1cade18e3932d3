"""How an index is built. A table option keeps that, as maintenance may drop all of an index's files."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace

from spark_de.errors import CorruptTable, InvalidInput, NotFound, Unsupported, unknown_name
from spark_de.format import options
from spark_de.format.ddl import to_ddl
from spark_de.format.features import check_columns
from spark_de.format.index import btree_keys
from spark_de.format.metadata.index_manifest import IndexFile
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import TEXTS, Field
from spark_de.read.scan import coverage
from spark_de.read.scan.coverage import BTREE, FULL_TEXT, KINDS, TYPES, VECTOR
from spark_de.read.state import TableState
from spark_de.search import fulltext, vector, vector_settings

_JAVAS_OWN = {
    "bitmap": "A btree index serves the same filters.",
    "multivalue": "Filter the array without an index, or build it with Apache Paimon.",
    **dict.fromkeys(("lumina", "lumina-vector-ann"), "Use ivf-flat, ivf-pq or diskann."),
}
_NEEDS = {
    BTREE: "a number, text, boolean, date or time",
    VECTOR: "VECTOR<FLOAT, n> or ARRAY<FLOAT>",
    FULL_TEXT: "text",
}


@dataclass(frozen=True)
class Index:
    """`type` is Paimon's name for the file format, and `settings` go to the library that writes it."""

    column: Field
    kind: str
    type: str
    settings: Mapping[str, str]

    def made(self, state: TableState, file: IndexFile) -> bool:
        """Whether the file's answers mean the same as those of one built now."""
        found = _of_file(state, self.column, self.kind, file)
        if self.kind == VECTOR:
            return found.settings["metric"] == self.settings["metric"]
        return found.settings == self.settings


def check_kind(kind: str) -> str:
    if kind not in KINDS:
        check_buildable(kind)
        raise unknown_name("kind of index", str(kind), KINDS)
    return kind


def check_buildable(index_type: str) -> None:
    if index_type in _JAVAS_OWN:
        raise Unsupported(f"spark-de has no {index_type} index. {_JAVAS_OWN[index_type]}")


def is_vector(column: Field, elements: tuple[str, ...] = ("FLOAT",)) -> bool:
    return column.type.kind in ("VECTOR", "ARRAY") and column.type.item.kind in elements


def fits(column: Field, kind: str) -> bool:
    return (
        is_vector(column)
        if kind == VECTOR
        else column.type.kind in (btree_keys.KINDS if kind == BTREE else TEXTS)
    )


def requested(
    schema: Schema,
    name: str,
    kind: str,
    metric: str | None,
    algorithm: str | None,
    given: Mapping[str, object] | None,
) -> Index:
    column = schema.column(name)
    settings = options.as_text(given or {})
    check_columns(schema, [column], "index")
    if not fits(column, check_kind(kind)):
        raise InvalidInput(
            f"`{column.name}` has the type {to_ddl(column.type)}, but a {kind} index needs {_NEEDS[kind]}. "
            f"The kinds are {', '.join(KINDS)}."
        )
    if kind != VECTOR and (metric or algorithm):
        raise InvalidInput('`metric` and `algorithm` are for kind="vector".')
    if kind == BTREE and settings:
        raise InvalidInput("A btree index takes no options.")
    index_type = algorithm or TYPES[kind][0]
    if index_type not in TYPES[kind]:
        check_buildable(index_type)
        raise unknown_name("algorithm", str(index_type), TYPES[kind])
    if kind == VECTOR:
        vector.vindex()
        stored = vector_settings.stored(schema.options, index_type, column.name)
        settings = stored | vector_settings.given(settings, index_type, column.name)
        settings["metric"] = vector.metric_named(metric or settings.get("metric", vector.DEFAULT_METRIC))
    if kind == FULL_TEXT:
        settings = {key.removeprefix("full-text."): value for key, value in settings.items()}
        fulltext.build([], settings)
    return Index(column, kind, index_type, settings)


def index_option(column: Field, kind: str) -> str:
    return f"spark-de.index.{column.id}.{kind}"


def _of_file(state: TableState, column: Field, kind: str, file: IndexFile) -> Index:
    if kind == VECTOR:
        return Index(column, kind, file.kind, {"metric": vector.metric_of(state.store, state.schema, file)})
    return Index(column, kind, file.kind, fulltext.settings_of(file) if kind == FULL_TEXT else {})


def find(state: TableState, column: Field, kind: str) -> Index | None:
    """Another engine's index is known by its files."""
    text = state.schema.options.get(index_option(column, kind))
    if text is None:
        files = coverage.index_files(state, column, kind)
        return _of_file(state, column, kind, files[0]) if files else None
    try:
        raw = json.loads(text)
        index = Index(column, kind, raw["type"], options.as_text(raw["options"]))
        if index.type in TYPES[kind] and (
            kind != VECTOR or index.settings["metric"] in vector.METRICS.values()
        ):
            return index
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise CorruptTable(
        f"The option `{index_option(column, kind)}` does not describe an index. Call drop_index()."
    )


def existing(state: TableState, name: str | None, kind: str | None) -> list[Index]:
    """All that match. Raises if a column is named and has none."""
    columns = state.schema.fields if name is None else [state.schema.column(name)]
    kinds = KINDS if kind is None else [check_kind(kind)]
    found = [index for column in columns for each in kinds if (index := find(state, column, each))]
    if name is not None and not found:
        raise missing(name, kind)
    return found


def missing(name: str, kind: str | None) -> NotFound:
    return NotFound(f"`{name}` has no {f'{kind} ' if kind else ''}index. Create one with create_index().")


def with_full_search(schema: Schema, kind: str) -> Schema:
    """Paimon's default leaves out unindexed rows. A mode that the user chose stays."""
    if coverage.search_mode(schema, kind):
        return schema
    return replace(schema, options={**schema.options, coverage.MODES[kind].key: "full"})


def with_index(schema: Schema, index: Index) -> Schema:
    text = json.dumps({"type": index.type, "options": dict(index.settings)}, sort_keys=True)
    return replace(schema, options={**schema.options, index_option(index.column, index.kind): text})


def without_index(schema: Schema, column: Field, kind: str | None) -> Schema:
    keys = {index_option(column, each) for each in KINDS if kind in (None, each)}
    return replace(schema, options={key: value for key, value in schema.options.items() if key not in keys})
