"""`spark.read` and `spark.readStream`.

Spark tells a Python data source nothing of the query. So the DataFrame is built here, as `Table.to_df` does.
"""

from __future__ import annotations

from typing import Any

from spark_de.extension import targets
from spark_de.extension.hooks import Listening
from spark_de.script.names import FORMAT
from spark_de.spark.frame import requested_frame
from spark_de.spark.unextended import unextended


class Reader(Listening):
    def schema(self, schema: Any) -> Any:
        self._told.has_schema = True
        return super().schema(schema)  # type: ignore[misc]

    def load(self, path: Any = None, format: str | None = None, schema: Any = None, **options: Any) -> Any:
        told = self._told
        if format is not None:
            self.format(format)
        if schema is not None:
            self.schema(schema)
        self.options(**options)
        # Spark itself refuses several paths.
        has_one_path = isinstance(path, str) != ("path" in told.options)
        if told.is_ours and has_one_path and isinstance(path, str | None):
            given = targets.with_session(told)
            # A schema names the columns.
            frame = None if told.has_schema else requested_frame(told.spark, {"path": str(path), **given})
            if frame is not None:
                return frame
            self.options(**given)
        return super().load(path)  # type: ignore[misc]

    def table(self, tableName: str) -> Any:
        told = self._told
        tables, place = targets.find(told.spark, tableName)
        if place is None or told.has_schema:
            return super().table(tableName)  # type: ignore[misc]
        given = targets.of_table(told, tables, place)
        frame = requested_frame(told.spark, given)
        return unextended(told.spark).read.format(FORMAT).options(**given).load() if frame is None else frame


class StreamReader(Listening):
    def load(self, path: Any = None, format: str | None = None, schema: Any = None, **options: Any) -> Any:
        if format is not None:
            self.format(format)
        self.options(**options)
        if self._told.is_ours:
            self.options(**targets.with_session(self._told))
        return super().load(path, schema=schema)  # type: ignore[misc]

    def table(self, tableName: str) -> Any:
        tables, place = targets.find(self._told.spark, tableName)
        if place is None:
            return super().table(tableName)  # type: ignore[misc]
        return self.load(format=FORMAT, **targets.of_table(self._told, tables, place))
