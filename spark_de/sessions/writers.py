"""`df.write`, `df.writeTo` and `df.writeStream`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from spark_de.errors import InvalidInput, Unsupported
from spark_de.sessions import saving, targets
from spark_de.sessions.recorder import Recorder, column_names
from spark_de.sessions.sql.names import FORMAT
from spark_de.spark.errors import as_sparks


class Writer(Recorder):
    def mode(self, saveMode: str | None) -> Any:
        if saveMode is not None:
            self._recorded.mode = saveMode.lower()
        return super().mode(saveMode)  # type: ignore[misc]

    def partitionBy(self, *cols: Any) -> Any:
        self._recorded.partition_by = column_names(cols)
        return super().partitionBy(*cols)  # type: ignore[misc]

    def bucketBy(self, *given: Any, **named: Any) -> Any:
        self._recorded.layout_calls.append("bucketBy")
        return super().bucketBy(*given, **named)  # type: ignore[misc]

    def sortBy(self, *given: Any, **named: Any) -> Any:
        self._recorded.layout_calls.append("sortBy")
        return super().sortBy(*given, **named)  # type: ignore[misc]

    def clusterBy(self, *cols: Any) -> Any:
        self._recorded.layout_calls.append("clusterBy")
        return super().clusterBy(*cols)  # type: ignore[misc]

    @as_sparks()
    def save(
        self, path: Any = None, format: Any = None, mode: Any = None, partitionBy: Any = None, **options: Any
    ) -> None:
        self._take(format, mode, partitionBy, options)
        recorded = self._recorded
        # Spark itself refuses two paths.
        if recorded.is_ours and (path is None) == ("path" in recorded.options):
            saving.save_at(recorded, recorded.options.get("path") or str(path))
        else:
            super().save(path)  # type: ignore[misc]

    @as_sparks()
    def saveAsTable(
        self, name: str, format: Any = None, mode: Any = None, partitionBy: Any = None, **options: Any
    ) -> None:
        self._take(format, mode, partitionBy, options)
        if not saving.save_as(self._recorded, name):
            super().saveAsTable(name)  # type: ignore[misc]

    @as_sparks()
    def insertInto(self, tableName: str, overwrite: bool | None = None) -> None:
        if overwrite is not None:
            self.mode("overwrite" if overwrite else "append")
        if not saving.insert_into(self._recorded, tableName):
            super().insertInto(tableName)  # type: ignore[misc]

    def _take(self, format: Any, mode: Any, partition_by: Any, options: dict[str, Any]) -> None:
        self.mode(mode).options(**options)
        if format is not None:
            self.format(format)
        if partition_by is not None:
            self.partitionBy(partition_by)


class WriterTo(Recorder):
    """Spark's DataFrameWriterV2."""

    _name: str

    def using(self, provider: str) -> Any:
        self._recorded.format = provider.lower()
        return super().using(provider)  # type: ignore[misc]

    def tableProperty(self, property: str, value: str) -> Any:
        self._recorded.add({property: value})
        return super().tableProperty(property, value)  # type: ignore[misc]

    def partitionedBy(self, col: Any, *cols: Any) -> Any:
        self._recorded.partition_by = [col, *cols]
        return super().partitionedBy(col, *cols)  # type: ignore[misc]

    def clusterBy(self, col: str, *cols: str) -> Any:
        self._recorded.layout_calls.append("clusterBy")
        return super().clusterBy(col, *cols)  # type: ignore[misc]

    def create(self) -> None:
        self._save("create", "error", must_exist=False)

    def createOrReplace(self) -> None:
        self._save("createOrReplace", "overwrite", must_exist=False, overwriteSchema=True)

    def replace(self) -> None:
        self._save("replace", "overwrite", must_exist=True, overwriteSchema=True)

    def append(self) -> None:
        self._save("append", "append", must_exist=True)

    def overwritePartitions(self) -> None:
        self._save("overwritePartitions", "overwrite", must_exist=True, partitionOverwriteMode="dynamic")

    def overwrite(self, condition: Any) -> None:
        if targets.find(self._recorded.spark, self._name)[1] is None:
            super().overwrite(condition)  # type: ignore[misc]
        elif isinstance(condition, str):
            self._save("overwrite", "overwrite", must_exist=True, replaceWhere=condition)
        else:
            raise Unsupported(
                "A Paimon table takes the condition of an overwrite as SQL text, not as a Column."
            )

    @as_sparks()
    def _save(self, method: str, mode: str, *, must_exist: bool, **options: Any) -> None:
        recorded = self._recorded
        tables, place = saving.place_of(recorded, self._name)
        if place is None:
            getattr(super(), method)()
            return
        if must_exist:
            tables.log(place).latest_schema()
        recorded.mode = mode
        recorded.add(options)
        recorded.partition_by = [self._column_name(each) for each in recorded.partition_by]
        saving.save(recorded, targets.of_table(recorded, tables, place))

    def _column_name(self, column: Any) -> str:
        if isinstance(column, str):
            return column
        frame = self._recorded.frame
        (name,) = frame.select(column).columns
        if name not in frame.columns:
            raise InvalidInput(
                f"A Paimon table is partitioned by plain columns. Add {name} as a column first."
            )
        return str(name)


class StreamWriter(Recorder):
    """Spark refuses `partitionBy` for a Python source, so it is held back until the format is known."""

    #: Extends the session that Spark gives to each batch.
    _extend: Callable[[Any], Any]

    def partitionBy(self, *cols: Any) -> Any:
        self._recorded.partition_by = column_names(cols)
        return self

    def foreachBatch(self, func: Callable[[Any, int], None]) -> Any:
        extend = self._extend

        def extended(frame: Any, batch_id: int) -> None:
            extend(frame.sparkSession)
            func(frame, batch_id)

        return super().foreachBatch(extended)  # type: ignore[misc]

    def start(
        self,
        path: Any = None,
        format: Any = None,
        outputMode: Any = None,
        partitionBy: Any = None,
        queryName: Any = None,
        **options: Any,
    ) -> Any:
        self._take(format, partitionBy, options)
        if self._recorded.is_ours:
            super().options(**targets.with_session(self._recorded), **saving.partitioning(self._recorded))
        else:
            self._pass_on_partitioning()
        return super().start(path, outputMode=outputMode, queryName=queryName)  # type: ignore[misc]

    @as_sparks()
    def toTable(
        self,
        tableName: str,
        format: Any = None,
        outputMode: Any = None,
        partitionBy: Any = None,
        queryName: Any = None,
        **options: Any,
    ) -> Any:
        self._take(format, partitionBy, options)
        tables, place = saving.place_of(self._recorded, tableName)
        if place is None:
            self._pass_on_partitioning()
            return super().toTable(tableName, outputMode=outputMode, queryName=queryName)  # type: ignore[misc]
        given = targets.of_table(self._recorded, tables, place)
        return self.start(format=FORMAT, outputMode=outputMode, queryName=queryName, **given)

    def _take(self, format: Any, partition_by: Any, options: dict[str, Any]) -> None:
        self.options(**options)
        if format is not None:
            self.format(format)
        if partition_by is not None:
            self.partitionBy(partition_by)

    def _pass_on_partitioning(self) -> None:
        if self._recorded.partition_by:
            super().partitionBy(self._recorded.partition_by)  # type: ignore[misc]
