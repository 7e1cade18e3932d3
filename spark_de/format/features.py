"""The one gate: Paimon's rules for a table, and the features that spark-de refuses by name."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from spark_de.errors import InvalidInput, Unsupported
from spark_de.format import options
from spark_de.format.metadata.manifest import DataFile
from spark_de.format.metadata.schema import Schema
from spark_de.format.options import external_paths, java_rules, java_values
from spark_de.format.types import BINARIES, ORDERED, SYSTEM_FIELDS, DataType, Field
from spark_de.storage.options import is_credential

#: The Parquet codec for each `file.compression`. Java's Parquet reader needs further jars for LZO and Brotli.
_CODECS = {
    **dict.fromkeys(("zstd", "zstandard", "bzip2", "xz", "brotli"), "zstd"),
    **dict.fromkeys(("snappy", "lzo"), "snappy"),
    **dict.fromkeys(("gzip", "zlib", "deflate"), "gzip"),
    **dict.fromkeys(("lz4", "lz4_raw"), "lz4"),
    **dict.fromkeys(("none", "uncompressed", "null"), "none"),
}
_FORMATS = {"normal": ("parquet", "orc", "avro"), "blob": ("blob",), "vector": ("parquet", "vortex", "lance")}
_RESERVED = {f.name.lower() for f in SYSTEM_FIELDS} | {"_value_kind", "_level", "rowkind"}
_MOST_PARQUET_LEVELS = 98  # Arrow stops at 100, counting the root and the leaf

# Options whose meaning we would get wrong, unless they are absent or have the value given here.
_FOR_READING = {"type": "table", "chain-table.enabled": "false"}
#: With these, Java reads other rows than those of the latest snapshot, unless they have one of these values.
_CHOOSING_ROWS: dict[str, tuple[str, ...]] = {
    "scan.mode": ("default", "latest-full", "full", "latest"),
    **dict.fromkeys(("scan.fallback-branch", "scan.primary-branch"), ("",)),
    **dict.fromkeys(
        ("scan.snapshot-id", "scan.tag-name", "scan.version", "scan.watermark", "scan.bucket"), ()
    ),
    **dict.fromkeys(("scan.timestamp", "scan.timestamp-millis"), ()),
    **dict.fromkeys(("scan.creation-time-millis", "scan.file-creation-time-millis"), ()),
    **dict.fromkeys(("incremental-between", "incremental-between-timestamp", "incremental-to-auto-tag"), ()),
}
_FOR_WRITING = {
    "query-auth.enabled": "false",
    "lock.enabled": "false",
    "metastore.partitioned-table": "false",
    "metastore.tag-to-partition": "",
    "metadata.iceberg.storage": "disabled",
    "commit.callbacks": "",
    "clustering.incremental": "false",
    "data-evolution.compaction.rewrite-row-ids": "false",
}


def _refuse(feature: str, verb: str) -> Unsupported:
    return Unsupported(f"spark-de cannot {verb} {feature}. Use Apache Paimon's own connector for that.")


def _check_options(schema: Schema, allowed: dict[str, str], verb: str) -> None:
    for key, value in allowed.items():
        if schema.options.get(key, value).lower() != value:
            raise _refuse(f"a table with `{key}` = {schema.options[key]!r}", verb)


def check_readable(schema: Schema) -> None:
    if schema.primary_keys:
        raise _refuse(f"a table with a primary key ({', '.join(schema.primary_keys)})", "open")
    if schema.other.get("version", 3) > 3:
        raise _refuse(f"version {schema.other['version']} of Paimon's schema files", "read")
    _check_options(schema, _FOR_READING, "read")


def options_choosing_rows(schema: Schema, branch: str | None) -> list[str]:
    harmless = _CHOOSING_ROWS | {"branch": ("main", (branch or "main").lower())}
    return [
        key
        for key, value in schema.options.items()
        if key in harmless and value.strip().lower() not in harmless[key]
    ]


def check_scannable(schema: Schema, branch: str | None) -> None:
    """Only reading rows is refused, so that the option can be removed."""
    if keys := options_choosing_rows(schema, branch):
        key = keys[0]
        raise Unsupported(
            f"The table stores `{key}` = {schema.options[key]!r}, with which Apache Paimon reads other rows than "
            f'the latest. Remove it with set_options({{"{key}": None}}), and give each read its version or branch.'
        )


def unsupported_column(schema: Schema, field: Field) -> str | None:
    """The column in words, if spark-de can neither read nor write it."""
    if field.type.has_blobs and not field.type.is_blob_column:
        return f"the column `{field.name}` of type {field.type}, which nests BLOBs"
    if schema.options.get(f"fields.{field.name}.map.storage-layout", "default").lower() != "default":
        return f"the shredded map column `{field.name}`"
    return None


def unwritable_column(schema: Schema, field: Field) -> str | None:
    """The column in words, if spark-de cannot write it. Files that it has may still be readable."""
    if field.id in schema.vector_ids and not writes_vector_files(schema):
        return f"the column `{field.name}` into vector files of the kind {options.VECTOR_FORMAT(schema.options)!r}"
    return unsupported_column(schema, field)


def writes_vector_files(schema: Schema) -> bool:
    return options.VECTOR_FORMAT(schema.options) in (None, *_FORMATS["vector"])


def check_columns(schema: Schema, fields: Iterable[Field], verb: str) -> None:
    """Refuse single columns, so that the rest of their table stays usable."""
    lacking = unwritable_column if verb == "write" else unsupported_column
    for field in fields:
        if column := lacking(schema, field):
            raise _refuse(column, verb)
        if verb == "write":
            _check_depth(field)


def _check_depth(field: Field) -> None:
    if _parquet_levels(field.type) > _MOST_PARQUET_LEVELS:
        raise InvalidInput(
            f"`{field.name}` nests deeper than Parquet readers allow: {_MOST_PARQUET_LEVELS} levels, of which "
            "an array or a map takes two. Flatten it."
        )


def _parquet_levels(of: DataType) -> int:
    if of.element is not None:
        return 2 + max(_parquet_levels(part) for part in (of.key, of.element) if part)
    if of.fields:
        return 1 + max(_parquet_levels(member.type) for member in of.fields)
    return 1 if of.kind == "VARIANT" else 0


def parquet_codec(schema: Schema) -> str:
    if codec := _CODECS.get(options.COMPRESSION(schema.options)):
        return codec
    raise _refuse(f"files with `file.compression` = {schema.options['file.compression']!r}", "write")


def is_readable(file: DataFile) -> bool:
    return file.format in _FORMATS[file.kind]


def check_file(file: DataFile) -> None:
    if not is_readable(file):
        raise _refuse(f"files of the kind .{file.format}, such as {file.name}", "read")


def check_writable(schema: Schema) -> None:
    check_readable(schema)
    _check_options(schema, _FOR_WRITING, "write")
    if options.BUCKET(schema.options) != -1:
        raise _refuse(f"a bucketed table (`bucket` = {schema.options['bucket']})", "write")
    if options.ROW_TRACKING(schema.options) != options.DATA_EVOLUTION(schema.options):
        raise _refuse(
            "a table that has only one of `row-tracking.enabled` and `data-evolution.enabled`", "write"
        )
    for field in schema.partition_fields:
        if field.type.kind in BINARIES:
            raise _refuse(f"a table partitioned by the binary column `{field.name}`", "write")


def check_evolvable(schema: Schema) -> None:
    """Changing existing rows needs row ids and column files."""
    check_writable(schema)
    if not options.DATA_EVOLUTION(schema.options):
        raise Unsupported(
            "This is a plain append table: changing its rows needs `row-tracking.enabled` and "
            "`data-evolution.enabled`, which are fixed when a table is created. Copy it into a new table."
        )


def check_deletable(schema: Schema) -> None:
    if not options.DELETION_VECTORS(schema.options):
        raise InvalidInput(
            "Deleting single rows needs deletion vectors. "
            'Turn them on with set_options({"deletion-vectors.enabled": "true"}).'
        )


def checked(schema: Schema, before: Schema | None = None) -> Schema:
    """`schema` as it is to be stored. A fault that `before` has too is let through, or none could be mended."""
    schema = replace(schema, options=java_values.respelled(schema.options))
    _check_no_credentials(schema, before)
    _check_definition(schema)
    _check_chosen_formats(schema, before)
    known = java_rules.faults(before) if before else []
    for fault in java_rules.faults(schema):
        if fault not in known:
            raise InvalidInput(
                f"The option `{fault.key}` {fault.reason}. Java Paimon could not use the table then, so correct "
                "or remove it."
            )
    for key in options_choosing_rows(schema, None):
        if before is None or before.options.get(key) != schema.options[key]:
            raise Unsupported(
                f"spark-de cannot read a table that stores `{key}`. Give each read its version or branch instead."
            )
    return schema


def _check_no_credentials(schema: Schema, before: Schema | None) -> None:
    """First, since the other checks quote values. A declared column's SQL may hold any text."""
    old = before.options if before else {}
    for key, value in schema.options.items():
        is_ours = key.startswith("spark-de.") and key != options.ALLOWED_LOCATIONS.key
        if not is_ours and old.get(key) != value and is_credential(key, value):
            raise InvalidInput(
                f"The option `{key}` looks like a credential or a storage setting, and every reader of the table "
                "would see it. Give it in `storage_options`, which the paimon_de format calls `storageOptions`. If "
                "it is neither, choose another name."
            )


