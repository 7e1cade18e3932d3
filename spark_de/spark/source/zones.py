"""Spark does not tell a Python data source the session's time zone, so it never guesses one."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from spark_de.errors import InvalidInput
from spark_de.spark.source.options import Options

T = TypeVar("T")

#: What comes out the same in both of these does not depend on the time zone.
TWO_ZONES = ("UTC", "+05:45")


def needs_zone(what: str) -> InvalidInput:
    return InvalidInput(
        f"{what} depends on the time zone, which Spark does not pass to Python sources. Add "
        '.option("timeZone", spark.conf.get("spark.sql.session.timeZone")).'
    )


def in_any_zone(options: Options, what: str, compute: Callable[[str], T]) -> T:
    """The result in the `timeZone` option's zone; without one, the result if no zone changes it."""
    if zone := options.get("timeZone"):
        return compute(zone)
    result, elsewhere = map(compute, TWO_ZONES)
    if result != elsewhere:
        raise needs_zone(what)
    return result
