"""The copy of its keys that a table keeps for each adopted file. It tells the rows apart once the file is gone."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from spark_de.format.arrow_types import arrow_schema, field_from_arrow
from spark_de.format.metadata import adopted
from spark_de.format.metadata.manifest import DataFile
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import Field
from spark_de.layout.contents import Contents, GroupFile
from spark_de.layout.groups import RangeGroup
from spark_de.storage import Store
from spark_de.storage.damage import reading


def keys_path(file: DataFile) -> str:
    return f"{adopted.FOLDER}/keys-{file.name}"


def encode_keys(keys: pa.Table) -> bytes:
    copy = io.BytesIO()
    pq.write_table(keys, copy, compression="zstd", use_dictionary=False, write_page_checksum=True)
    return copy.getvalue()


def read_keys(store: Store, keys: Sequence[Field], file: DataFile) -> pa.Table:
    """Of every row of the file, under the names and the types that `keys` have now."""
    path = keys_path(file)
    with reading(store, path), store.open_input(path) as stream:
        stored = pq.read_table(stream, page_checksum_verification=True)
        layout = arrow_schema(keys)
        return stored.rename_columns(layout.names).cast(layout)


def can_stand_in(schema: Schema, group: RangeGroup, fields: Sequence[Field]) -> bool:
    """Whether a read of `fields` needs the source's file, and for its keys alone."""
    if not group.is_adopted:
        return False
    stored = (field for field in fields if field.name not in schema.partition_keys)
    needed = {field.id for field in stored if group.normal[-1] in group.providers(field)}
    return bool(needed) and needed.issubset(field.id for field in adopted.key_fields(schema))


def with_key_copy(store: Store, schema: Schema, group: RangeGroup, fields: Sequence[Field]) -> RangeGroup:
    """For reading `fields`: with the copy in the place of the source's file, if it can stand in."""
    if not can_stand_in(schema, group, fields):
        return group
    source = group.normal[-1]
    key_ids = [field.id for field in adopted.key_fields(schema)]
    path = keys_path(source.file)
    with reading(store, path), store.open_input(path) as stream:
        size = stream.size()
        columns = pq.read_schema(stream)
    held = {key: replace(field_from_arrow(each), id=key) for key, each in zip(key_ids, columns, strict=True)}
    file = source.file.changed(name=path.rpartition("/")[2], size=size, external_path=store.url(path))
    return replace(group, normal=(*group.normal[:-1], GroupFile(file, Contents(held))))
