"""Parquet files as Arrow batches, with `name=value` folders as columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from spark_de.errors import InvalidInput
from spark_de.storage import Store

_BATCH_ROWS = 65_536
_BATCH_BYTES = 64 << 20


def partition_values(path: str) -> dict[str, str | None]:
    """The `name=value` folders of a relative path."""
    pairs = (map(unquote, folder.split("=", 1)) for folder in path.split("/")[:-1] if "=" in folder)
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}


def read_parquet(store: Store, paths: Sequence[str]) -> pa.RecordBatchReader:
    schema = None
    for path in paths:
        with _opened(store, path) as file:
            own = file.schema_arrow.remove_metadata()
            if schema is not None:  # a column that some file lacks is NULL there
                common = set(schema.names) & set(own.names)
                merged = pa.unify_schemas([schema, own], promote_options="permissive")
                own = pa.schema(
                    [field if field.name in common else field.with_nullable(True) for field in merged]
                )
            schema = own
    assert schema is not None
    folders = [partition_values(path) for path in paths]
    partitions = {
        name: _typed([each.get(name) for each in folders])
        for name in dict.fromkeys(name for each in folders for name in each)
        if name not in schema.names
    }
    whole = pa.schema([*schema, *((name, values.type) for name, values in partitions.items())])

    def batches() -> Iterator[pa.RecordBatch]:
        for index, path in enumerate(paths):
            with _opened(store, path) as file:
                for batch in file.iter_batches(_batch_rows(file.metadata)):
                    columns = [
                        batch[field.name].cast(field.type)
                        if field.name in batch.schema.names
                        else pa.nulls(len(batch), field.type)
                        for field in schema
                    ]
                    columns += [pa.repeat(values[index], len(batch)) for values in partitions.values()]
                    yield pa.record_batch(columns, schema=whole)

    return pa.RecordBatchReader.from_batches(whole, batches())


def _batch_rows(metadata: pq.FileMetaData) -> int:
    size = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
    return max(1, min(_BATCH_ROWS, metadata.num_rows * _BATCH_BYTES // max(1, size)))


def _typed(values: list[str | None]) -> pa.Array:
    """Integers or dates if that loses nothing, such as a leading zero."""
    text = pa.array(values, pa.string())
    for type_ in (pa.int64(), pa.date32()):
        with suppress(pa.ArrowInvalid):
            if text.null_count < len(text) and text.cast(type_).cast(pa.string()) == text:
                return text.cast(type_)
    return text


@contextmanager
def _opened(store: Store, path: str) -> Iterator[pq.ParquetFile]:
    try:
        with store.open_input(path) as source:
            yield pq.ParquetFile(
                source, coerce_int96_timestamp_unit="us", pre_buffer=False, buffer_size=1 << 20
            )
    except pa.ArrowTypeError as error:
        raise InvalidInput(
            f"{store.url(path)} does not match the files before it ({error}). Import it on its own."
        ) from None
    except (pa.ArrowException, OSError) as error:
        raise InvalidInput(
            f"Cannot read {store.url(path)} as Parquet ({error}). For another kind of file pass --format."
        ) from None
