"""A column as users hold it (Python values, NumPy, pandas, Polars, tensors) as plain Arrow values.

Nothing is cast here: `conform` does that, by one set of rules. The column's type settles what the values
leave open, such as whether a dict is a map or a struct. Without a type, the values alone decide.
"""

from __future__ import annotations

import copy
import dataclasses
import math
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from decimal import Decimal
from enum import Enum
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.format.arrow_types import to_arrow
from spark_de.format.types import FLOATS, DataType
from spark_de.values import records
from spark_de.values.plain import is_plain, lists_of, maps_of, member_type, plain
from spark_de.values.scalars import family_of, from_scalars


def is_from(library: str, value: object, *classes: str) -> bool:
    """Whether `value` is of one of a library's classes, without importing the library.

    Another thread may be halfway through importing it, and then the value is not of a class that it still lacks.
    """
    module = sys.modules.get(library)
    return isinstance(value, tuple(getattr(module, name, ()) for name in classes))


def is_column(values: object) -> bool:
    """Whether `values` can stand for a value in each row."""
    if (
        isinstance(values, str | bytes | bytearray | Mapping | set | frozenset)
        or getattr(values, "ndim", 1) == 0
        or records.is_record_class(type(values))
    ):
        return False
    protocols = ("__iter__", "__array__", "__arrow_array__", "__arrow_c_array__", "__arrow_c_stream__")
    return any(hasattr(values, name) for name in protocols)


def to_column(values: Any, of: DataType | None, name: str) -> pa.Array | pa.ChunkedArray:
    """The result may share memory with `values`."""
    try:
        column = _convert(values, of, name)
        if is_plain(column.type):
            return column
        if isinstance(column, pa.Array):
            return plain(column, of, name)
        return pa.chunked_array(
            [plain(chunk, of, name) for chunk in column.chunks or [pa.nulls(0, column.type)]]
        )
    except InvalidInput:
        raise
    except (pa.ArrowException, ValueError, TypeError, ArithmeticError, RuntimeError) as error:
        raise InvalidInput(
            f"The values for `{name}` cannot be stored: {error}. Convert them first."
        ) from error


def _convert(values: Any, of: DataType | None, name: str) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if is_from("pandas", values, "Series", "Index") or is_from(
        "pandas.api.extensions", values, "ExtensionArray"
    ):
        return _from_pandas(values, of, name)
    if is_from("polars", values, "Series") and values.dtype.is_object():  # exported, these are addresses
        return _Objects(of, name).convert(values.to_list())
    if is_from("pandas", values, "DataFrame") and not (of and of.kind == "ROW"):  # a matrix, as from pivot()
        return _Objects(of, name, from_pandas=True).from_numpy(values.to_numpy())
    if hasattr(values, "__arrow_c_stream__"):
        return pa.chunked_array(values)
    if hasattr(values, "__arrow_array__") or hasattr(values, "__arrow_c_array__"):
        return pa.array(values)
    if hasattr(values, "__array__"):
        return _Objects(of, name).from_numpy(np.asanyarray(values))
    if isinstance(values, Iterator):  # it may yield one buffer again and again
        values = [copy.deepcopy(each) for each in values]
    return _Objects(of, name).convert(values if isinstance(values, list) else list(values))


def _from_pandas(values: Any, of: DataType | None, name: str) -> pa.Array | pa.ChunkedArray:
    """NaN is how pandas writes NULL, unless the dtype has a NULL of its own."""
    import pandas as pd

    series = pd.Series(values, copy=False)
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    stored = series.dtype.categories.dtype if isinstance(series.dtype, pd.CategoricalDtype) else series.dtype
    if pd.api.types.is_object_dtype(stored):
        objects = series.to_numpy(object, na_value=None)
        return _Objects(of, name, from_pandas=True).convert(objects.tolist())
    array = pa.array(series)
    # pandas makes a column without any value a column of floats.
    blank = pa.types.is_floating(array.type) and array.null_count == len(array)
    return pa.nulls(len(array)) if blank and of and of.kind not in FLOATS else array


