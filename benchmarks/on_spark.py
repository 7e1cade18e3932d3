"""The same work on Spark, for each table format."""

from __future__ import annotations

import os
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from benchmarks import idle
from benchmarks.data import Data
from benchmarks.measure import QUOTED_RUNS, RUNS, Recorder, consume


def start(settings: dict[str, str]) -> SparkSession:
    os.environ["PYSPARK_PYTHON"] = sys.executable
    common = {
        "spark.master": "local[2]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "8g",
        "spark.sql.shuffle.partitions": "8",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
    }
    return SparkSession.builder.config(map=common | settings).getOrCreate()


class System:
    """A format that speaks Spark SQL. A backfill is an UPDATE with a pandas UDF."""

    def __init__(self, spark: SparkSession, root: Path, data: Data) -> None:
        self.spark = spark
        self.data = data
        self.name, self.folder = self.place(root, data.name.replace("-", "_"))
        self.rows = spark.read.parquet(data.files)
        self.partitioning = f"PARTITIONED BY ({data.partition})" if data.partition else ""

    @staticmethod
    def settings(root: Path) -> dict[str, str]:
        return {}

    def place(self, root: Path, name: str) -> tuple[str, Path]:
        raise NotImplementedError

    def create_clause(self) -> str:
        raise NotImplementedError

    def sql(self, text: str) -> DataFrame:
        return self.spark.sql(text)

    def create(self) -> None:
        self.sql(f"DROP TABLE IF EXISTS {self.name}")
        shutil.rmtree(self.folder, ignore_errors=True)
        self.sql(f"CREATE TABLE {self.name} ({self.rows.schema.toDDL()}) {self.create_clause()}")

    def append(self) -> None:
        self.rows.writeTo(self.name).append()

    def read(self, columns: list[str] | None = None) -> DataFrame:
        return self.spark.table(self.name).select(columns or "*")

    def add_score(self) -> None:
        self.sql(f"ALTER TABLE {self.name} ADD COLUMNS (score DOUBLE)")

    def backfill(self, offset: int) -> None:
        self.spark.udf.register("score_of", F.pandas_udf(lambda a, b: a * 2.0 + b + offset, "double"))
        self.sql(f"UPDATE {self.name} SET score = score_of({self.data.a}, {self.data.b})")

    def before_sparse_merge(self) -> None:
        """Turn on what the format's documentation advises for changing few rows."""

    def more(self, record: Recorder) -> None:
        """Work that only some systems take part in."""

    def merge(self, share: str) -> None:
        on = " AND ".join(f"t.{key} = s.{key}" for key in self.data.keys)
        self.spark.read.parquet(self.data.source(share)).createOrReplaceTempView("source")
        self.sql(
            f"MERGE INTO {self.name} t USING source s ON {on} WHEN MATCHED THEN UPDATE SET t.score = s.score"
        )

    def total(self, column: str) -> tuple[int, Any]:
        return tuple(self.read([column]).agg(F.count("*"), F.sum(column)).first())

    def time_write(
        self, record: Recorder, work: str, run: Any, right: Any, column: str = "score", **more: Any
    ) -> None:
        """`right` gives the column's sum after the run of that number."""

        def check(number: int, result: object) -> tuple[Any, Any]:
            return self.total(column), (self.data.rows, right(number))

        record.time(work, run, folder=self.folder, check=check, **more)

    def change_score(self, record: Recorder) -> None:
        data = self.data
        write = partial(self.time_write, record)
        quoted = partial(write, at_least=QUOTED_RUNS if data.name == "wide" else 1)
        self.add_score()
        quoted("backfill", self.backfill, lambda n: 2 * data.sum_a + data.sum_b + n * data.rows)
        update = f"UPDATE {self.name} SET score = {data.a} + "
        quoted("update", lambda n: self.sql(update + str(n)), lambda n: data.sum_a + n * data.rows)
        quoted("merge 100%", lambda n: self.merge("all"), lambda n: data.sum_b)
        self.before_sparse_merge()
        write("merge 1%", lambda n: self.merge("sparse"), lambda n: data.sum_b + data.sparse_gain)

    def run(self, record: Recorder) -> None:
        data = self.data
        self.time_write(
            record, "append", lambda n: self.append(), lambda n: data.sum_a, data.a, before=self.create
        )
        record.time_warm("scan all", lambda: consume(self.read()))
        record.time_warm("scan 2", lambda: consume(self.read([data.a, data.b])))
        self.change_score(record)
        self.more(record)
        shutil.rmtree(self.folder)

    def compact(self, record: Recorder, call: Any) -> None:
        def check(number: int, result: object) -> tuple[Any, Any]:
            return self.total("score"), (self.data.rows, self.data.sum_b + self.data.sparse_gain)

        record.time("compact", lambda n: call(), folder=self.folder, check=check, runs=1)

    def update_others(self) -> None:
        """With `score`, ten columns then lie in files of their own."""
        for column in self.data.others:
            self.sql(f"UPDATE {self.name} SET {column} = {column} + 1")


