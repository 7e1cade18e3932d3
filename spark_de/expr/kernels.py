"""Operators and functions on Arrow arrays. Each kernel takes its call and the evaluated arguments."""

from __future__ import annotations

import hashlib
import math
import zlib
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_de.errors import InvalidInput
from spark_de.expr import decimals
from spark_de.expr.casts import cast
from spark_de.expr.tree import COMPARISONS, Call, Literal
from spark_de.expr.types import BOOLEAN, DOUBLE, INT, STRING, kind, unsupported
from spark_de.expr.values import from_numpy, patch, to_numpy

Kernel = Callable[..., pa.Array]

_COMPARE = {
    "=": pc.equal,
    "!=": pc.not_equal,
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
}
_CALCULATE = {
    "+": pc.add_checked,
    "-": pc.subtract_checked,
    "*": pc.multiply_checked,
    "/": pc.divide,
    "div": pc.divide_checked,
}
_SEARCH = {
    "startswith": (pc.starts_with, str.startswith),
    "endswith": (pc.ends_with, str.endswith),
    "contains": (pc.match_substring, str.__contains__),
}
_ROUNDING = {"floor": "down", "ceil": "up", "round": "half_towards_infinity"}
DIVISIONS = frozenset({"/", "%", "div"})


def compare(op: str, left: pa.Array, right: pa.Array | pa.Scalar) -> pa.Array:
    if op == "<=>":
        return pc.coalesce(compare("=", left, right), pc.and_(pc.is_null(left), pc.is_null(right)))
    result = _COMPARE[op](left, right)
    if not pa.types.is_floating(left.type):
        return result
    left_nan = pc.is_nan(left)
    right_nan = pc.is_nan(right)
    either = pc.or_(left_nan, right_nan)
    # NaN equals itself and exceeds every number, which is how TRUE compares with FALSE.
    return pc.if_else(either, _COMPARE[op](left_nan, right_nan), result) if either.true_count else result


def _in(call: Call, value: pa.Array) -> pa.Array:
    members = call.option
    if kind(value.type) == "float":
        found = pc.is_in(pc.add(value, pa.scalar(0, value.type)), members)  # -0.0 becomes 0.0
        if pc.is_nan(members).true_count:
            found = pc.or_(found, pc.is_nan(value))
    else:
        found = pc.is_in(value, members)
    if members.null_count:
        found = pc.if_else(found, found, None)
    return pc.if_else(value.is_valid(), found, None) if value.null_count else found


def _arithmetic(call: Call, left: pa.Array, right: pa.Array) -> pa.Array:
    if (
        call.op in DIVISIONS
        and pc.and_(pc.equal(right, pa.scalar(0, right.type)), left.is_valid()).true_count
    ):
        raise InvalidInput("Division by zero. Guard the divisor, for example with nullif(divisor, 0).")
    if kind(left.type) == "decimal":
        if call.op != "div":
            return decimals.calculate(call.op, left, right, call.type)
        try:
            return decimals.calculate(call.op, left, right, pa.decimal128(38, 0)).cast(call.type)
        except pa.ArrowInvalid:
            raise unsupported("a decimal `div` beyond BIGINT, which Spark wraps around,") from None
    if call.op == "%":
        with np.errstate(all="ignore"):
            remainders = np.fmod(to_numpy(left), to_numpy(right, 1))
        return from_numpy(remainders, pc.equal(left, right))
    return _CALCULATE[call.op](left, right)


def _change_sign(call: Call, value: pa.Array) -> pa.Array:
    if kind(value.type) == "decimal" and value.type.precision > 34:
        negated = value if call.op == "negative" else value.filter(pc.less(value, pa.scalar(0, value.type)))
        digits = pc.ascii_trim(pc.replace_substring_regex(negated.cast(STRING), r"[-.]|E.*", ""), "0")
        if pc.greater(pc.binary_length(digits), 34).true_count:
            raise unsupported("the negation of a decimal of more than 34 digits, which Spark rounds,")
    return pc.negate_checked(value) if call.op == "negative" else pc.abs_checked(value)


def _round(call: Call, value: pa.Array) -> pa.Array:
    if kind(value.type) == "integer":
        return value
    if kind(value.type) == "decimal":
        return decimals.rescale(value, call.type, _ROUNDING[call.op])
    if call.op != "round":
        whole = pc.floor(value) if call.op == "floor" else pc.ceil(value)
        return pc.if_else(pc.is_nan(whole), 0.0, whole).cast(call.type)
    # Spark rounds a float's decimal text. Only near a tie can that differ from binary arithmetic.
    value = value.cast(DOUBLE)
    factor = 10.0**call.option
    exact = pa.decimal256(76, call.option)
    scaled = pc.multiply(value, factor)
    nearest = pc.floor(pc.add(scaled, 0.5))
    clear = pc.and_(pc.less(pc.abs(pc.subtract(scaled, nearest)), 0.499), pc.less(pc.abs(scaled), 1e12))

    def by_text(x: float) -> float:
        return float(decimals.fit(Decimal(repr(x)), exact)) + 0.0 if math.fabs(x) < 2**53 else x

    rounded = patch(pc.divide(nearest, factor), pc.invert(clear), value, by_text)
    return rounded if call.type == DOUBLE else rounded.cast(STRING).cast(call.type)


