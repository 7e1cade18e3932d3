"""The codec of manifest lists, which name the manifests of a snapshot."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from spark_de.format.metadata import avro
from spark_de.format.metadata.avro import array, maybe, record
from spark_de.format.metadata.avro_columns import other_column, read_columns
from spark_de.format.metadata.avro_encode import write_columns
from spark_de.format.metadata.manifest import Manifest
from spark_de.format.metadata.manifest_fields import (
    check_fields,
    read_stats_column,
    stats_columns,
    stats_record,
)
from spark_de.format.metadata.tuples import make_all

_BOUNDS = ("_MIN_BUCKET", "_MAX_BUCKET", "_MIN_LEVEL", "_MAX_LEVEL")
_MANIFEST = record(
    "Manifest",
    _VERSION="int",
    _FILE_NAME="string",
    _FILE_SIZE="long",
    _NUM_ADDED_FILES="long",
    _NUM_DELETED_FILES="long",
    _PARTITION_STATS=stats_record("PartitionStats"),
    _SCHEMA_ID="long",
    **dict.fromkeys(_BOUNDS, maybe("int")),
    _MIN_ROW_ID=maybe("long"),
    _MAX_ROW_ID=maybe("long"),
    _TOTAL_BUCKETS=maybe("int"),
    _EXTRA_FILES=maybe(array("string")),
)


def decode_manifest_list(data: bytes) -> list[Manifest]:
    columns = read_columns(data, _likely_manifests)
    check_fields(columns, _MANIFEST, 2, "manifest lists")
    row_ids = zip(columns.values("_MIN_ROW_ID"), columns.values("_MAX_ROW_ID"), strict=True)
    manifests = make_all(
        Manifest,
        columns.values("_FILE_NAME"),
        columns.values("_FILE_SIZE"),
        columns.values("_NUM_ADDED_FILES"),
        columns.values("_NUM_DELETED_FILES"),
        read_stats_column(columns, "_PARTITION_STATS"),
        columns.values("_SCHEMA_ID"),
        [None if first is None or last is None else range(first, last + 1) for first, last in row_ids],
        zip(*map(columns.values, _BOUNDS), strict=True),
        columns.values("_TOTAL_BUCKETS"),
        columns.values("_EXTRA_FILES"),
        other_column(columns, _MANIFEST),
    )
    return list(manifests)


def _likely_manifests(data: np.ndarray) -> np.ndarray:
    """A row starts with version 2, the length of the manifest's name, and that name."""
    return np.array(
        [found.start() for found in re.finditer(rb"\x04.manifest-", data.data, re.DOTALL)], np.int64
    )


def encode_manifest_list(manifests: Sequence[Manifest]) -> bytes:
    others = [each.other for each in manifests]
    columns = {
        "_VERSION": [2] * len(manifests),
        "_FILE_NAME": [each.name for each in manifests],
        "_FILE_SIZE": [each.size for each in manifests],
        "_NUM_ADDED_FILES": [each.added for each in manifests],
        "_NUM_DELETED_FILES": [each.deleted for each in manifests],
        "_PARTITION_STATS": stats_columns([each.partition_stats for each in manifests]),
        "_SCHEMA_ID": [each.schema_id for each in manifests],
        **{
            name: [each.buckets_and_levels[index] for each in manifests] for index, name in enumerate(_BOUNDS)
        },
        "_MIN_ROW_ID": [None if each.rows is None else each.rows.start for each in manifests],
        "_MAX_ROW_ID": [None if each.rows is None else each.rows.stop - 1 for each in manifests],
        "_TOTAL_BUCKETS": [each.total_buckets for each in manifests],
        "_EXTRA_FILES": [each.extra_files for each in manifests],
        **avro.other_columns(others),
    }
    return write_columns(avro.extended(_MANIFEST, others), columns)
