"""Decimal rounding and arithmetic: exact, then rounded half up to the result type."""

from __future__ import annotations

from decimal import ROUND_DOWN, ROUND_HALF_UP, Context, Decimal, InvalidOperation

import pyarrow as pa
import pyarrow.compute as pc

from spark_de.errors import InvalidInput
from spark_de.expr.types import sql_name

_WIDEST = 76
_EXACT = Context(prec=160, rounding=ROUND_DOWN)
_KERNELS = {"+": pc.add, "-": pc.subtract, "*": pc.multiply, "/": pc.divide}
_IN_PYTHON = {
    "+": _EXACT.add,
    "-": _EXACT.subtract,
    "*": _EXACT.multiply,
    "/": _EXACT.divide,
    "%": _EXACT.remainder,
    "div": _EXACT.divide_int,
}


def fit(value: Decimal, to: pa.DataType) -> Decimal:
    try:
        return value.quantize(Decimal((0, (1,), -to.scale)), ROUND_HALF_UP, Context(prec=to.precision))
    except InvalidOperation:
        raise InvalidInput(f"{value} overflows {sql_name(to)}. Use a wider type.") from None


def rescale(array: pa.Array, to: pa.DataType, mode: str = "half_towards_infinity") -> pa.Array:
    """Raises ArrowInvalid if a value does not fit."""
    if to.scale >= array.type.scale and to.precision - to.scale >= array.type.precision - array.type.scale:
        return array.cast(to)
    wide = array.cast(pa.decimal256(_WIDEST, array.type.scale))
    if to.scale < array.type.scale:
        wide = pc.round(wide, to.scale, mode)
    # Narrowing straight to 128 bits would drop the high bits before checking the precision.
    return wide.cast(pa.decimal256(to.precision, to.scale)).cast(to)


def calculate(op: str, left: pa.Array, right: pa.Array, to: pa.DataType) -> pa.Array:
    """The caller has ruled out division by zero."""
    # Arrow truncates a quotient, so it needs one digit more than is kept.
    scale = max(left.type.scale, to.scale + 1) if op == "/" else left.type.scale
    precision = left.type.precision - left.type.scale + scale
    if op in _KERNELS and precision + right.type.precision < _WIDEST - 1:
        if op == "/" or precision + right.type.precision >= 38:
            left = left.cast(pa.decimal256(precision, scale))
        return rescale(_KERNELS[op](left, right), to)
    pairs = zip(left.to_pylist(), right.to_pylist(), strict=True)
    return pa.array([None if a is None or b is None else fit(_IN_PYTHON[op](a, b), to) for a, b in pairs], to)
