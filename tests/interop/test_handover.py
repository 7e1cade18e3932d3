"""DuckDB, Polars and pyarrow on a lazy table. Each must answer as it does on the same rows in memory."""

import datetime as dt
import pickle
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pytest
from polars.testing import assert_frame_equal

import spark_de as de
from tests.support.samples import make
from tests.support.traffic import bytes_read

NAN = float("nan")
COLUMNS = """id long, x double, f float, s string, c char(3), d date, at timestamp, m decimal(5, 2),
    st struct<n: int>, image blob, `odd "name` int"""


def row(number, x, text):
    day = dt.date(2026, 1, 1) + dt.timedelta(number)
    moment = dt.datetime(2026, 1, 1, number, tzinfo=dt.timezone.utc)
    return (
        number,
        x,
        x,
        text,
        text,
        day,
        moment,
        Decimal(number) / 4,
        {"n": number},
        text and text.encode(),
        number,
    )


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Small groups, so that statistics could wrongly rule each out."""
    values = [
        (0.1, "a"),
        (NAN, "b"),
        (None, None),
        (-0.0, ""),
        (2.5, "é"),
        (NAN, "a"),
        (7.0, "z"),
        (7.0, "z"),
    ]
    table = make(tmp_path_factory.mktemp("lazy"), COLUMNS, options={"target-file-row-num": 1})
    table.append(
        pa.Table.from_pylist(
            [dict(zip(table.schema.names, row(n, *v), strict=True)) for n, v in enumerate(values)],
            table.schema,
        )
    )
    table.delete("id = 7")
    table.create_index("id")
    return table


@pytest.mark.parametrize(
    "where",
    [
        "id = 2 or id > 5",
        "x > 1",
        "x = 0 or f = 0.1",
        "not (x < 1)",
        "s in ('a', 'é') and st.n > 0",
        "s is null",
        "s is not null and s != 'a'",
        "c = 'a  '",
        "d between '2026-01-02' and '2026-01-04' and m >= 0.5",
        "\"at\" > timestamptz '2026-01-01 05:30:00+02'",
        "image = 'a'::blob",
        '"odd ""name" < 2',
        "false",
    ],
)
def test_duckdb_finds_the_same_rows(table, where):
    connection = duckdb.connect()
    connection.register("lazy", table.to_arrow_dataset())
    connection.register("loaded", table.to_arrow())
    connection.execute("create table own as select * from loaded")
    for columns in ("id, image", "count(*)"):
        query = f"select {columns} from {{}} where {where} order by 1"
        assert (
            connection.sql(query.format("lazy")).fetchall() == connection.sql(query.format("own")).fetchall()
        )


@pytest.mark.parametrize(
    "where",
    [
        pl.col("x") > 1,
        ~(pl.col("x") > 1),
        pl.col("x") == NAN,
        (pl.col("f") == 0.1) | (pl.col("x") == 0),
        pl.col("s").is_in(["a", None], nulls_equal=True),
        pl.col("id").is_in([1, 6, 7]) & pl.col("s").is_not_null(),
        pl.col("id").is_between(1, 4, closed="none"),
        pl.lit(2.5) < pl.col("id"),
        pl.col("d") <= dt.date(2026, 1, 3),
        pl.col("at") > dt.datetime(2026, 1, 1, 3, tzinfo=dt.timezone.utc),
        pl.col("st").struct.field("n") == 3,
        pl.col("image").bin.size() > 1,
        pl.col("id") > pl.col("id").mean(),
    ],
    ids=str,
)
def test_polars_finds_the_same_rows(table, where):
    loaded = pl.DataFrame(table.to_arrow()).lazy()
    for query in (
        lambda frame: frame.filter(where),
        lambda frame: frame.filter(where).select(pl.len()),
        lambda frame: frame.head(4).filter(where).select("image"),
        lambda frame: frame.filter(where).head(1).select("image", "id"),
    ):
        assert_frame_equal(query(table.to_polars()).collect(), query(loaded).collect())


@pytest.mark.parametrize(
    "where",
    [
        pc.field("x") > 1,
        ~(pc.field("x") > 1),
        pc.field("x").is_null(nan_is_null=True),
        pc.field("s").isin(["a", None]),
        pc.field("x").isin([NAN, 7.0]),
        (pc.scalar(3) >= pc.field("id")) & (pc.field("st", "n") != 1),
        pc.field(0) == 1,
        pc.scalar(True),
    ],
    ids=str,
)
def test_pyarrow_finds_the_same_rows(table, where):
    lazy = pickle.loads(pickle.dumps(table.to_arrow_dataset()))
    loaded = ds.dataset(table.to_arrow())
    for columns in (["image", "id"], {"twice": pc.field("id") * 2}):
        assert lazy.to_table(columns=columns, filter=where) == loaded.to_table(columns=columns, filter=where)
    assert lazy.filter(where).count_rows() == loaded.count_rows(filter=where)


def test_nothing_is_read_ahead_of_the_engine(table):
    with bytes_read() as read:
        reader = table.to_arrow_dataset().scanner(columns=["id"]).to_reader()
        assert reader.read_next_batch()["id"].to_pylist() == [0]
        del reader
    assert len([name for name in read if "data-" in name]) == 1


def test_what_bypasses_the_scanner_fails_and_never_finds_no_rows(table):
    lazy = table.to_arrow_dataset(["id"])
    assert lazy.head(2)["id"].to_pylist() == [0, 1] and lazy.count_rows() == 7
    with pytest.raises(OSError, match="own scanner"):
        ds.Scanner.from_dataset(lazy).to_table()
    with pytest.raises(de.Unsupported, match="scanner"):
        lazy.get_fragments()


def test_pyarrows_own_code_never_takes_our_scanner_for_a_native_one(table, tmp_path):
    lazy = table.to_arrow_dataset(["id"])
    with pytest.raises(TypeError):
        ds.write_dataset(lazy, tmp_path / "out", format="parquet")
    with pytest.raises(de.InvalidInput, match="batch_size"):
        lazy.to_table(batch_size=0)
    assert pa.table(lazy.scanner()) == lazy.to_table()
    ds.write_dataset(table.to_batches(["id"]), tmp_path / "out", format="parquet")
    assert ds.dataset(tmp_path / "out").to_table() == lazy.to_table()


@pytest.mark.parametrize(
    ("where", "in_polars"), [("dt = 1", pl.col("dt") == 1), ("id < 9", pl.col("id") < 9)]
)
def test_a_query_reads_what_naming_its_columns_and_filter_reads(path, where, in_polars):
    table = make(path, "image blob, id long, text string, dt int", partition_by="dt")
    noise = np.random.default_rng(0)
    texts = [noise.bytes(100).hex() for _ in range(4000)]
    table.append(
        {"image": [b"x" * 100] * 4000, "id": range(4000), "text": texts, "dt": np.arange(4000) // 1000}
    )

    def fresh():
        return de.Table(path, local=True)

    def with_duckdb():
        connection = duckdb.connect()
        connection.register("lazy", fresh().to_arrow_dataset())
        return connection.sql(f"select max(id) from lazy where {where}").fetchall()[0][0]

    with bytes_read() as named:
        right = pc.max(fresh().to_arrow(["id"], where=where)["id"]).as_py()
    for query in (
        with_duckdb,
        lambda: fresh().to_polars().filter(in_polars).select(pl.col("id").max()).collect().item(),
    ):
        with bytes_read() as read:
            assert query() == right
        assert sum(read.values()) <= 1.2 * sum(named.values())
        assert [name.rpartition(".")[2] for name in read if "data-" in name] == ["parquet"]
