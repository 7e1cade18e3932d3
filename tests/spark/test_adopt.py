"""An adopted folder has the values that Spark reads from it."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

import spark_de as de
from tests.support.sources import contents, write_file

VALUES = """
    SELECT id, tinyint(id) AS tiny, cast(id / 7 AS decimal(5, 2)) AS narrow, cast(id / 7 AS decimal(30, 9)) AS wide,
        float(id / 3) AS single, binary('b') AS bytes, date'9999-12-31' AS last_day, date'0001-01-01' AS first_day,
        timestamp'9999-12-31 23:59:59.999' AS late, timestamp'0001-01-02 03:04:05.678' AS early,
        timestamp_ntz'2024-02-29 01:02:03.456' AS plain, array(1, 2) AS full, array(NULL, id) AS gappy,
        array(named_struct('at', timestamp'9999-01-01', 'names', array('x'))) AS nested, map('k', array(id)) AS pairs
    FROM range(0, 4, 1, 2)
"""


def same_as_spark(spark, table, source):
    """Through each way of reading."""
    theirs = spark.read.option("mergeSchema", True).parquet(str(source)).orderBy("id")
    assert table.to_df().dtypes == theirs.dtypes
    expected = theirs.toArrow().to_pylist()
    assert table.to_df().orderBy("id").toArrow().to_pylist() == expected
    assert table.to_arrow().sort_by("id").to_pylist() == expected


@pytest.fixture
def configured(spark):
    names = []

    def configure(settings):
        for name, value in settings.items():
            names.append(f"spark.sql.parquet.{name}")
            spark.conf.set(names[-1], value)

    yield configure
    for name in names:
        spark.conf.unset(name)


@pytest.mark.parametrize(
    "settings", [{"writeLegacyFormat": "true"}, {"outputTimestampType": "TIMESTAMP_MILLIS"}], ids=str
)
def test_what_spark_wrote(spark, configured, tmp_path, path, settings, route):
    configured(settings)
    spark.sql(VALUES).write.parquet(str(tmp_path / "source"))
    same_as_spark(spark, de.Table.adopt(path, tmp_path / "source", spark=spark), tmp_path / "source")


@pytest.mark.parametrize("kind", ["date", "timestamp"])
def test_the_legacy_calendar_is_refused_where_it_shifts_a_value(spark, configured, tmp_path, path, kind):
    configured({"datetimeRebaseModeInWrite": "LEGACY", "int96RebaseModeInWrite": "LEGACY"})
    for name, day in (("ancient", "1000-01-01"), ("modern", "1950-01-01")):
        spark.sql(f"SELECT 1 AS id, array({kind}'{day}') AS at").write.parquet(str(tmp_path / name))
    with pytest.warns(UserWarning, match="legacy calendar"):
        table = de.Table.adopt(f"{path}-ancient", tmp_path / "ancient", spark=spark)
    assert table.to_df().select("id").first().id == 1
    with pytest.raises(Exception, match="Cannot read `at`.*legacy calendar"):
        table.to_df().collect()
    same_as_spark(spark, de.Table.adopt(path, tmp_path / "modern", spark=spark), tmp_path / "modern")


def test_variants_and_ml_vectors(spark, tmp_path, path):
    variants = (
        """parse_json('{"a": [1, "x"]}') AS v, array(named_struct('inner', parse_json('2.5'))) AS nested"""
    )
    frame = spark.createDataFrame([(1, Vectors.sparse(3, {1: 2.0}))], ["id", "features"])
    frame.crossJoin(spark.sql(f"SELECT {variants}")).write.parquet(str(tmp_path / "source"))
    table = de.Table.adopt(path, tmp_path / "source", spark=spark)
    found = table.to_df().selectExpr("to_json(v)", "to_json(nested[0].inner)", "features.values").first()
    assert tuple(found) == ('{"a":[1,"x"]}', "2.5", [2.0])


def test_partition_values_have_sparks_types_and_escapes(spark, tmp_path, path, route):
    source = tmp_path / "source"
    spark.sql("""
        SELECT * FROM VALUES
            (1, 'a/b=c %2F+é', 1, 3000000000, date'2024-02-29', '007', 1.5D, timestamp'2024-02-29 01:02:03'),
            (2, NULL, NULL, 1, NULL, '8', 2D, timestamp'2024-03-01'),
            (3, '', -1, NULL, date'1999-12-31', '9', NULL, NULL)
        AS t(id, text, small, large, day, padded, fraction, at)
    """).write.partitionBy("text", "small", "large", "day", "padded", "fraction", "at").parquet(str(source))
    same_as_spark(spark, de.Table.adopt(path, source, spark=spark), source)


def test_an_adopted_table_works_on_spark_and_dropping_it_leaves_the_source(spark, tmp_path, path, route):
    source = tmp_path / "source"
    write_file(source / "day=1/0.parquet", {"id": [1, 2], "text": ["a", "bb"]})
    write_file(source / "day=2/0.parquet", {"later": [0.5], "ID": pa.array([3], pa.int32()), "TEXT": ["ccc"]})
    before = contents(source)
    table = de.Table.adopt(path, source, key="id", spark=spark)
    table.backfill("n", lambda batch: pc.utf8_length(batch["text"]), inputs=["text"], dtype="int")
    table.update({"n": F.col("n") + F.col("day")}, where=F.col("id") > 1)
    de.sql(spark, f"DELETE FROM paimon_de.`{path}` WHERE id = 1")
    found = table.to_df().select("id", "text", "later", "day", "n").orderBy("id").collect()
    assert list(map(tuple, found)) == [(2, "bb", None, 1, 3), (3, "ccc", 0.5, 2, 5)]
    de.sql(spark, f"DROP TABLE paimon_de.`{path}`")
    assert contents(source) == before
