"""A batch as a dict of NumPy arrays or PyTorch tensors."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from spark_de.errors import InvalidInput, Unsupported
from spark_de.format.arrow_types import is_list
from spark_de.format.nested import split_list


def check_format(name: str) -> None:
    if name not in ("arrow", "numpy", "torch"):
        raise InvalidInput(f"`batch_format` is {name!r}, but it must be 'arrow', 'numpy' or 'torch'.")
    if name == "torch" and not find_spec("torch"):
        raise Unsupported("batch_format='torch' needs PyTorch: pip install torch.")


def formatted(batch: pa.RecordBatch, name: str) -> Any:
    if name == "arrow":
        return batch
    wrap = import_module("torch").from_numpy if name == "torch" else np.asarray
    return {
        key: _converted(each, key, wrap) for key, each in zip(batch.schema.names, batch.columns, strict=True)
    }


def _converted(values: pa.Array, name: str, wrap: Callable[[np.ndarray], Any]) -> Any:
    """Numbers become one tensor, a struct a dict, and anything else a list of Python values."""
    if pa.types.is_struct(values.type):
        members = zip(values.type.names, values.flatten(), strict=True)
        return {key: _converted(each, f"{name}.{key}", wrap) for key, each in members}
    if not _is_numbers(values.type):
        return values.to_pylist()
    if values.null_count:
        raise InvalidInput(
            f'`{name}` has NULLs, which a tensor cannot hold. Leave them out with where="{name} IS NOT NULL", or '
            "fill them first."
        )
    if not is_list(values.type):
        return wrap(values.to_numpy(zero_copy_only=False, writable=True))
    lengths, items = split_list(values)
    inner = _converted(items, name, wrap)
    if not isinstance(inner, list) and len(set(lengths.tolist())) == 1:
        return inner.reshape(len(values), int(lengths[0]), *inner.shape[1:])
    return [inner[start:stop] for start, stop in pairwise([0, *np.cumsum(lengths).tolist()])]


def _is_numbers(of: pa.DataType) -> bool:
    if is_list(of):
        return _is_numbers(of.value_type)
    return bool(pa.types.is_integer(of) or pa.types.is_floating(of) or pa.types.is_boolean(of))
