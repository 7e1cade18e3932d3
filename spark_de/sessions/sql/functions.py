"""Paimon's `sys.*` functions. Each call is rewritten to SQL that Spark knows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from typing import Any

from spark_de.errors import InvalidInput, Unsupported
from spark_de.expr.sqltext.literals import literal
from spark_de.format.data.descriptors import View, encode_reference, view_descriptor
from spark_de.format.options import BLOB_AS_DESCRIPTOR
from spark_de.format.values import from_internal
from spark_de.read.deletes import live_count
from spark_de.sessions.sql.names import Tables
from spark_de.sessions.sql.tokens import Cursor
from spark_de.spark.frames import blob_functions
from spark_de.spark.source import settings
from spark_de.table.context import context_of

#: Gets the cursor just inside the call's parenthesis, and gives the SQL for all that it has passed.
Rewrite = Callable[[Tables, str, Cursor], str]


def are_called(tables: Tables, text: str) -> bool:
    return any(_calls(tables, Cursor(text)))


def resolved(tables: Tables, text: str) -> str:
    cursor = Cursor(text)
    for first, at in reversed(list(_calls(tables, cursor))):
        name = cursor.tokens[at].word.lower()
        cursor.at = at + 2
        written = _FUNCTIONS[name](tables, name, cursor)
        text = text[: cursor.tokens[first].start] + written + text[cursor.tokens[cursor.at - 1].stop :]
    return text


def _calls(tables: Tables, cursor: Cursor) -> Iterator[tuple[int, int]]:
    """The first token of each, and that of its name."""
    words = [token.word for token in cursor.tokens]
    for at in range(2, len(words) - 1):
        if words[at].lower() not in _FUNCTIONS or words[at - 2 : at + 2] != ["SYS", ".", words[at], "("]:
            continue
        has_catalog = at >= 4 and words[at - 3] == "."
        if has_catalog and tables.is_prefix(words[at - 4]):
            yield at - 4, at
        elif not has_catalog and tables.takes_sys:
            yield at - 2, at


def _plain(tables: Tables, name: str, cursor: Cursor) -> str:
    return f"{blob_functions.registered(tables.spark, name)}("


def _serializes(tables: Tables) -> bool:
    """A reference is a struct, which no upload can pass for. Paimon's setting gets Paimon's form, which is bytes."""
    return BLOB_AS_DESCRIPTOR(settings.of_session(tables.spark))


def _reference_call(tables: Tables, name: str, cursor: Cursor) -> str:
    return _plain(tables, f"serialized_{name}" if _serializes(tables) else name, cursor)


def _reference(tables: Tables, uri: str, offset: int, length: int) -> str:
    if _serializes(tables):
        return literal(encode_reference(uri, offset, length))
    return f"named_struct('uri', {literal(uri)}, 'offset', {offset}L, 'length', {length}L)"


def _last_constant(cursor: Cursor) -> Any:
    """Passes the call's last argument if it is a constant. A VALUES list takes no function of a worker's."""
    ahead = copy(cursor)
    with suppress(InvalidInput, Unsupported):
        value = ahead.constant(",")
        ahead.expect(")")
        if value is not None:
            cursor.at = ahead.at
        return value
    return None


def _path_to_descriptor(tables: Tables, name: str, cursor: Cursor) -> str:
    path = _last_constant(cursor)
    return _reference_call(tables, name, cursor) if path is None else _reference(tables, str(path), 0, -1)


def _text_argument(name: str, cursor: Cursor, end: str) -> str:
    try:
        value = cursor.constant(",")
    except (InvalidInput, Unsupported):
        value = None
    if not isinstance(value, str):
        raise InvalidInput(f"sys.{name} takes the names of a table and of its column as text in quotes.")
    cursor.expect(end)
    return value


def _blob_view(tables: Tables, name: str, cursor: Cursor) -> str:
    place = tables.needed_in_text(_text_argument(name, cursor, ","))
    field = tables.log(place).latest_schema().column(_text_argument(name, cursor, ","))
    if isinstance(place.table, str):
        raise InvalidInput("A BLOB view names its table in the catalog. Give 'database.table', not a path.")
    if field.type.kind != "BLOB":
        raise InvalidInput(f"`{field.name}` is not a BLOB column, so no view can point at it.")
    table = ".".join(place.table) + (f"$branch_{place.branch}" if place.branch else "")
    row_id = _last_constant(cursor)
    if row_id is None:
        return f"{_reference_call(tables, name, cursor)}{literal(table)}, {field.id},"
    if not isinstance(row_id, int) or row_id < 0:
        raise InvalidInput(f"sys.{name} takes a row id, not {row_id!r}.")
    return _reference(tables, *view_descriptor(View(table, field.id, row_id)))


def _max_pt(tables: Tables, name: str, cursor: Cursor) -> str:
    """The greatest value of the first partition column, as text."""
    table = tables.open(tables.needed_in_text(_text_argument(name, cursor, ")")))
    state = context_of(table).state(tables.pinned(table))
    if not state.schema.partition_keys:
        raise InvalidInput(
            f"sys.max_pt needs a partitioned table, and {context_of(table).log.label} is not one."
        )
    filled = (group for group in state.groups() if live_count(state.store, state.schema, group))
    values = {group.partition.values[0] for group in filled} - {None}
    if not values:
        raise InvalidInput(f"sys.max_pt found no partition with rows in {context_of(table).log.label}.")
    greatest = from_internal([max(values)], state.schema.partition_fields[0].type)[0].as_py()
    return literal(str(greatest))


def _presigned(tables: Tables, name: str, cursor: Cursor) -> str:
    raise Unsupported(f"sys.{name} is not supported. Read the BLOB's bytes, or open it with Table.open_blob.")


_FUNCTIONS: dict[str, Rewrite] = {
    "path_to_descriptor": _path_to_descriptor,
    "descriptor_to_string": _plain,
    "blob_view": _blob_view,
    "max_pt": _max_pt,
    "descriptor_to_presigned_url": _presigned,
    "try_descriptor_to_presigned_url": _presigned,
}