class JavaPaimon(System):
    @staticmethod
    def settings(root: Path) -> dict[str, str]:
        return {
            "spark.sql.extensions": "org.apache.paimon.spark.extensions.PaimonSparkSessionExtensions",
            "spark.sql.catalog.paimon": "org.apache.paimon.spark.SparkCatalog",
            "spark.sql.catalog.paimon.warehouse": root.as_uri(),
        }

    def place(self, root: Path, name: str) -> tuple[str, Path]:
        return f"paimon.default.{name}", root / "default.db" / name

    def create_clause(self) -> str:
        options = "'row-tracking.enabled' = 'true', 'data-evolution.enabled' = 'true', 'compaction.min.file-num' = '2'"
        return f"{self.partitioning} TBLPROPERTIES ({options})"

    def add_score(self) -> None:
        """Java Paimon 2.1.0 cannot update an added column until some commit has followed the change."""
        super().add_score()
        self.sql(f"UPDATE {self.name} SET {self.data.b} = {self.data.b} + 0 WHERE {self.data.keys[0]} = 1")

    def more(self, record: Recorder) -> None:
        self.update_others()
        self.compact(
            record,
            lambda: self.sql(f"CALL paimon.sys.compact(table => '{self.name.removeprefix('paimon.')}')"),
        )


class Delta(System):
    @staticmethod
    def settings(root: Path) -> dict[str, str]:
        return {
            "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
            "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
            "spark.sql.warehouse.dir": root.as_uri(),
            "spark.databricks.delta.snapshotPartitions": "2",
        }

    def place(self, root: Path, name: str) -> tuple[str, Path]:
        return name, root / name

    def create_clause(self) -> str:
        return f"USING delta {self.partitioning}"

    def before_sparse_merge(self) -> None:
        self.sql(f"ALTER TABLE {self.name} SET TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')")


class Iceberg(System):
    @staticmethod
    def settings(root: Path) -> dict[str, str]:
        return {
            "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
            "spark.sql.catalog.iceberg": "org.apache.iceberg.spark.SparkCatalog",
            "spark.sql.catalog.iceberg.type": "hadoop",
            "spark.sql.catalog.iceberg.warehouse": root.as_uri(),
        }

    def place(self, root: Path, name: str) -> tuple[str, Path]:
        return f"iceberg.db.{name}", root / "db" / name

    def create_clause(self) -> str:
        """The rows arrive by partition already, so Iceberg is spared its default shuffle."""
        return f"USING iceberg {self.partitioning} TBLPROPERTIES ('write.distribution-mode' = 'none')"

    def before_sparse_merge(self) -> None:
        self.sql(f"ALTER TABLE {self.name} SET TBLPROPERTIES ('write.merge.mode' = 'merge-on-read')")


