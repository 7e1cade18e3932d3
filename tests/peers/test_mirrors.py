"""Delta and Iceberg on Spark, deltalake and pyiceberg read a mirror as the table is, and may look after it."""

import datetime
import math
import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from deltalake import DeltaTable
from pyiceberg import expressions

import spark_de as de
from spark_de.format.nested import as_array, relabel
from spark_de.format.types import quote
from spark_de.values.sameness import same_rows
from tests.semantics.edge_values import PAIRED, ROWS, SIDE, edge_table
from tests.support.samples import make

NESTED = ["arr", "mp", "st", "odd `name`.x"]
#: Rows with equal first values share a file. So each edge value is the bound of one, and lies inside the others.
FILE_ROWS = SIDE


class Pair:
    """Both mirrors of one table."""

    def __init__(self, table, folder, ice):
        self.table = table
        self.folder = folder / "delta"
        self.name = f"ml.t_{uuid.uuid4().hex[:8]}"
        self.ice = ice
        self.on_spark = [f"delta.`{self.folder}`", f"ice.{self.name}"]

    def publish(self):
        return [self.table.publish(self.folder), self.table.publish(self.name, catalog=self.ice)]


@pytest.fixture(scope="module")
def edges(tmp_path_factory, ice):
    rows = edge_table().select([*PAIRED, *(f"{name}2" for name in PAIRED), *NESTED])
    texts = [None, "x" * 40, "x" * 31 + "\U0010ffff" * 3, "\U0010ffff" * 40, "y" * 5000]
    more = {
        "id": pa.array(range(ROWS), pa.int32()),
        "long": pa.array(texts[n // FILE_ROWS % len(texts)] for n in range(ROWS)),
        "vector": pa.array([None if n % 5 else [n, -0.5] for n in range(ROWS)], pa.list_(pa.float32(), 2)),
        "millis": pa.array(range(ROWS), pa.timestamp("ms", "UTC")),
        "deep": pa.array([[{"at": n}] for n in range(ROWS)], pa.list_(pa.struct({"at": pa.timestamp("ms")}))),
    }
    for name, values in more.items():
        rows = rows.append_column(name, values)
    folder = tmp_path_factory.mktemp("edges")
    table = de.Table.create(
        folder / "table", rows.schema, options={"target-file-row-num": FILE_ROWS}, local=True
    )
    table.append(rows)
    pair = Pair(table, folder, ice)
    assert [each.files_written for each in pair.publish()] == [ROWS // FILE_ROWS] * 2
    return pair


def optimize(lakehouse, name):
    lakehouse.run("spark.sql(text).collect()", text=f"OPTIMIZE {name}")


def assert_same(found, table):
    right = table.to_arrow().sort_by("id")
    found = found.take(pc.sort_indices(found["id"]))
    assert found.schema.names == right.schema.names
    for name in right.schema.names:
        own = relabel(as_array(found[name]), right[name].type)
        assert same_rows([own], [as_array(right[name])]).all(), name


def test_all_four_read_every_type(edges, lakehouse, ice):
    assert_same(DeltaTable(edges.folder).to_pyarrow_table(), edges.table)
    assert_same(ice.load_table(edges.name).scan().to_arrow(), edges.table)
    for name in edges.on_spark:
        assert_same(lakehouse.sql(f"SELECT * FROM {name}"), edges.table)


def python_values(values):
    """Those that a filter of the Python libraries can name."""
    for scalar in pc.unique(values).drop_null():
        try:
            value = scalar.as_py()
        except (OverflowError, ValueError):
            continue
        if not isinstance(value, float) or math.isfinite(value):
            yield value


FILTERED = [*PAIRED, "long", "millis"]


@pytest.mark.parametrize("name", FILTERED)
def test_no_filter_of_the_python_libraries_skips_a_row(edges, ice, name):
    """Their own answers without any skipping are the right ones."""
    delta = DeltaTable(edges.folder).to_pyarrow_dataset()
    iceberg = ice.load_table(edges.name)
    rows = delta.to_table(["id", name])
    tests = {"equal": expressions.EqualTo, "less": expressions.LessThan, "greater": expressions.GreaterThan}
    for value in list(python_values(rows[name]))[::2]:
        for function, theirs in tests.items():
            condition = getattr(pc, function)(pc.field(name), pa.scalar(value, rows[name].type))
            right = sorted(rows.filter(condition)["id"].to_pylist())
            assert sorted(delta.to_table(["id"], condition)["id"].to_pylist()) == right, (function, value)
            found = iceberg.scan(theirs(name, value), ("id",)).to_arrow()
            assert sorted(found["id"].to_pylist()) == right, (function, value)


ON_SPARK = """
    from functools import reduce
    from pyspark.sql import functions as F

    rows = spark.table(table)
    whole = rows.localCheckpoint()
    result = []
    for name in names:
        texts = whole.select(F.expr(f"CAST({name} AS string)")).distinct().dropna().orderBy(F.col(name))
        of = rows.schema[name].dataType
        values = [F.lit(row[0]).cast(of) for row in texts.collect() if row[0] != "1582-10-14"]
        for value in values[:: max(len(values) // 3, 1)] + values[-1:]:
            tests = [F.col(name) == value, F.col(name) > value, F.col(name) < value]
            flags = whole.select("id", *tests).collect()
            right = sorted((place, row[0]) for row in flags for place in range(3) if row[place + 1])
            parts = [rows.where(test).select(F.lit(place), "id") for place, test in enumerate(tests)]
            if sorted(map(tuple, reduce(lambda a, b: a.union(b), parts).collect())) != right:
                result.append(f"{name}: {value}")
"""


@pytest.mark.parametrize("kind", [0, 1], ids=["delta", "iceberg"])
def test_no_filter_of_spark_skips_a_row(edges, lakehouse, kind):
    """Spark misreads a filter on a day that the change of calendar left out, for any Parquet file."""
    names = ["f", "d", "m", "w", "s", "long", "dt", "ts", "nt", "d2"]
    skipped = lakehouse.run(ON_SPARK, table=edges.on_spark[kind], names=names)
    assert not skipped, skipped


def test_spark_may_compact_and_vacuum_every_type_but_change_no_row(edges, lakehouse, ice, tmp_path):
    table = make(tmp_path / "table", edges.table.schema, options={"target-file-row-num": ROWS // 4})
    table.append(edges.table.to_arrow())
    table.drop_column(quote("odd `name`.x"))  # Delta on Spark writes no such name
    table.drop_column("st.sub")
    pair = Pair(table, tmp_path, ice)
    pair.publish()
    delta, iceberg = pair.on_spark
    optimize(lakehouse, delta)
    lakehouse.sql(f"CALL ice.system.rewrite_data_files('{pair.name}', options => map('rewrite-all', 'true'))")
    lakehouse.sql(f"CALL ice.system.expire_snapshots('{pair.name}', TIMESTAMP '2999-01-01', 1)")
    assert [each.committed for each in pair.publish()] == [False, False]
    table.update({"i": "7"}, where="id = 0")
    assert [each.files_removed for each in pair.publish()] == [1, 1]
    for name in pair.on_spark:
        assert_same(lakehouse.sql(f"SELECT * FROM {name}"), table)
    lakehouse.sql(f"ALTER TABLE {iceberg} SET TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')")
    lakehouse.sql(f"DELETE FROM {iceberg} WHERE id = 3")
    lakehouse.sql(f"UPDATE {delta} SET i = 8 WHERE id = 3")
    for publish in (lambda: table.publish(pair.folder), lambda: table.publish(pair.name, catalog=ice)):
        with pytest.raises(de.InvalidInput, match="Someone else has changed"):
            publish()


def test_spark_follows_partitions_and_schemas(lakehouse, ice, tmp_path):
    values = [(1, "a b/%20=é+:", datetime.date(2026, 1, 2), Decimal(1)), (2, None, None, None)]
    more = [(key + 2, *rest) for key, *rest in values]
    table = make(
        tmp_path / "table", "id int, p string, day date, n decimal(5)", values, more, partition_by="p, day"
    )
    pair = Pair(table, tmp_path, ice)
    changes = [
        lambda: None,
        lambda: optimize(lakehouse, pair.on_spark[0]),
        lambda: table.update({"n": "2"}),
        lambda: table.add_column("at", "timestamp_ntz"),
        lambda: (table.rename_column("n", "m"), table.alter_column("id", dtype="bigint")),
        lambda: table.drop_column("m"),
    ]
    for change in changes:
        change()
        pair.publish()
        for name in pair.on_spark:
            assert_same(lakehouse.sql(f"SELECT * FROM {name}"), table)
    for name in pair.on_spark:
        found = lakehouse.sql(
            f"SELECT id FROM {name} WHERE p LIKE 'a b/%' AND day = '2026-01-02' ORDER BY id"
        )
        assert found["id"].to_pylist() == [1, 3]