@dataclasses.dataclass(frozen=True)
class _Objects:
    """Converts the values at one place in a type. From pandas, NaN is NULL wherever no float belongs."""

    of: DataType | None
    name: str
    from_pandas: bool = False

    def _inside(self, of: DataType | None, suffix: str) -> _Objects:
        return _Objects(of, self.name + suffix, self.from_pandas)

    @property
    def _element(self) -> _Objects:
        return self._inside(self.of and self.of.element, "[]")

    @property
    def _nan_is_null(self) -> bool:
        return self.from_pandas and self.of is not None and self.of.kind not in FLOATS

    def from_numpy(self, array: np.ndarray) -> pa.Array:
        if not np.ma.isMaskedArray(array):
            array = np.asarray(array)  # an np.matrix has two axes whatever is done to it
        if array.ndim > 1:
            items = self._element.from_numpy(array.reshape(len(array) * array.shape[1], *array.shape[2:]))
            if array.shape[1]:
                return pa.FixedSizeListArray.from_arrays(items, array.shape[1])
            return lists_of(np.zeros(len(array)), items, None)
        if names := array.dtype.names:
            members = [
                self._inside(member_type(self.of, key), f".{key}").from_numpy(array[key]) for key in names
            ]
            return pa.StructArray.from_arrays(members, names=names)
        if array.dtype.kind in "OSUT":
            return self.convert(array.tolist())
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        if array.dtype.kind == "M":
            unit = np.datetime_data(array.dtype)[0]
            known = {"Y": "D", "M": "D", "W": "D", "h": "s", "m": "s", "generic": "s"}.get(unit, unit)
            array = array.astype(f"datetime64[{known}]", copy=False)
            if known == "D" and (abs(array[~np.isnat(array)].view(np.int64)) >= 2**31).any():
                raise ValueError("a date lies more than five million years away")
        return pa.array(array, from_pandas=self._nan_is_null)

    def convert(self, values: list[Any]) -> pa.Array:
        kinds = set(map(type, values))
        if self._nan_is_null or any(map(_may_be_wrapped, kinds)):
            values = [_unwrapped(each, self._nan_is_null) for each in values]
            kinds = set(map(type, values))
        kinds.discard(type(None))
        if not kinds or any(map(family_of, kinds)):
            return plain(from_scalars(values, kinds, self.of), self.of, self.name)
        present = [each for each in values if each is not None]
        mask = pa.array([each is None for each in values]) if len(present) < len(values) else None
        kind = self.of and self.of.kind
        if kind in ("MAP", "MULTISET") and all(map(_is_map, present)):
            return self._maps(values, mask)
        if all(_is_record(each) or (kind == "ROW" and isinstance(each, tuple)) for each in present):
            return self._structs(values, mask)
        if all(map(_is_sequence, kinds)):
            lengths = np.array([0 if each is None else len(each) for each in values])
            return lists_of(lengths, self._element._joined(present, kinds), mask)
        return plain(from_scalars(values, kinds, self.of), self.of, self.name)

    def _joined(self, rows: Sequence[Any], kinds: set[type]) -> pa.Array:
        """The elements of all rows, in order."""
        if kinds == {np.ndarray} and len({(row.dtype, row.shape[1:]) for row in rows}) == 1:
            return self.from_numpy(np.concatenate(rows))
        return self.convert(list(chain.from_iterable(rows)))

    def _maps(self, values: list[Any], mask: pa.Array | None) -> pa.Array:
        assert self.of is not None
        rows = [each.items() if isinstance(each, Mapping) else each for each in values]
        pairs = [pair for row in rows if row is not None for pair in row]
        key_type, item_type = self.of.entry
        keys = self._inside(key_type, "").convert([key for key, _ in pairs])
        if keys.null_count:
            raise ValueError("a map is a dict or a list of pairs, and no key is NULL")
        items = self._inside(item_type, "").convert([item for _, item in pairs])
        lengths = np.array([0 if row is None else len(row) for row in rows])
        return maps_of(lengths, keys if pairs else pa.array([], to_arrow(key_type)), items, mask)

    def _structs(self, values: list[Any], mask: pa.Array | None) -> pa.Array:
        """It has the members that some value names. Whether the column has them is for `conform` to say."""
        rows = [{} if each is None else self._members(each) for each in values]
        names = list(dict.fromkeys(chain.from_iterable(rows)))
        if not names:
            return pa.array([None if each is None else {} for each in values], pa.struct([]))
        if not all(isinstance(key, str) for key in names):
            raise ValueError("a dict stands for a struct here, so its keys must be text")
        members = [
            self._inside(member_type(self.of, key), f".{key}").convert([row.get(key) for row in rows])
            for key in names
        ]
        return pa.StructArray.from_arrays(members, names=names, mask=mask)

    def _members(self, value: Any) -> Mapping[Any, Any]:
        if isinstance(value, Mapping):
            return value
        if records.is_record_class(type(value)):
            return records.members(value)
        assert self.of is not None
        own = [member.name for member in self.of.fields]
        # A namedtuple's names, or those of Spark's Row.
        names = getattr(value, "_fields", None) or getattr(value, "__fields__", own)
        if len(names) != len(value):
            raise ValueError(f"a tuple of {len(value)} stands for a struct of {len(names)} members")
        return dict(zip(names, value, strict=True))


def _may_be_wrapped(kind: type) -> bool:
    if kind.__name__ == "NaTType" or issubclass(kind, Enum):  # these are datetimes, texts or numbers too
        return True
    return kind not in (type(None), list, tuple, dict) and family_of(kind) is None


def _unwrapped(value: Any, nan_is_null: bool) -> Any:
    """None for every library's NULL, and Python or NumPy values for its scalars, arrays and tensors."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, float | np.floating | Decimal):
        return None if nan_is_null and math.isnan(value) else value
    if value is np.ma.masked or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, pa.Scalar):
        return value.as_py()
    if isinstance(value, np.generic) or not hasattr(value, "__array__"):
        return value
    if isinstance(value, pa.Array | pa.ChunkedArray) or is_from("polars", value, "Series"):
        return _convert(value, None, "").to_pylist()
    if is_from("pandas", value, "Series") and not isinstance(value.dtype, np.dtype):
        return value.tolist()  # it has a NULL of its own
    array = value if np.ma.isMaskedArray(value) else np.asarray(value)
    return array if array.ndim else array[()]


def _is_sequence(kind: type) -> bool:
    return issubclass(kind, Collection) and not issubclass(kind, Mapping)


def _is_record(value: Any) -> bool:
    return isinstance(value, Mapping) or records.is_record_class(type(value))


def _is_map(value: Any) -> bool:
    """A dict, or a list of pairs."""
    if isinstance(value, Mapping):
        return True
    return _is_sequence(type(value)) and all(
        isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2 for pair in value
    )
