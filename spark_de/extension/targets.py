"""From a table's name or path to the options with which the data source opens it."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from spark_de.errors import InvalidInput
from spark_de.extension.hooks import Told
from spark_de.script.names import Place, Tables
from spark_de.script.tokens import Cursor
from spark_de.spark import settings, versions
from spark_de.spark.options import reopening


def name_parts(name: Any) -> list[str]:
    """Empty if it is no name, which Spark will say."""
    with suppress(InvalidInput):
        cursor = Cursor(name if isinstance(name, str) else "")
        parts = cursor.dotted()
        cursor.end()
        return parts
    return []


def find(spark: Any, name: Any) -> tuple[Tables, Place | None]:
    tables = Tables(spark)
    parts = name_parts(name)
    return tables, tables.find(parts) if parts else None


def with_session(told: Told) -> dict[str, str]:
    """The options given, and what a Python source cannot ask the session itself."""
    given = {"timezone": versions.time_zone(told.spark)}
    if paimons := settings.of_session(told.spark):
        given["paimonsettings"] = json.dumps(paimons)
    return given | told.options


def of_table(told: Told, tables: Tables, place: Place) -> dict[str, str]:
    if "path" in told.options:
        raise InvalidInput("A table that has a name takes no `path`. Leave one of them out.")
    own = {key.lower(): value for key, value in reopening(tables.log(place)).items()}
    for name in ("catalog", "branch"):
        if name in own and told.options.get(name, own[name]) != own[name]:
            raise InvalidInput(f"The option `{name}` differs from what the table's name says. Leave it out.")
    if place.system:
        own["path"] += f"${place.system}"
    return with_session(told) | own
