"""Print a Python value as one Spark SQL literal, whatever characters it holds."""

from __future__ import annotations

import math
import re
from datetime import date, datetime
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

from spark_de.errors import InvalidInput


def literal(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return "NULL" if value is None else str(value).upper()
    if isinstance(value, str):
        # `$` too, as Spark substitutes ${...} even inside quotes.
        return "'" + re.sub(r"""['"`\\$\x00-\x1f]""", lambda match: f"\\u{ord(match[0]):04x}", value) + "'"
    if isinstance(value, bytes | bytearray):
        return f"X'{value.hex()}'"
    if isinstance(value, datetime):
        return f"TIMESTAMP '{value.isoformat(' ')}'"
    if isinstance(value, date):
        return f"DATE '{value.isoformat()}'"
    if isinstance(value, Decimal) and value.is_finite():
        return _number(f"{value:f}BD")
    if isinstance(value, Integral):
        return _number(str(int(value)))
    if isinstance(value, Real):
        return _number(double_literal(float(value)))
    if isinstance(value, list | tuple):
        return f"array({', '.join(map(literal, value))})"
    raise InvalidInput(
        f"{value!r} cannot be an SQL parameter. Pass text, a number, bytes, a date or time, or a list."
    )


def _number(text: str) -> str:
    return f"({text})" if text.startswith("-") else text  # two minus signs would start a comment


def double_literal(value: float) -> str:
    return f"{value!r}D" if math.isfinite(value) else f"CAST('{value}' AS DOUBLE)"
