"""The in-process kinds of data that writes accept."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from spark_de.errors import InvalidInput


def as_arrow(data: Any) -> pa.Table | pa.RecordBatchReader:
    """A pyarrow Table, batch or reader, a pandas DataFrame, a dict of columns, or any Arrow stream."""
    pandas = sys.modules.get("pandas")
    try:
        if isinstance(data, pa.Table | pa.RecordBatchReader):
            return data
        if pandas and isinstance(data, pandas.DataFrame):
            named_index = any(name is not None for name in data.index.names)
            return pa.Table.from_pandas(data, preserve_index=named_index).replace_schema_metadata()
        if isinstance(data, pa.RecordBatch | Mapping):
            return pa.table(data)
        if hasattr(data, "__arrow_c_stream__"):
            return pa.RecordBatchReader.from_stream(data)
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise InvalidInput(f"The data cannot be turned into Arrow columns: {error}") from error
    raise InvalidInput(
        f"Cannot write a {type(data).__name__}. Pass a Spark or pandas DataFrame, or a pyarrow Table or reader."
    )


def as_table(data: Any) -> pa.Table:
    source = as_arrow(data)
    return source if isinstance(source, pa.Table) else source.read_all()
