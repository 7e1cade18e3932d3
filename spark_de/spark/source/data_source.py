"""The `paimon_de` data source. Spark imports this in every session, so it loads the rest late."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyspark.sql.datasource import DataSource

from spark_de.spark.errors import SentToWorkers

if TYPE_CHECKING:
    from pyspark.sql.datasource import (
        DataSourceReader,
        DataSourceStreamReader,
        DataSourceStreamWriter,
        DataSourceWriter,
    )
    from pyspark.sql.types import StructType

    from spark_de.spark.source.reader import Request


class PaimonDataSource(SentToWorkers, DataSource):
    #: Spark pickles the instance after `schema`, which pins the DataFrame to the snapshot read there.
    _request: Request | None = None

    @classmethod
    def name(cls) -> str:
        return "paimon_de"

    def schema(self) -> StructType:
        from spark_de.spark.source import catalog
        from spark_de.spark.source.reader import Request

        self._request = Request(self.options)
        schema = self._request.spark_schema()
        if "provider" in self.options:
            catalog.remember(schema, self._request.options.own)
        return schema

    def reader(self, schema: StructType) -> DataSourceReader:
        return self._resolved(schema).reader(schema)

    def streamReader(self, schema: StructType) -> DataSourceStreamReader:
        from spark_de.spark.source.stream_reader import StreamReader

        return StreamReader(self._resolved(schema), schema)

    def writer(self, schema: StructType, overwrite: bool) -> DataSourceWriter:
        from spark_de.spark.source.writer import BatchWriter

        return BatchWriter(self.options, schema, overwrite)

    def streamWriter(self, schema: StructType, overwrite: bool) -> DataSourceStreamWriter:
        from spark_de.spark.source.stream_writer import StreamWriter

        return StreamWriter(self.options, schema, overwrite)

    def _resolved(self, schema: StructType) -> Request:
        from spark_de.spark.source import catalog
        from spark_de.spark.source.reader import Request

        stored = {} if "path" in self.options else catalog.recall(schema)
        return self._request or Request({**stored, **self.options})
