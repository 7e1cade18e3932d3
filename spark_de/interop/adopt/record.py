"""What an adopted table keeps about its source.

A table option says where the source is and maps its columns. A ledger, which each snapshot names, lists the
files that the table has seen. So a file that Paimon has compacted away is not taken for a new one. The ledger is a
few lists, whose names are joined by blanks. A sync keeps those that still hold, so that it writes what has changed.
"""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa
from pyroaring import FrozenBitMap

from spark_de.catalog.iceberg import Address
from spark_de.commit import history
from spark_de.errors import CorruptTable, InvalidInput
from spark_de.format import options
from spark_de.format.metadata import adopted
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import Field, field_from_json, field_to_json
from spark_de.interop.adopt.listing import SourceFile
from spark_de.read.state import TableState
from spark_de.storage import Store
from spark_de.write import sidecar

_LEDGER = pa.schema(
    {
        "url": pa.string(),
        "size": pa.int64(),
        "modified": pa.int64(),
        "hidden": pa.large_binary(),
        "name": pa.string(),
        "rows": pa.int64(),
        "stamp": pa.string(),
        "highest_id": pa.int64(),
        "last_seen_in": pa.int64(),
    }
)


@dataclass(frozen=True)
class Origin:
    url: str
    #: The source's columns as its files name them, under the ids that they have in the table.
    fields: tuple[Field, ...] = ()
    key_ids: tuple[int, ...] = ()
    #: The zone of the times in its folder names.
    time_zone: str = "UTC"
    #: Whether its partition columns have the types that folder names gave, which a later Delta log does not change.
    infers_partitions: bool = False
    #: None for a Parquet folder or a Delta table, since one may become the other.
    format: str | None = None
    iceberg: Address | None = None

    @property
    def highest_id(self) -> int:
        return max(field_ids(self.fields))

    def stored_in(self, schema: Schema) -> Schema:
        fields = list(map(field_to_json, self.fields))
        raw: dict[str, object] = {
            "url": self.url,
            "key": self.key_ids,
            "timeZone": self.time_zone,
            "fields": fields,
        }
        raw |= (
            {"inferred": True} if self.infers_partitions and any(f.description for f in self.fields) else {}
        )
        raw |= {"format": self.format} if self.format else {}
        raw |= {"iceberg": self.iceberg._asdict()} if self.iceberg else {}
        stored = {**schema.options, adopted.SOURCE_OPTION: json.dumps(raw)}
        source_ids = {field.id for field in self.fields}
        if linked := [f.name for f in schema.fields if f.id in source_ids and f.type.has_blobs]:
            names = dict.fromkeys((*options.DESCRIPTOR_FIELDS(stored), *linked))
            stored[options.DESCRIPTOR_FIELDS.key] = ",".join(names)
        return replace(schema, options=stored)


def field_ids(fields: Iterable[Field]) -> set[int]:
    """With those of members, at every depth."""
    listed = list(fields)
    members = (member for field in listed for part in field.type.walk() for member in part.fields)
    return {each.id for each in (*listed, *members)}


class Seen(NamedTuple):
    """A file of the source, and the name that it has in the table."""

    file: SourceFile
    name: str
    row_count: int
    #: Of the source's columns and members that it has been searched for.
    highest_id: int = -1
    #: In an entry for the rows that a file has lost, which may yet come back: the last snapshot that has them.
    last_seen_in: int | None = None


def _has_source(state: TableState) -> bool:
    """By the snapshot, since the option changes apart from it."""
    return bool(history.ledger(state.log, state.snapshot)) or any(
        group.is_adopted for group in state.groups()
    )


def origin_of(state: TableState) -> Origin:
    """A restore by release 0.1 brought the source's files back without the option, which an earlier schema has."""
    schemas = chain([state.schema], map(state.schema_of, reversed(range(state.schema.id))))
    texts = (schema.options.get(adopted.SOURCE_OPTION) for schema in schemas)
    is_new = state.snapshot is None and adopted.SOURCE_OPTION in state.schema.options
    text = next(filter(None, texts), None) if is_new or _has_source(state) else None
    if text is None:
        raise InvalidInput("This table has no source: it was not made by Table.adopt(), or it was detached.")
    try:
        raw = json.loads(text)
        fields = tuple(map(field_from_json, raw["fields"]))
        is_folder = not any(field.description for field in fields)
        return Origin(
            raw["url"],
            fields,
            tuple(raw["key"]),
            raw["timeZone"],
            infers_partitions=is_folder or "inferred" in raw,
            format=raw.get("format"),
            iceberg=Address(**raw["iceberg"]) if "iceberg" in raw else None,
        )
    except (ValueError, KeyError, TypeError):
        raise CorruptTable(
            f"The option `{adopted.SOURCE_OPTION}` does not describe a source. Set it back."
        ) from None


class Ledger(NamedTuple):
    #: By the name of each list. The large ones come first.
    lists: dict[str, list[Seen]]

    @property
    def entries(self) -> list[Seen]:
        return [each for own in self.lists.values() for each in own]


def read_ledger(state: TableState) -> Ledger:
    if state.snapshot is None:
        return Ledger({})
    store = state.store
    names = (history.ledger(state.log, state.snapshot) or "").split()
    tables = store.together(
        [partial(sidecar.read_table, store, f"{adopted.FOLDER}/{name}") for name in names]
    )
    if not names or any(table is None for table in tables):
        raise CorruptTable(
            f"The list of the source's files in {store.url(adopted.FOLDER)} is missing or damaged. Put it "
            "back, or call detach() to go on without the source."
        )
    pairs = zip(names, tables, strict=True)
    return Ledger({name: list(map(_from_row, table.to_pylist())) for name, table in pairs if table})


def write_ledger(store: Store, seen: Iterable[Seen], earlier: Ledger) -> tuple[str, str]:
    """Gives its name, and the path of the one list that is new. No list keeps a file that is gone."""
    entries = dict.fromkeys(map(_to_row, seen))
    lists = {name: set(map(_to_row, own)) for name, own in earlier.lists.items()}
    kept = [name for name, rows in lists.items() if rows <= entries.keys()]
    new_count = len(entries) - sum(len(lists[name]) for name in kept)
    while kept and len(lists[kept[-1]]) <= 2 * new_count:  # so that the lists stay few
        new_count += len(lists[kept.pop()])
    listed = {row for name in kept for row in lists[name]}
    rows = [dict(zip(_LEDGER.names, row, strict=True)) for row in entries if row not in listed]
    name = f"files-{uuid.uuid4()}.arrows"
    sidecar.write_table(store, f"{adopted.FOLDER}/{name}", pa.Table.from_pylist(rows, _LEDGER))
    return " ".join([*kept, name]), f"{adopted.FOLDER}/{name}"


def _to_row(seen: Seen) -> tuple[object, ...]:
    values = (
        seen.file._asdict()
        | seen._asdict()
        | {"hidden": seen.file.hidden.serialize(), "rows": seen.row_count}
    )
    return tuple(values[name] for name in _LEDGER.names)


def _from_row(row: dict[str, Any]) -> Seen:
    hidden = FrozenBitMap.deserialize(row["hidden"])
    file = SourceFile(row["url"], row["size"], row["modified"], hidden, row.get("stamp", ""))
    return Seen(file, row["name"], row["rows"], row.get("highest_id", -1), row.get("last_seen_in"))