def _extreme(call: Call, *values: pa.Array) -> pa.Array:
    def better(best: pa.Array, other: pa.Array) -> pa.Array:
        wins = compare(">" if call.op == "greatest" else "<", other, best)
        return pc.if_else(pc.coalesce(wins, best.is_null()), other, best)

    return reduce(better, values)


def _date_part(call: Call, dates: pa.Array) -> pa.Array:
    days = to_numpy(dates.cast(INT)).astype("datetime64[D]")  # Arrow's years end at 32767
    months = days.astype("datetime64[M]")
    if call.op == "day":
        part = (days - months).astype(np.int64) + 1
    else:
        years, month = np.divmod(months.astype(np.int64), 12)
        part = years + 1970 if call.op == "year" else month + 1
    return from_numpy(part.astype(np.int32), dates)


def _size(call: Call, value: pa.Array) -> pa.Array:
    if pa.types.is_map(value.type):
        return from_numpy(np.diff(value.offsets.to_numpy()), value)
    return pc.list_value_length(value).cast(INT)


def _change_case(call: Call, text: pa.Array) -> pa.Array:
    """Arrow maps one character to one; Spark and Python also know ß -> SS and the final sigma."""
    simple, full = (pc.ascii_lower, str.lower) if call.op == "lower" else (pc.ascii_upper, str.upper)
    return patch(simple(text), pc.invert(pc.string_is_ascii(text)), text, full)


def _substring(call: Call, text: pa.Array) -> pa.Array:
    position, length = call.option
    start = position - 1 if position > 0 else position
    stop = start + max(length, 0)
    if start < 0 <= stop and length > 0:
        return pc.utf8_slice_codeunits(text, start)
    return pc.utf8_slice_codeunits(text, start, stop) if length > 0 else pc.utf8_slice_codeunits(text, 0, 0)


def _search(call: Call, text: pa.Array, part: pa.Array) -> pa.Array:
    for_constant, for_pair = _SEARCH[call.op]
    if isinstance(call.args[1], Literal) and call.args[1].value:
        return for_constant(text, call.args[1].value)
    pairs = zip(text.to_pylist(), part.to_pylist(), strict=True)
    return pa.array([None if a is None or b is None else for_pair(a, b) for a, b in pairs], BOOLEAN)


def _hashed(values: pa.Array, function: Callable[[bytes], object], type_: pa.DataType) -> pa.Array:
    data = values.cast(pa.large_binary()).to_pylist()
    return pa.array([None if each is None else function(each) for each in data], type_)


def _digest(call: Call, values: pa.Array) -> pa.Array:
    return _hashed(
        values, lambda data: hashlib.new(call.option, data, usedforsecurity=False).hexdigest(), STRING
    )


def _for_each(ops: Iterable[str], kernel: Kernel) -> dict[str, Kernel]:
    return dict.fromkeys(ops, kernel)


KERNELS: dict[str, Kernel] = {
    **_for_each(COMPARISONS, lambda call, left, right: compare(call.op, left, right)),
    **_for_each(("+", "-", "*", *DIVISIONS), _arithmetic),
    **_for_each(_ROUNDING, _round),
    **_for_each(_SEARCH, _search),
    **_for_each(("greatest", "least"), _extreme),
    **_for_each(("year", "month", "day"), _date_part),
    **_for_each(("lower", "upper"), _change_case),
    "in": _in,
    "size": _size,
    "digest": _digest,
    "crc32": lambda call, x: _hashed(x, zlib.crc32, call.type),
    "substring": _substring,
    "not": lambda call, x: pc.invert(x),
    "isnull": lambda call, x: x.is_null(),
    "isnan": lambda call, x: pc.is_nan(x).fill_null(False),
    "cast": lambda call, x: cast(x, call.type, call.option),
    "member": lambda call, x: pc.struct_field(x, [x.type.get_field_index(call.option)]),
    "negative": _change_sign,
    "abs": _change_sign,
    "sqrt": lambda call, x: pc.sqrt(x),
    "length": lambda call, x: (pc.utf8_length if x.type == STRING else pc.binary_length)(x).cast(INT),
    "pad": lambda call, x: pc.utf8_rpad(x, call.option),
    "trim": lambda call, x: pc.ascii_trim(x, " "),
    "ltrim": lambda call, x: pc.ascii_ltrim(x, " "),
    "rtrim": lambda call, x: pc.ascii_rtrim(x, " "),
    "concat": lambda call, *xs: pc.binary_join_element_wise(*xs, pa.scalar("", call.type)),
    "matches": lambda call, x: pc.match_substring_regex(x, call.option),
}
