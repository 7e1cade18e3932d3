"""`spark.sql`: a statement that concerns no table of ours reaches Spark just as it was given."""

from __future__ import annotations

import string
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from spark_de.errors import Unsupported
from spark_de.expr.sqltext.literals import literal
from spark_de.sessions.sql import run
from spark_de.sessions.sql.credentials import refuse_credentials
from spark_de.sessions.sql.names import Tables
from spark_de.sessions.sql.parameters import bind
from spark_de.sessions.sql.parsing import not_missing
from spark_de.spark.errors import as_sparks
from spark_de.spark.unextended import unextended
from spark_de.table.context import is_spark_frame
from spark_de.values.columns import is_from


@as_sparks()
def sql(spark: Any, text: Any, args: Any, variables: Mapping[str, Any]) -> Any:
    """`variables` fill `{name}` in the text."""
    tables = Tables(spark)
    formatter = _Formatter(tables)
    filled = text
    refusal = None
    try:
        filled = formatter.format(text, **variables) if variables else text
        filled = bind(filled, args)
    except Exception as error:  # Spark takes more than we do, and has its own word for what is wrong
        refusal = error
    if isinstance(filled, str):
        refuse_credentials(filled)
    if not isinstance(filled, str) or not run.concerns(tables, filled):
        try:
            with not_missing(tables):
                return unextended(spark).sql(text, args, **variables)
        except Unsupported as error:  # a parameter names a table of ours
            raise refusal or error from None
    if refusal or formatter.has_columns:
        raise refusal or Unsupported(
            "In a statement on a Paimon table, write a column by name, not as {column}."
        )
    run.check_bindable(spark, args)
    return run.run_script(tables, filled)


class _Formatter(string.Formatter):
    """As Spark's own, but a DataFrame only gets a name among `tables`."""

    def __init__(self, tables: Tables) -> None:
        self._frames = tables.frames
        self.has_columns = False

    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        value, first = super().get_field(field_name, args, kwargs)
        return self._as_text(value), first

    def _as_text(self, value: Any) -> Any:
        if is_spark_frame(value):
            known = (name for name, frame in self._frames.items() if frame is value)
            name = next(known, f"spark_de_{uuid.uuid4().hex}")
            self._frames[name] = value
            return name
        if is_from("pyspark.sql", value, "Column"):
            self.has_columns = True
            return "column"
        return literal(value) if isinstance(value, str) else value
