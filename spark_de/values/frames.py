"""The way out to pandas. Arrow's own conversion is used only where it keeps every value."""

from __future__ import annotations

from datetime import date
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_de.format.arrow_types import is_list
from spark_de.format.nested import split_list

if TYPE_CHECKING:
    import pandas as pd


def to_pandas(table: pa.Table) -> pd.DataFrame:
    import pandas as pd

    exact = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if (values := _exact_column(column)) is not None:
            exact[name] = values
    usual = table.drop_columns(list(exact)).to_pandas()
    if not exact:
        return usual
    columns = {name: exact[name] if name in exact else usual[name] for name in table.column_names}
    return pd.DataFrame(columns, copy=False)


def _exact_column(column: pa.ChunkedArray) -> Any:
    """None if Arrow's own conversion will do."""
    import pandas as pd

    of = column.type
    if pa.types.is_integer(of) and column.null_count:  # floats would round large ones
        return pd.api.types.pandas_dtype(f"Int{of.bit_width}").__from_arrow__(column)
    if pa.types.is_floating(of) and pc.any(pc.is_nan(column)).as_py():  # in NumPy's floats, NaN is NULL
        return pd.arrays.ArrowExtensionArray(column)
    if pa.types.is_date32(of) and _has_far_dates(column):
        return pd.arrays.ArrowExtensionArray(column)
    if pa.types.is_nested(of) and any(map(_would_change, column.chunks)):
        cells = np.empty(len(column), object)
        for row, value in enumerate(column.to_pylist()):
            cells[row] = (
                np.fromiter(value, object, len(value)) if is_list(of) and value is not None else value
            )
        return cells
    return None


def _has_far_dates(column: pa.ChunkedArray) -> bool:
    """Python's dates end with the years 1 and 9999."""
    return bool(pc.any(pc.or_(pc.less(column, date.min), pc.greater(column, date.max))).as_py())


def _would_change(array: pa.Array) -> bool:
    """Inside a nested value Arrow turns NULL numbers into NaN, and drops the zone or the type of timestamps."""
    if pa.types.is_struct(array.type):
        return any(map(_would_change, array.flatten()))
    if pa.types.is_nested(array.type):
        # Arrow converts what lies under NULL rows too, and a NULL number there makes floats of all others.
        unseen_counts = is_list(array.type) and not pa.types.is_floating(array.type.value_type)
        return _would_change(array.values if unseen_counts else split_list(array)[1])
    is_number = pa.types.is_integer(array.type) or pa.types.is_floating(array.type)
    return bool(pa.types.is_timestamp(array.type) or (is_number and array.null_count))
