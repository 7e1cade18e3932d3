"""`spark.read` and `spark.readStream`.

Spark tells a Python data source nothing of the query. So the DataFrame is built here, as `Table.to_df` does.
"""

from __future__ import annotations

from typing import Any

from spark_de.sessions import targets
from spark_de.sessions.recorder import Recorder
from spark_de.sessions.sql.names import FORMAT
from spark_de.spark.errors import as_sparks
from spark_de.spark.frames import sealed, views
from spark_de.spark.frames.frame import requested_frame
from spark_de.spark.unextended import unextended


class Reader(Recorder):
    def schema(self, schema: Any) -> Any:
        self._recorded.has_schema = True
        return super().schema(schema)  # type: ignore[misc]

    @as_sparks()
    def load(self, path: Any = None, format: str | None = None, schema: Any = None, **options: Any) -> Any:
        recorded = self._recorded
        if format is not None:
            self.format(format)
        if schema is not None:
            self.schema(schema)
        self.options(**options)
        # Spark itself refuses several paths.
        has_one_path = isinstance(path, str) != ("path" in recorded.options)
        if recorded.is_ours and has_one_path and isinstance(path, str | None):
            given = targets.with_session(recorded)
            # A schema names the columns.
            frame = (
                None if recorded.has_schema else requested_frame(recorded.spark, {"path": str(path), **given})
            )
            if frame is not None:
                return frame
            self.options(**given)
        return super().load(path)  # type: ignore[misc]

    @as_sparks()
    def table(self, tableName: str) -> Any:
        recorded = self._recorded
        tables, place = targets.find(recorded.spark, tableName)
        parts = targets.name_parts(tableName)
        if place is None or recorded.has_schema:
            views.refresh(recorded.spark, [parts])
            frame = super().table(tableName)  # type: ignore[misc]
            start = views.start_of(recorded.spark, parts)
            return frame if start is None else sealed.follow(sealed.seal(frame), start)
        given = targets.of_table(recorded, tables, place)
        frame = requested_frame(recorded.spark, given, parts[-1])
        if frame is None:
            return unextended(recorded.spark).read.format(FORMAT).options(**given).load().alias(parts[-1])
        return frame


class StreamReader(Recorder):
    @as_sparks()
    def load(self, path: Any = None, format: str | None = None, schema: Any = None, **options: Any) -> Any:
        if format is not None:
            self.format(format)
        self.options(**options)
        if self._recorded.is_ours:
            self.options(**targets.with_session(self._recorded))
        return super().load(path, schema=schema)  # type: ignore[misc]

    @as_sparks()
    def table(self, tableName: str) -> Any:
        tables, place = targets.find(self._recorded.spark, tableName)
        if place is None:
            return super().table(tableName)  # type: ignore[misc]
        return self.load(format=FORMAT, **targets.of_table(self._recorded, tables, place))
