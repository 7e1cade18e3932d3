"""The index manifest: the complete list of a snapshot's deletion files and global index files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from spark_de.format.metadata import avro
from spark_de.format.metadata.avro import array, maybe, record
from spark_de.format.metadata.avro_encode import write_rows
from spark_de.format.metadata.manifest import Partition
from spark_de.format.metadata.manifest_fields import check_version
from spark_de.format.types import DataType

DELETION_VECTORS = "DELETION_VECTORS"


class VectorSlot(NamedTuple):
    """Where the deletion vector of one data file lies in a deletion file."""

    data_file: str
    offset: int
    length: int
    cardinality: int | None


class Coverage(NamedTuple):
    """What a global index file covers. Row ids inside it are relative to `rows.start`."""

    rows: range
    field_id: int
    extra_field_ids: tuple[int, ...] | None = None
    index_meta: bytes | None = None
    source_meta: bytes | None = None
    other: avro.Other = ()

    @property
    def field_ids(self) -> tuple[int, ...]:
        return (self.field_id, *(self.extra_field_ids or ()))


class IndexFile(NamedTuple):
    partition: Partition
    kind: str
    name: str
    size: int
    row_count: int
    slots: tuple[VectorSlot, ...] | None = None
    covers: Coverage | None = None
    bucket: int = 0
    external_path: str | None = None
    other: avro.Other = ()


_COVERAGE = record(
    "GlobalIndex",
    _ROW_RANGE_START="long",
    _ROW_RANGE_END="long",
    _INDEX_FIELD_ID="int",
    _EXTRA_FIELD_IDS=maybe(array("int")),
    _INDEX_META=maybe("bytes"),
    _SOURCE_META=maybe("bytes"),
)


def _definition(coverage: avro.Definition) -> avro.Definition:
    slot = record("DeletionRange", f0="string", f1="int", f2="int", _CARDINALITY=maybe("long"))
    return record(
        "IndexManifestEntry",
        _VERSION="int",
        _KIND="int",
        _PARTITION="bytes",
        _BUCKET="int",
        _INDEX_TYPE="string",
        _FILE_NAME="string",
        _FILE_SIZE="long",
        _ROW_COUNT="long",
        _DELETIONS_VECTORS_RANGES=maybe(array(maybe(slot))),
        _EXTERNAL_PATH=maybe("string"),
        _GLOBAL_INDEX=maybe(coverage),
    )


def decode_index_manifest(data: bytes, partition_types: Sequence[DataType]) -> list[IndexFile]:
    definition, rows = avro.read(data)
    unknown = avro.unknown_fields(definition, _definition(_COVERAGE))
    unknown_coverage = avro.unknown_fields(avro.member(definition, "_GLOBAL_INDEX"), _COVERAGE)
    files: dict[str, IndexFile] = {}
    for row in rows:
        check_version(row["_VERSION"], 1, "index manifests")
        slots = row.get("_DELETIONS_VECTORS_RANGES")
        covers = row.get("_GLOBAL_INDEX")
        if row["_KIND"] != 0:
            files.pop(row["_FILE_NAME"], None)
            continue
        files[row["_FILE_NAME"]] = IndexFile(
            Partition.decode(row["_PARTITION"], partition_types),
            row["_INDEX_TYPE"],
            row["_FILE_NAME"],
            row["_FILE_SIZE"],
            row["_ROW_COUNT"],
            None if slots is None else tuple(map(_read_slot, slots)),
            covers and _read_coverage(covers, unknown_coverage),
            row["_BUCKET"],
            row.get("_EXTERNAL_PATH"),
            avro.other_values(row, unknown),
        )
    return list(files.values())


def _read_slot(row: dict[str, Any]) -> VectorSlot:
    return VectorSlot(row["f0"], row["f1"], row["f2"], row.get("_CARDINALITY"))


def _read_coverage(row: dict[str, Any], unknown: list[tuple[str, str]]) -> Coverage:
    extra = row.get("_EXTRA_FIELD_IDS")
    return Coverage(
        range(row["_ROW_RANGE_START"], row["_ROW_RANGE_END"] + 1),
        row["_INDEX_FIELD_ID"],
        None if extra is None else tuple(extra),
        row.get("_INDEX_META"),
        row.get("_SOURCE_META"),
        avro.other_values(row, unknown),
    )


def encode_index_manifest(files: Sequence[IndexFile]) -> bytes:
    coverage = avro.extended(_COVERAGE, (file.covers.other for file in files if file.covers))
    definition = avro.extended(_definition(coverage), (file.other for file in files))
    return write_rows(definition, [_row(file) for file in files])


def _row(file: IndexFile) -> dict[str, Any]:
    slots = [dict(zip(("f0", "f1", "f2", "_CARDINALITY"), slot, strict=True)) for slot in file.slots or ()]
    covers = file.covers and {
        "_ROW_RANGE_START": file.covers.rows.start,
        "_ROW_RANGE_END": file.covers.rows.stop - 1,
        "_INDEX_FIELD_ID": file.covers.field_id,
        "_EXTRA_FIELD_IDS": file.covers.extra_field_ids,
        "_INDEX_META": file.covers.index_meta,
        "_SOURCE_META": file.covers.source_meta,
        **avro.other_items(file.covers.other),
    }
    return {
        "_VERSION": 1,
        "_KIND": 0,
        "_PARTITION": file.partition.stored,
        "_BUCKET": file.bucket,
        "_INDEX_TYPE": file.kind,
        "_FILE_NAME": file.name,
        "_FILE_SIZE": file.size,
        "_ROW_COUNT": file.row_count,
        "_DELETIONS_VECTORS_RANGES": None if file.slots is None else slots,
        "_EXTERNAL_PATH": file.external_path,
        "_GLOBAL_INDEX": covers,
        **avro.other_items(file.other),
    }
