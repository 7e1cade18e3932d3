"""From a table's name or path to the options with which the data source opens it."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from spark_de.errors import InvalidInput
from spark_de.sessions.recorder import RecordedOptions
from spark_de.sessions.sql.names import Place, Tables
from spark_de.sessions.sql.tokens import Cursor
from spark_de.spark import versions
from spark_de.spark.source import settings
from spark_de.spark.source.options import reopening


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


def with_session(recorded: RecordedOptions) -> dict[str, str]:
    """The options given, and what a Python source cannot ask the session itself."""
    given = {"timezone": versions.time_zone(recorded.spark)}
    if paimons := settings.of_session(recorded.spark):
        given["paimonsettings"] = json.dumps(paimons)
    return given | recorded.options


def of_table(recorded: RecordedOptions, tables: Tables, place: Place) -> dict[str, str]:
    if "path" in recorded.options:
        raise InvalidInput("A table that has a name takes no `path`. Leave one of them out.")
    own = {key.lower(): value for key, value in reopening(tables.log(place)).items()}
    for name in ("catalog", "branch"):
        if name in own and recorded.options.get(name, own[name]) != own[name]:
            raise InvalidInput(f"The option `{name}` differs from what the table's name says. Leave it out.")
    if place.system:
        own["path"] += f"${place.system}"
    return with_session(recorded) | own
