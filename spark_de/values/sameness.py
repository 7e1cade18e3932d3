"""Whether two values are the very same. Unlike SQL's equality, it tells 0.0 from -0.0."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_de.format.nested import split_list


def same_rows(left: Sequence[pa.Array], right: Sequence[pa.Array]) -> np.ndarray:
    """Which rows have the very same values on both sides. NULL equals NULL, and NaN equals NaN."""
    return np.logical_and.reduce([_same(*pair) for pair in zip(left, right, strict=True)])


def _same(left: pa.Array, right: pa.Array) -> np.ndarray:
    if left.null_count or right.null_count:
        has_left, has_right = (each.is_valid().to_numpy(zero_copy_only=False) for each in (left, right))
        same = has_left == has_right
        if (both := has_left & has_right).any():
            same[both] = _same(left.filter(both), right.filter(both))
        return same
    if pa.types.is_struct(left.type):
        return same_rows(left.flatten(), right.flatten())
    if pa.types.is_nested(left.type):
        same = np.asarray(split_list(left)[0] == split_list(right)[0])
        lengths, left_items = split_list(left.filter(same))
        differs = ~_same(left_items, split_list(right.filter(same))[1])
        same[np.repeat(np.flatnonzero(same), lengths)[differs]] = False
        return same
    if pa.types.is_floating(left.type):
        return float_bits(left) == float_bits(right)
    return pc.equal(left, right).to_numpy(zero_copy_only=False)


def float_bits(array: pa.Array) -> np.ndarray:
    numbers = array.to_numpy().astype(np.float64)
    numbers[np.isnan(numbers)] = np.nan  # Java rewrites every NaN to one bit pattern
    return numbers.view(np.uint64)
