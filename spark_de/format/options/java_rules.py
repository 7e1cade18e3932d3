"""What keeps Java Paimon from opening a table. It validates the latest schema every time that it loads one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from spark_de.format import options
from spark_de.format.metadata.schema import Schema
from spark_de.format.options import column_options
from spark_de.format.options.java_values import parser_of
from spark_de.format.types import BINARIES, FLOATS, INTEGERS, ORDERED, TEXTS, TIMESTAMPS, DataType

#: Java takes these only with a primary key or buckets, unless they have the value given here.
_NEED_A_KEY = {
    "bucket-key": None,
    "full-compaction.delta-commits": None,
    "changelog-producer": "none",
    "primary-key.nullable": "false",
    "streaming-read-overwrite": "false",
    "sequence.snapshot-ordering": "false",
    "table-read.sequence-number.enabled": "false",
    "pk-clustering-override": "false",
    **{f"pk-{kind}.index.columns": None for kind in ("vector", "btree", "bitmap", "multivalue", "full-text")},
}
_MOMENTS = ("DATE", "TIME", *TIMESTAMPS)
#: The kinds of column that an option may name.
_KINDS = {
    "vector-field": ("VECTOR",),
    "blob-view-field": ("BLOB",),
    "blob-descriptor-field": ("BLOB",),
    "blob.stored-descriptor-fields": ("BLOB",),
    "record-level.time-field": ("INT", "BIGINT", *TIMESTAMPS),
}
_INDEXED_KINDS = {
    "bloom-filter": (*INTEGERS, *FLOATS, *TEXTS, *BINARIES, *_MOMENTS),
    "bitmap": ("BOOLEAN", *INTEGERS, *FLOATS, *TEXTS, *_MOMENTS),
    "bsi": ("DECIMAL", *INTEGERS, *_MOMENTS),
    "range-bitmap": ("BOOLEAN", "DECIMAL", *INTEGERS, *FLOATS, *TEXTS, *_MOMENTS),
}
_MOST_RANGE_DIGITS = {"DECIMAL": 18, **dict.fromkeys(TIMESTAMPS, 6)}
#: The codecs that Parquet lacks, and the formats that have them.
_FORMATS_OF_CODEC = {
    "zlib": ("orc",),
    **dict.fromkeys(("zstandard", "null", "xz"), ("avro",)),
    **dict.fromkeys(("deflate", "bzip2"), ("avro", "csv", "json", "text")),
}


class Fault(NamedTuple):
    key: str
    reason: str


def faults(schema: Schema) -> list[Fault]:
    found = []
    for key, value in schema.options.items():
        for check in (_value_faults, _column_faults, _file_index_faults):
            found += [Fault(key, reason) for reason in check(schema, key, value)]
    return [*found, *_combination_faults(schema), *_format_faults(schema)]


def _value_faults(schema: Schema, key: str, value: str) -> Iterator[str]:
    if key in _NEED_A_KEY and value.lower() != _NEED_A_KEY[key]:
        yield "is for tables with a primary key or buckets"
    elif parse := parser_of(key):
        try:
            parse(value)
        except ValueError as error:
            yield f"is {value!r}, but must be {error}"


def _column_faults(schema: Schema, key: str, value: str) -> Iterator[str]:
    in_key = column_options.columns_in_key(key)
    for entry in in_key + column_options.columns_in_value(key, value):
        name = column_options.column_of(entry) if key.startswith("file-index.") else entry
        if name not in schema.by_name:
            yield f"names `{name}`, which is not exactly the name of a column"
            continue
        kind = schema.by_name[name].type.kind
        if key in _KINDS and kind not in _KINDS[key]:
            yield f"names a column of the type {kind}, but takes only {', '.join(_KINDS[key])}"
        if key.startswith("fields.") and key.endswith(".map.storage-layout") and kind != "MAP":
            yield "names a column that is not a map"
        if key.startswith("fields.") and key.count(".") > 2 and len(in_key) == 1 and kind == "ROW":
            yield "names a member of a struct"


def _file_index_faults(schema: Schema, key: str, value: str) -> Iterator[str]:
    if setting := column_options.INDEX_SETTING.fullmatch(key):
        list_key = f"file-index.{setting['kind']}.columns"
        listed = options.names(schema.options.get(list_key, ""))
        if setting["columns"] not in (*listed, *map(column_options.column_of, listed)):
            yield f"is for a column that `{list_key}` does not list"
    if not (match := column_options.INDEX_COLUMNS.fullmatch(key)):
        return
    if match["kind"] not in _INDEXED_KINDS:
        yield f"names none of the file indexes {', '.join(_INDEXED_KINDS)}"
        return
    for entry in options.names(value):
        if (field := schema.by_name.get(column_options.column_of(entry))) is None:
            continue
        of = field.type
        if entry != field.name:
            if of.key is None or of.key.kind not in TEXTS:
                yield "names a key of a column that is not a map with text keys"
                continue
            of = of.item
        if of.kind not in _INDEXED_KINDS[match["kind"]]:
            yield f"names a column of the type {of.kind}, which that index does not take"
        elif match["kind"] == "range-bitmap" and of.size > _MOST_RANGE_DIGITS.get(of.kind, of.size):
            yield f"names a column of the type {of}, which has too many digits for that index"


def _combination_faults(schema: Schema) -> Iterator[Fault]:
    stored = schema.options
    least = stored.get(options.SNAPSHOTS_MIN.key, options.SNAPSHOTS_MIN.default)
    most = stored.get(options.SNAPSHOTS_MAX.key, "")
    for kind in ("snapshot", "changelog"):  # a changelog's bounds default to those of snapshots
        low = stored.get(f"{kind}.num-retained.min", least)
        high = stored.get(f"{kind}.num-retained.max", most)
        if low.isdecimal() and high.isdecimal() and int(low) > int(high):
            yield Fault(f"{kind}.num-retained.max", f"is below `{kind}.num-retained.min`, which is {low}")
    sequence = options.names(stored.get("sequence.field", ""))
    if len(set(sequence)) < len(sequence) or any(
        f"fields.{n}.aggregate-function" in stored for n in sequence
    ):
        yield Fault("sequence.field", "names a column twice, or one that is aggregated")
    is_first_row = stored.get("merge-engine", "").lower() == "first-row"
    if is_first_row and (sequence or options.DELETION_VECTORS(stored)):
        yield Fault(
            "merge-engine", "is first-row, which allows neither deletion vectors nor `sequence.field`"
        )
    if set(options.names(stored.get("blob-view-field", ""))) & set(options.DESCRIPTOR_FIELDS(stored)):
        yield Fault("blob-view-field", "names a column that `blob-descriptor-field` names too")
    if stored.get("manifest-sort.enabled", "").lower() == "true":
        if not schema.partition_keys and not options.DATA_EVOLUTION(stored):
            yield Fault("manifest-sort.enabled", "needs partitions")
        if stored.get("manifest-sort.partition-field", "") not in ("", *schema.partition_keys):
            yield Fault("manifest-sort.partition-field", "does not name a partition column")


def _format_faults(schema: Schema) -> Iterator[Fault]:
    """Java checks the columns against `file.format`, even though spark-de writes only Parquet."""
    name = schema.options.get("file.format", "parquet").lower()
    codec = options.COMPRESSION(schema.options)
    if name not in _FORMATS_OF_CODEC.get(codec, (name,)):
        yield Fault("file.compression", f"is {codec}, which is not a codec of {name} files")
    for field in schema.normal_fields:
        if not _format_holds(name, field.type):
            yield Fault("file.format", f"is {name}, which cannot hold a column of the type {field.type}")


def _format_holds(name: str, of: DataType) -> bool:
    if name != "parquet" and any(part.kind == "VARIANT" for part in of.walk()):
        return False
    if name == "csv":
        return of.kind in ORDERED
    if name == "json":
        return of.kind not in ("MULTISET", "BLOB")
    if name == "avro":
        return not any(part.kind in TIMESTAMPS and part.size > 6 for part in of.walk())
    if name == "orc":
        return not any(part.kind == "VECTOR" for part in of.walk())
    return name != "text" or of.kind == "STRING"