class SparkDe(System):
    def place(self, root: Path, name: str) -> tuple[str, Path]:
        import spark_de

        self.table = spark_de.Table(root / name, spark=self.spark)
        return f"paimon_de.`{root / name}`", root / name

    def create_clause(self) -> str:
        return self.partitioning

    def sql(self, text: str) -> DataFrame:
        import spark_de

        return spark_de.sql(self.spark, text)

    def append(self) -> None:
        self.rows.write.format("paimon_de").mode("append").save(str(self.folder))

    def read(self, columns: list[str] | None = None) -> DataFrame:
        named = {"columns": ",".join(columns)} if columns else {}
        return self.spark.read.format("paimon_de").options(**named).load(str(self.folder))

    def backfill(self, offset: int) -> None:
        from benchmarks.local import score_of

        self.table.backfill("score", lambda batch: score_of(batch, offset), inputs=[self.data.a, self.data.b])

    def time_floors(self, record: Recorder) -> None:
        """Spark's own reader gets the very files that we wrote."""
        files = self.table.files()["file_path"].to_pylist()
        two = [self.data.a, self.data.b]
        native = Recorder(record.out, "Spark Parquet", record.data, record.runs)
        native.time_warm("scan all", lambda: consume(self.spark.read.parquet(*files)))
        native.time_warm("scan 2", lambda: consume(self.spark.read.parquet(*files).select(two)))
        idle.measure(
            self.spark, Recorder(record.out, "idle Python", record.data, record.runs), self.table, two
        )

    def time_merge_by_spark(self, record: Recorder) -> None:
        """As for a source that is too large for Arrow's join. Spark may then not broadcast it either."""
        self.spark.conf.set("spark.sql.autoBroadcastJoinThreshold", "-1")
        work = "merge 100%, joined by Spark"
        self.time_write(record, work, lambda n: self.merge("all"), lambda n: self.data.sum_b)
        self.spark.conf.unset("spark.sql.autoBroadcastJoinThreshold")

    def run(self, record: Recorder) -> None:
        self.create()
        self.append()
        two = [self.data.a, self.data.b]
        record.time_warm("to_df, all, fresh", lambda: consume(self.table.to_df()))
        record.time_warm("to_df, 2, fresh", lambda: consume(self.table.to_df().select(two)))
        record.time_warm("SELECT 2", lambda: consume(self.sql(f"SELECT {', '.join(two)} FROM {self.name}")))
        self.time_floors(record)
        self.add_score()
        self.backfill(0)  # its imports would be counted
        record.trace("backfill", lambda: self.backfill(0))
        self.time_merge_by_spark(record)
        super().run(record)

    def more(self, record: Recorder) -> None:
        table = self.table
        two = [self.data.a, "score"]
        where = f"{self.data.partition} = 7"
        everything = table.schema.names
        record.time_warm("to_df, all", lambda: consume(table.to_df()))
        record.time_warm("to_df, all, named", lambda: consume(table.to_df(everything)))
        if self.data.partition:
            record.time_warm(
                "to_df, 2 in a partition", lambda: consume(table.to_df().select(two).where(where))
            )
            record.time_warm("to_df, 2 in a partition, named", lambda: consume(table.to_df(two, where=where)))
        self.update_others()
        record.time_warm("scan all, updated", lambda: consume(self.read()))
        self.compact(record, table.compact)
        record.time_warm("scan all, compacted", lambda: consume(self.read()))


class OnPeersSpark(SparkDe):
    def run(self, record: Recorder) -> None:
        self.create()
        self.append()
        self.change_score(record)
        shutil.rmtree(self.folder)


SYSTEMS = {
    "spark-de": SparkDe,
    "spark-de on Spark 4.0": OnPeersSpark,
    "Java Paimon": JavaPaimon,
    "Delta": Delta,
    "Iceberg": Iceberg,
}


def main(system: str, out: str, scratch: str, jars: str, *folders: str) -> None:
    kind = SYSTEMS[system]
    root = Path(scratch)
    spark = start(kind.settings(root) | ({"spark.driver.extraClassPath": jars} if jars else {}))
    Recorder(out, system, "").note("version", text=f"Spark {spark.version}")
    first, *rest = map(Data.load, folders)
    kind(spark, root, first).run(Recorder(out, system, first.name, 1 if rest else RUNS))
    for data in rest:
        kind(spark, root, data).run(Recorder(out, system, data.name))
    if rest and kind is SparkDe:  # growth in time needs the small table on a warm JVM too
        kind(spark, root, first).run(Recorder(out, system, f"{first.name}, warm"))


if __name__ == "__main__":
    main(*sys.argv[1:])
