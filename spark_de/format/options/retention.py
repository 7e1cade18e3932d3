"""How long a table keeps its history, by Paimon's option and by Delta's properties."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

from spark_de.errors import InvalidInput
from spark_de.format.options import SNAPSHOT_TIME

_DELTAS_KEYS = ("delta.deletedfileretentionduration", "delta.logretentionduration")
_SECONDS = {
    "microsecond": 1e-6,
    "millisecond": 1e-3,
    "second": 1,
    "minute": 60,
    "hour": 3600,
    "day": 86400,
    "week": 7 * 86400,
}
_AMOUNT = rf"([0-9]+(?:\.[0-9]+)?)\s+({'|'.join(_SECONDS)})s?"


def seconds_kept(options: Mapping[str, str]) -> float:
    """The longest time that any of them asks for."""
    deltas = (_interval(key, text) for key, text in options.items() if key.lower() in _DELTAS_KEYS)
    return max([SNAPSHOT_TIME(options), *deltas])


def stated_for_paimon(options: Mapping[str, str]) -> dict[str, str]:
    """The options with that time under Paimon's key, which is the only one that Java reads."""
    kept = seconds_kept(options)
    if kept == SNAPSHOT_TIME(options):
        return dict(options)
    return {**options, SNAPSHOT_TIME.key: f"{math.ceil(kept / 3600)} h"}


def _interval(key: str, text: str) -> float:
    if not re.fullmatch(rf"\s*(interval\s+)?({_AMOUNT}\s*)+", text.lower()):
        raise InvalidInput(f"The option `{key}` is {text!r}, but it must be such as 'interval 30 days'.")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_AMOUNT, text.lower()))
