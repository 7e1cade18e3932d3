"""The in-process kinds of data that writes accept, as Arrow tables and streams of plain columns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import DataType
from spark_de.values import large
from spark_de.values.columns import is_column, is_from, to_column
from spark_de.values.plain import is_plain, owned

#: Column types by lower-case name.
_Types = Mapping[str, DataType]


def as_arrow(data: Any, schema: Schema) -> pa.Table | pa.RecordBatchReader:
    """A pyarrow Table, batch or reader, a pandas or Polars DataFrame, a dict of columns, or any Arrow stream.

    `schema` is that of the table, which settles what the values alone leave open.
    """
    types = {field.name.lower(): field.type for field in schema.fields}
    try:
        if (columns := named_columns(data)) is not None:
            return _table(columns + _index_levels(data), types)
        if isinstance(data, pa.RecordBatchReader):
            return _stream(data, types)
        if hasattr(data, "__arrow_c_stream__"):
            return _stream(pa.RecordBatchReader.from_stream(data), types)
    except InvalidInput:
        raise
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise InvalidInput(f"The data cannot be turned into Arrow columns: {error}") from error
    raise InvalidInput(
        f"Cannot write a {type(data).__name__}. Pass a Spark, pandas or Polars DataFrame, a dict of columns, "
        "or a pyarrow Table or reader."
    )


def as_table(data: Any, schema: Schema) -> pa.Table:
    source = as_arrow(data, schema)
    return source if isinstance(source, pa.Table) else source.read_all()


def named_columns(data: Any) -> list[tuple[str, Any]] | None:
    """The columns of a table, a DataFrame or a dict; None for anything else."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        return list(zip(data.schema.names, data.columns, strict=True))
    if isinstance(data, Mapping) or is_from("pandas", data, "DataFrame"):
        return [(str(name), values) for name, values in data.items()]
    if is_from("polars", data, "DataFrame"):
        return [(series.name, series) for series in data.get_columns()]
    return None


def _index_levels(data: Any) -> list[tuple[str, Any]]:
    """A named level of a pandas index is a column, unless the frame has that column already."""
    if not is_from("pandas", data, "DataFrame"):
        return []
    names = [name for name in data.index.names if name is not None and name not in data.columns]
    return [(str(name), data.index.get_level_values(name)) for name in names]


def _table(columns: list[tuple[str, Any]], types: _Types) -> pa.Table:
    arrays = []
    for name, values in columns:
        if not is_column(values):
            raise InvalidInput(
                f"`{name}` is a single {type(values).__name__}. Pass a list with a value for each row."
            )
        arrays.append(to_column(values, types.get(name.lower()), name))
    table = pa.table(arrays, names=[name for name, _ in columns])
    if all(column.get_total_buffer_size() <= 4 * large.MOST_BYTES for column in table.columns):
        return table
    return pa.Table.from_batches(
        [part for batch in table.to_batches() for part in large.cut(batch)], table.schema
    )


def _stream(reader: pa.RecordBatchReader, types: _Types) -> pa.RecordBatchReader:
    """Each batch is copied before the next is asked for, since its maker may fill the same buffers again."""
    schema = pa.schema(
        field if is_plain(field.type) else field.with_type(_plain_type(field, types))
        for field in reader.schema
    )

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in reader:
            pairs = zip(schema.names, batch.columns, strict=True)
            columns = [to_column(column, types.get(name.lower()), name) for name, column in pairs]
            for part in large.cut(pa.record_batch(columns, schema=schema)):
                yield pa.record_batch([owned(column) for column in part.columns], schema=schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _plain_type(field: pa.Field, types: _Types) -> pa.DataType:
    return to_column(pa.nulls(0, field.type), types.get(field.name.lower()), field.name).type
