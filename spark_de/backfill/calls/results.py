"""Fit what a user's function returns to the output columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.format.arrow_types import to_arrow
from spark_de.format.nested import as_array
from spark_de.format.types import DataType
from spark_de.values import records
from spark_de.values.columns import is_column, is_from, to_column
from spark_de.values.conform import conform
from spark_de.values.plain import member_type, owned
from spark_de.values.tables import named_columns


class Values(NamedTuple):
    """One array for each output, for some ascending row ids."""

    row_ids: np.ndarray
    columns: list[pa.Array]

    @classmethod
    def of_batch(cls, batch: pa.RecordBatch) -> Values:
        return cls(batch.column(0).to_numpy(), batch.columns[1:])

    def to_batch(self) -> pa.RecordBatch:
        arrays = [pa.array(self.row_ids), *self.columns]
        return pa.record_batch(arrays, names=list(map(str, range(len(arrays)))))

    def where(self, mask: np.ndarray) -> Values:
        return self if mask.all() else Values(self.row_ids[mask], [c.filter(mask) for c in self.columns])


def in_order(parts: Sequence[Values]) -> Values:
    row_ids = np.concatenate([part.row_ids for part in parts])
    order = np.argsort(row_ids)
    columns = zip(*(part.columns for part in parts), strict=True)
    return Values(row_ids[order], [_concat(arrays).take(order) for arrays in columns])


def _concat(arrays: Sequence[pa.Array]) -> pa.Array:
    """A part that is all NULL takes the others' type: a BLOB may come as bytes or as a descriptor."""
    of = next((each.type for each in arrays if each.null_count < len(each)), arrays[0].type)
    return pa.concat_arrays([pa.nulls(len(a), of) if a.null_count == len(a) else a for a in arrays])


class Output(NamedTuple):
    """A column, and its `place` among the function's results. Only a preview may leave the type open."""

    name: str
    type: DataType | None
    place: int


@dataclass(frozen=True)
class Expected:
    """A call must return all of `names`. `indexed` says that its batch is a DataFrame, indexed 0, 1, ..."""

    outputs: Sequence[Output]
    names: Sequence[str]
    indexed: bool
    time_zone: str

    def of_batch(self, result: Any, rows: int) -> list[pa.Array]:
        """One array for each output. They are copies, since a model may fill the same buffer again."""
        if (
            isinstance(result, list)
            and len(result) == rows
            and any(map(records.is_record_class, set(map(type, result))))
        ):
            return self.of_rows(result)
        return self._arrays(self._by_name(result, rows), rows)

    def of_rows(self, results: list[Any]) -> list[pa.Array]:
        if len(self.names) == 1:
            return self._arrays([results], len(results))
        columns = zip(*map(self._row_by_name, results), strict=True)
        return self._arrays(list(map(list, columns)), len(results))

    def nulls(self, row_ids: np.ndarray) -> Values:
        types = [to_arrow(each.type) if each.type else pa.null() for each in self.outputs]
        return Values(row_ids, [pa.nulls(len(row_ids), of) for of in types])

    def _arrays(self, columns: list[Any], rows: int) -> list[pa.Array]:
        arrays = []
        for name, of, place in self.outputs:
            column = self._column(columns[place], of, name, rows)
            arrays.append(owned(conform(column, of, name, self.time_zone) if of else as_array(column)))
        return arrays

    def _row_by_name(self, result: Any) -> Sequence[Any]:
        if result is None:
            return [None] * len(self.names)
        if records.is_record_class(type(result)):
            result = records.members(result)
        if isinstance(result, tuple | list) and len(result) == len(self.names):
            return result
        if isinstance(result, Mapping) and (found := self._in_place(list(result.items()))):
            return found
        raise InvalidInput(
            f"The function returned {result!r:.200} for a row. It must return exactly {list(self.names)}: "
            "as a dict, or a tuple in that order."
        )

    def _in_place(self, columns: list[tuple[str, Any]]) -> list[Any] | None:
        """None unless they have just the right names."""
        by_name = {str(name).lower(): values for name, values in columns}
        if len(columns) == len(self.names) and by_name.keys() == {name.lower() for name in self.names}:
            return [by_name[name.lower()] for name in self.names]
        return None

    def _by_name(self, result: Any, rows: int) -> list[Any]:
        names = list(self.names)
        if len(names) > 1 and isinstance(result, pa.StructArray):
            result = dict(zip(result.type.names, result.flatten(), strict=True))
        columns = named_columns(result)
        if columns is None:
            if len(names) == 1:
                return [result]
            if isinstance(result, tuple) and len(result) == len(names):
                return list(result)
            found = f"a {type(result).__name__}"
        else:
            if in_place := self._in_place(columns):
                return in_place
            first = self.outputs[0]
            if columns and len(names) == 1 and (first.type is None or first.type.kind == "ROW"):
                return [self._struct(columns, first, rows)]
            found = f"the columns {[name for name, _ in columns]}"
        raise InvalidInput(
            f"The function returned {found}. It must return exactly {names}: as a dict, a RecordBatch, "
            "a DataFrame, or a tuple in that order."
        )

    def _struct(self, members: list[tuple[str, Any]], output: Output, rows: int) -> pa.Array:
        arrays = [
            as_array(self._column(values, member_type(output.type, name), f"{output.name}.{name}", rows))
            for name, values in members
        ]
        return pa.StructArray.from_arrays(arrays, names=[name for name, _ in members])

    def _column(self, values: Any, of: DataType | None, name: str, rows: int) -> pa.Array | pa.ChunkedArray:
        if not is_column(values):
            found = "None" if values is None else f"one {type(values).__name__}"
            raise InvalidInput(
                f"The function returned {found} for `{name}`. It gets a batch of rows, and must return an "
                "Arrow or NumPy array, a pandas Series or a list with one value for each. For a function of "
                'one row, pass batch_format="row".'
            )
        column = to_column(self._aligned(values, name, rows), of, name)
        if len(column) != rows:
            raise InvalidInput(
                f"The function returned {len(column)} values of `{name}` for a batch of {rows} rows. "
                "It must return one for each row, in the same order."
            )
        return column

    def _aligned(self, values: Any, name: str, rows: int) -> Any:
        """A Series that sorting or grouping has reordered, in the order of the batch again."""
        if not is_from("pandas", values, "Series", "DataFrame"):
            return values
        index = values.index.get_level_values(-1)  # groupby puts its keys before the batch's own index
        if index.name is not None or index.dtype.kind not in "iu" or index.is_monotonic_increasing:
            return values
        order = np.argsort(index.to_numpy())
        if not np.array_equal(index[order], np.arange(rows)):
            return values
        if not self.indexed:
            raise InvalidInput(
                f"The function returned a Series for `{name}` whose index is out of order, and an Arrow batch has "
                "no index to align it by. Call .sort_index() to go by the index, or .array to go by position."
            )
        return values.iloc[order]
