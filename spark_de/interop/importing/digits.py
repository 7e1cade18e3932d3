"""Numbers that a file spells out, read so that no digit is lost."""

from __future__ import annotations

import math
from contextlib import suppress
from decimal import Decimal

import pyarrow as pa

#: A double keeps any number of so many digits, unless its exponent is out of range.
SAFE_DIGITS = 15


def double_keeps(text: str) -> bool:
    """True if the nearest double prints as this number, in its shortest form or to as many digits."""
    number = float(text)
    if repr(number) == text:
        return True
    exact = Decimal(text)
    if not math.isfinite(number):
        return not exact.is_finite()
    digits = len(exact.as_tuple().digits)
    return exact in (Decimal(repr(number)), Decimal(f"{number:.{digits - 1}e}"))


def float_column_takes(text: str) -> bool:
    """A float column means the nearest float. But a whole number must stay itself, and a finite one finite."""
    is_whole = text.lstrip("+-").isdigit()
    return double_keeps(text) if is_whole or math.isinf(float(text)) else True


def exact_numbers(texts: pa.Array, of: pa.DataType) -> pa.Array:
    """As integers or decimals. Raises ValueError for one that does not fit."""
    if pa.types.is_integer(of):
        with suppress(pa.ArrowInvalid):  # it does not take 12.0 or 1e3
            return texts.cast(of)
    # Arrow's parser of decimals misses an overflow. Its conversion of Python's does not.
    try:
        numbers = [None if each is None else Decimal(each) for each in texts.to_pylist()]
        return pa.array(numbers, of if pa.types.is_decimal(of) else pa.decimal128(38, 0)).cast(of)
    except (ArithmeticError, TypeError):
        raise ValueError("it is no finite number") from None
