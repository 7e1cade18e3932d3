"""Media files, shards and an Iceberg table are listed by Spark's tasks, and read as DataFrames."""

import pyarrow as pa

import spark_de as de
from tests.support.linked import write, write_shard
from tests.support.mirrors import iceberg_catalog
from tests.support.servers.s3 import KEY, SECRET, s3  # noqa: F401


def test_media_files_and_shards(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("spark_de.interop.adopt.kinds.media._ENOUGH_PREFIXES", 2)
    monkeypatch.setattr("spark_de.interop.adopt.kinds.media._FILES_WORTH_A_TASK", 1)
    for name in ("a/1", "b/2"):
        write(tmp_path / "photos" / name, name.encode())
    photos = de.Table.adopt(tmp_path / "p", tmp_path / "photos", format="media", spark=spark)
    write(tmp_path / "photos/b/2", b"new")
    assert photos.sync().rows_updated == 1
    found = photos.to_df().selectExpr("path", "string(content)").collect()
    assert sorted(map(tuple, found)) == [("a/1", "a/1"), ("b/2", "new")]
    write_shard(tmp_path / "shards/0.tar", {"a": {"seg.png": b"mask"}, "b": {"jpg": b"picture"}})
    samples = de.Table.adopt(tmp_path / "s", tmp_path / "shards", format="webdataset", spark=spark)
    assert samples.to_df().where("jpg IS NULL").selectExpr("string(`seg.png`)").collect() == [("mask",)]


def test_workers_open_an_iceberg_table_with_its_catalogs_login(spark, path, tmp_path, s3):  # noqa: F811
    login = {"s3.access-key-id": KEY, "s3.secret-access-key": SECRET, "s3.region": "us-east-1"}
    catalog = iceberg_catalog(
        tmp_path / "ice", warehouse=s3.new_location(), **login, **{"s3.endpoint": s3.endpoint}
    )
    catalog.create_namespace("db")
    source = catalog.create_table("db.t", pa.schema({"id": pa.int64()}))
    source.append(pa.table({"id": [1, 2]}))
    table = de.Table.adopt(path, source, spark=spark)
    table.backfill("mine", lambda row: row["id"] * 10, inputs=["id"], dtype="long", batch_format="row")
    assert sorted(map(tuple, table.to_df().collect())) == [(1, 10), (2, 20)]
