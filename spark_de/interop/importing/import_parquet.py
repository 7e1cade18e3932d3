"""Parquet files as Arrow batches, with `name=value` folders as columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from spark_de.errors import InvalidInput
from spark_de.format.nested import leaf_arrays
from spark_de.interop.adopt.obstacles import check_calendar
from spark_de.interop.adopt.partitions import partition_values
from spark_de.interop.importing.parquet_meaning import Meaning
from spark_de.storage import Store

_BATCH_ROWS = 65_536
_BATCH_BYTES = 64 << 20


def read_parquet(store: Store, paths: Sequence[str]) -> tuple[pa.RecordBatchReader, list[str]]:
    """The rows, and the columns that came from folder names."""
    unit = _int96_unit(store, paths)
    schema = None
    for path in paths:
        with _opened(store, path, unit) as file:
            check_calendar(file, store.url(path))
            own = Meaning(file).schema
            if schema is not None:  # a column that some file lacks is NULL there
                common = set(schema.names) & set(own.names)
                merged = pa.unify_schemas([schema, own], promote_options="permissive")
                own = pa.schema(
                    [field if field.name in common else field.with_nullable(True) for field in merged]
                )
            schema = own
    assert schema is not None
    folders = [partition_values(path) for path in paths]
    folder_names = list(dict.fromkeys(name for each in folders for name in each))
    partitions = {n: _typed([each.get(n) for each in folders]) for n in folder_names if n not in schema.names}
    whole = pa.schema([*schema, *((name, values.type) for name, values in partitions.items())])

    def batches() -> Iterator[pa.RecordBatch]:
        for index, path in enumerate(paths):
            with _opened(store, path, unit) as file:
                for batch in Meaning(file).batches(_batch_rows(file.metadata)):
                    columns = [
                        batch[field.name].cast(field.type)
                        if field.name in batch.schema.names
                        else pa.nulls(len(batch), field.type)
                        for field in schema
                    ]
                    columns += [pa.repeat(values[index], len(batch)) for values in partitions.values()]
                    yield pa.record_batch(columns, schema=whole)

    return pa.RecordBatchReader.from_batches(whole, batches()), folder_names


def _int96_unit(store: Store, paths: Sequence[str]) -> str:
    """INT96 holds nanoseconds of any year, and Arrow only one or the other. It cuts or wraps without a word."""
    has_nanos = False
    has_far_years = False
    for path in paths:
        with _opened(store, path, "us") as coarse, _opened(store, path, "ns") as fine:
            leaves = [coarse.schema.column(index) for index in range(len(coarse.schema))]
            columns = [leaf.path for leaf in leaves if leaf.physical_type == "INT96"]
            if not columns:
                continue
            for micros, nanos in zip(_ticks(coarse, columns), _ticks(fine, columns), strict=True):
                has_nanos |= bool((nanos != micros * 1000).any())  # both wrap alike
                has_far_years |= bool((abs(micros) >= 2**63 // 1000).any())
    if has_nanos and has_far_years:
        raise InvalidInput(
            "The INT96 timestamps have both nanoseconds and years outside 1678 to 2261, which cannot be read "
            "together. Round them to microseconds first."
        )
    return "ns" if has_nanos else "us"


def _ticks(file: pq.ParquetFile, columns: list[str]) -> Iterator[np.ndarray]:
    for batch in file.iter_batches(_BATCH_ROWS, columns=columns):
        for array in leaf_arrays(batch.to_struct_array()):
            if pa.types.is_timestamp(array.type):
                yield array.drop_null().cast(pa.int64()).to_numpy()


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
def _opened(store: Store, path: str, unit: str) -> Iterator[pq.ParquetFile]:
    try:
        with store.open_input(path) as source:
            yield pq.ParquetFile(
                source, coerce_int96_timestamp_unit=unit, pre_buffer=False, buffer_size=1 << 20
            )
    except pa.ArrowTypeError as error:
        raise InvalidInput(
            f"{store.url(path)} does not match the files before it ({error}). Import it on its own."
        ) from None
    except (pa.ArrowException, OSError) as error:
        raise InvalidInput(
            f"Cannot read {store.url(path)} as Parquet ({error}). For another kind of file pass --format."
        ) from None
