"""The table options that name columns. Java Paimon cannot open a table in which one names an absent column."""

from __future__ import annotations

import re
from collections.abc import Mapping

from spark_de.format import options

#: Their value is a list of columns.
_LISTS = (
    *(
        options.BLOB_FIELDS.key,
        options.DESCRIPTOR_FIELDS.key,
        "blob.stored-descriptor-fields",
        "blob-view-field",
    ),
    *("vector-field", "sequence.field", "rowkind.field", "record-level.time-field"),
)
#: The endings of more such options, which Java does not check when it opens a table.
_UNCHECKED_LISTS = (
    "clustering.columns",
    "clustering.by-columns",
    "deduplicate-ignore-fields",
    ".sequence-group",
)
INDEX_COLUMNS = re.compile(r"file-index\.(?P<kind>.+)\.columns")
INDEX_SETTING = re.compile(r"file-index\.(?P<kind>[^.]+)\.(?P<columns>[^.]+)\.(?!columns$)[^.]+")
_FIELD_SETTING = re.compile(r"fields\.(?!default-aggregate-function$)(?P<columns>[^.]*)(\..*)?")
_OF_COLUMNS = ("field.", "spark-de.derived.", "spark-de.index.", "spark-de.source", "spark-de.parent")


def columns_in_key(key: str) -> tuple[str, ...]:
    match = _FIELD_SETTING.fullmatch(key) or INDEX_SETTING.fullmatch(key)
    return tuple(match["columns"].split(",")) if match else ()


def columns_in_value(key: str, value: str) -> tuple[str, ...]:
    return options.names(value) if key in _LISTS or INDEX_COLUMNS.fullmatch(key) else ()


def describes_columns(key: str) -> bool:
    """Whether an option means something only beside the columns that it was set for."""
    is_list = key in _LISTS or key.endswith(_UNCHECKED_LISTS) or INDEX_COLUMNS.fullmatch(key) is not None
    return is_list or bool(columns_in_key(key)) or key.startswith(_OF_COLUMNS)


def column_of(entry: str) -> str:
    """A file index may name one key of a map, as `column[key]`."""
    return entry.partition("[")[0] if entry.endswith("]") else entry


def follow(stored: Mapping[str, str], old: str, new: str | None) -> dict[str, str]:
    """The options after a column was renamed, or dropped if `new` is None."""

    def followed(entries: tuple[str, ...]) -> str:
        kept = []
        for entry in entries:
            if old not in (entry, column_of(entry)):
                kept.append(entry)
            elif new is not None:
                kept.append(new + entry.removeprefix(old))
        return ",".join(kept)

    result = {}
    for key, value in stored.items():
        in_value = columns_in_value(key, value)
        if key.endswith(_UNCHECKED_LISTS):
            in_value = options.names(value)
        if in_value and not (value := followed(in_value)):
            continue
        if key.startswith(f"fields.{old}."):  # a name with a dot, too
            if new is not None:
                result[f"fields.{new}.{key.removeprefix(f'fields.{old}.')}"] = value
        elif key == f"field.{old}.vector-dim":
            if new is not None:
                result[f"field.{new}.vector-dim"] = value
        elif match := _FIELD_SETTING.fullmatch(key) or INDEX_SETTING.fullmatch(key):
            if columns := followed(columns_in_key(key)):
                result[key[: match.start("columns")] + columns + key[match.end("columns") :]] = value
        else:
            result[key] = value
    return result