def _check_chosen_formats(schema: Schema, before: Schema | None) -> None:
    """Another engine may choose what spark-de cannot write, but spark-de itself does not."""
    old = before.options if before else {}
    changed = {key for key, value in schema.options.items() if old.get(key) != value}
    if options.COMPRESSION.key in changed:
        parquet_codec(schema)
    if options.VECTOR_FORMAT.key in changed and not writes_vector_files(schema):
        raise _refuse(f"vector files of the kind {schema.options['vector.file.format']!r}", "write")
    if any(key.startswith(options.EXTERNAL_PATHS.key) for key in changed):
        external_paths.weighted_roots(schema.options)


def _check_definition(schema: Schema) -> None:
    """The rules that every schema we write must keep."""
    for option in options.ALL:
        option(schema.options)
    if "primary-key" in schema.options:
        raise _refuse("a table with a primary key", "create")
    check_writable(schema)
    _check_names(schema.fields)
    for field in schema.fields:
        if field.name.lower() in _RESERVED or field.name.startswith("_KEY_"):
            raise InvalidInput(f"Paimon reserves the column name `{field.name}`. Rename or drop that column.")
        _check_depth(field)
        for part in field.type.walk():
            _check_names(part.fields)
    for field in schema.partition_fields:
        if field.type.kind not in ORDERED:
            raise InvalidInput(f"`{field.name}` has the type {field.type} and cannot be a partition column.")
    if len(set(schema.partition_keys)) < len(schema.partition_keys):
        raise InvalidInput(f"A partition column is listed twice in {', '.join(schema.partition_keys)}.")
    if not schema.normal_fields:
        raise InvalidInput(
            "A table needs a column that is not stored in BLOB or vector files. Add an id column."
        )
    if schema.blob_ids or schema.vector_ids:
        check_evolvable(schema)


def _check_names(fields: Iterable[Field]) -> None:
    seen = set()
    for field in fields:
        if not field.name.strip():
            raise InvalidInput("A column needs a name that is not blank.")
        if field.name.lower() in seen:
            raise InvalidInput(f"There is already a column `{field.name}` (letter case does not count).")
        seen.add(field.name.lower())
