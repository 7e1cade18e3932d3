"""Java Paimon and pypaimon behind the same few calls, and Delta and Iceberg on Spark.

A table's name is `database.table`.
"""

import json
import os

import pyarrow as pa

from tests.peers.process import PeerProcess
from tests.support import environments

DATA_EVOLUTION = {
    "row-tracking.enabled": "true",
    "data-evolution.enabled": "true",
    "deletion-vectors.enabled": "true",
}


def _options(options):
    """The options of a Data Evolution table, overridden by `options`. None removes one."""
    return {key: value for key, value in (DATA_EVOLUTION | (options or {})).items() if value is not None}


def _name(column):
    return "`" + column.replace("`", "``") + "`"


def _string(text):
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


class OnSpark(PeerProcess):
    """Snippets see `spark` and `pa`."""

    def __init__(self, jars, settings, directory):
        class_path = os.pathsep.join(str(environments.maven_jar(each)) for each in jars)
        arguments = [json.dumps(settings | {"spark.driver.extraClassPath": class_path})]
        super().__init__(environments.java_paimon_python(), "spark_worker.py", arguments, directory)

    def sql(self, text, /, **views):
        """Run one statement. Each keyword is an Arrow table that it can use as a view."""
        return self.run("result = sql(text, views)", text=text, views=views)


class Lakehouse(OnSpark):
    """Delta and Iceberg in one session. Iceberg's catalog `ice` is a database that pyiceberg can share."""

    def __init__(self, directory, iceberg_database):
        extensions = (
            "io.delta.sql.DeltaSparkSessionExtension",
            "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        )
        settings = {
            "spark.sql.extensions": ",".join(extensions),
            "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
            "spark.databricks.delta.snapshotPartitions": "1",
            "spark.databricks.delta.retentionDurationCheck.enabled": "false",
            "spark.databricks.delta.schema.autoMerge.enabled": "true",
            "spark.sql.sources.parallelPartitionDiscovery.parallelism": "1",
            "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
            "spark.sql.catalog.ice.type": "jdbc",
            "spark.sql.catalog.ice.uri": f"jdbc:sqlite:{iceberg_database}",
            "spark.sql.catalog.ice.jdbc.schema-version": "V1",
            "spark.sql.catalog.ice.warehouse": iceberg_database.parent.as_uri(),
            "spark.sql.catalog.ice.cache-enabled": "false",  # other processes change the tables
        }
        super().__init__(
            [*environments.DELTA, *environments.ICEBERG, environments.SQLITE_JDBC], settings, directory
        )


class Java(OnSpark):
    """Java Paimon, as Spark's default catalog."""

    def __init__(self, warehouse, directory):
        settings = {
            "spark.sql.extensions": "org.apache.paimon.spark.extensions.PaimonSparkSessionExtensions",
            "spark.sql.catalog.paimon": "org.apache.paimon.spark.SparkCatalog",
            "spark.sql.catalog.paimon.warehouse": warehouse.as_uri(),
            "spark.sql.catalog.paimon.cache-enabled": "false",  # other processes change the tables
            "spark.sql.defaultCatalog": "paimon",
        }
        super().__init__([environments.PAIMON_SPARK, environments.POSTGRES_JDBC], settings, directory)

    def add_catalog(self, name, options):
        """A further Paimon catalog, under a name that this session has not used."""
        settings = {f"spark.sql.catalog.{name}.{key}": value for key, value in options.items()}
        settings[f"spark.sql.catalog.{name}"] = "org.apache.paimon.spark.SparkCatalog"
        settings[f"spark.sql.catalog.{name}.cache-enabled"] = "false"
        self.run("for key, value in settings.items(): spark.conf.set(key, value)", settings=settings)

    def create(self, name, schema, *, partition_by=(), options=None):
        """`schema` is an Arrow schema or DDL."""
        if isinstance(schema, pa.Schema):
            code = """
                from pyspark.sql.pandas.types import from_arrow_schema
                result = from_arrow_schema(empty.schema, prefer_timestamp_ntz=True).toDDL()
            """
            schema = self.run(code, empty=schema.empty_table())
        partitions = f"PARTITIONED BY ({', '.join(map(_name, partition_by))})" if partition_by else ""
        properties = ", ".join(
            f"{_string(key)} = {_string(value)}" for key, value in _options(options).items()
        )
        self.sql(
            f"CREATE TABLE {name} ({schema}) {partitions} {properties and f'TBLPROPERTIES ({properties})'}"
        )

    def append(self, name, data):
        self.sql(f"INSERT INTO {name} BY NAME SELECT * FROM appended", appended=data)

    def update_by_row_id(self, name, data):
        """`data` holds `_ROW_ID` and the new columns."""
        columns = [_name(column) for column in data.column_names if column != "_ROW_ID"]
        self.sql(
            f"MERGE INTO {name} t USING changes s ON t._ROW_ID = s._ROW_ID "
            f"WHEN MATCHED THEN UPDATE SET {', '.join(f't.{column} = s.{column}' for column in columns)}",
            changes=data,
        )

    def delete(self, name, row_ids):
        self.sql(f"DELETE FROM {name} WHERE _ROW_ID IN ({', '.join(f'{each:d}' for each in row_ids)})")

    def read(self, name):
        """Every column and then `_ROW_ID`, in row id order."""
        return self.sql(f"SELECT *, _ROW_ID FROM {name}").sort_by("_ROW_ID")


class PyPaimon(PeerProcess):
    """Snippets see `catalog`, `Schema`, `commit(write_builder, messages)` and `pa`."""

    def __init__(self, warehouse, directory):
        super().__init__(environments.pypaimon_python(), "pypaimon_worker.py", [warehouse], directory)

    def create(self, name, schema, *, partition_by=(), options=None):
        code = """
            schema = Schema.from_pyarrow_schema(empty.schema, partition_keys=partition_by, options=options)
            catalog.create_table(name, schema, False)
        """
        self.run(
            code, name=name, empty=schema.empty_table(), partition_by=partition_by, options=_options(options)
        )

    def append(self, name, data):
        code = """
            builder = catalog.get_table(name).new_batch_write_builder()
            writer = builder.new_write()
            try:
                writer.write_arrow(data)
                commit(builder, writer.prepare_commit())
            finally:
                writer.close()
        """
        self.run(code, name=name, data=data)

    def update_by_row_id(self, name, data):
        """`data` holds `_ROW_ID` and the new columns."""
        code = """
            builder = catalog.get_table(name).new_batch_write_builder()
            update = builder.new_update().with_update_type([c for c in data.column_names if c != "_ROW_ID"])
            commit(builder, update.update_by_arrow_with_row_id(data))
        """
        self.run(code, name=name, data=data)

    def delete(self, name, row_ids):
        code = """
            builder = catalog.get_table(name).new_batch_write_builder()
            commit(builder, builder.new_update().delete_by_row_id(row_ids))
        """
        self.run(code, name=name, row_ids=list(row_ids))

    def read(self, name):
        """Every column and then `_ROW_ID`, in row id order."""
        code = """
            table = catalog.get_table(name)
            builder = table.new_read_builder().with_projection([*table.field_names, "_ROW_ID"])
            result = builder.new_read().to_arrow(builder.new_scan().plan().splits())
        """
        return self.run(code, name=name).sort_by("_ROW_ID")
