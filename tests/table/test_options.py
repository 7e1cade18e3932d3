"""Stored options: those that Java rejects, those that name columns, and those that choose rows."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest

import spark_de as de
from spark_de.format.options import NEW_TABLE_DEFAULTS
from tests.support.samples import make
from tests.support.tables import create, filled, numbers, store_options, tuples


def test_a_table_with_options_that_java_rejects_stays_usable_and_is_mended_one_by_one(path):
    faulty = {"bucket-key": "id", "blob-view-field": "v", "snapshot.num-retained.max": "5"}
    table = store_options(filled(path, 1), faulty)
    table.backfill("x", lambda batch: batch["v"], inputs=["v"], dtype="bigint")
    assert tuples(table, "x") == [(0,)]
    with pytest.raises(de.InvalidInput, match="changelog-producer"):
        table.set_options({"changelog-producer": "input"})
    table.set_options({"bucket-key": None})
    table.set_options({"blob-view-field": None})
    assert not {"bucket-key", "blob-view-field"} & set(table.options)
    assert table.options["snapshot.num-retained.min"] == "5"


def test_a_low_maximum_of_snapshots_can_be_lowered_further(path):
    table = create(path, options={"snapshot.num-retained.max": 5})
    table.set_options({"snapshot.num-retained.max": 2})
    assert table.options["snapshot.num-retained.min"] == "2"


def test_options_follow_a_renamed_or_dropped_column(path):
    options = {
        "file-index.bloom-filter.columns": "v, m[v]",
        "file-index.bloom-filter.v.fpp": "0.1",
        "fields.v,id.sequence-group": "m",
        "sequence.field": "v",
    }
    table = create(path, "id INT, v INT, m MAP<STRING, INT>", options)

    def naming_columns():
        return {key: value for key, value in table.options.items() if key not in NEW_TABLE_DEFAULTS}

    table.rename_column("v", "x")
    table.rename_column("m", "n")
    assert naming_columns() == {
        "file-index.bloom-filter.columns": "x,n[v]",
        "file-index.bloom-filter.x.fpp": "0.1",
        "fields.x,id.sequence-group": "n",
        "sequence.field": "x",
    }
    table.drop_column("x")
    assert naming_columns() == {"file-index.bloom-filter.columns": "n[v]", "fields.id.sequence-group": "n"}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("scan.tag-name", "v1"),
        ("scan.primary-branch", "b"),
        ("scan.fallback-branch", "b"),
        ("scan.mode", "compacted-full"),
        ("incremental-between", "1,2"),
        ("branch", "b"),
    ],
)
def test_an_option_that_chooses_other_rows_is_refused_until_it_is_removed(path, key, value):
    table = filled(path, 1)
    with pytest.raises(de.Unsupported, match=key):
        table.set_options({key: value})
    table = store_options(table, {key: value})
    for read in (table.count, table.to_arrow, lambda: table.take([0]), lambda: table.to_arrow(where="v = 0")):
        with pytest.raises(de.Unsupported, match=key):
            read()
    table.set_options({key: None})
    assert table.count() == table.count(version=1) == 1


def test_file_block_size_sets_the_size_of_row_groups(path):
    create(path, options={"file.block-size": "1 kb", "parquet.block.size": "1 gb"}).append(
        numbers(range(1000))
    )
    (file,) = Path(path).rglob("*.parquet")
    assert pq.read_metadata(file).num_row_groups > 10


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("fs.s3a.secret.key", "DUMMY"),
        ("spark.hadoop.fs.azure.account.key.me.dfs.core.windows.net", "DUMMY"),
        ("blob-descriptor.fs.oss.accessKeySecret", "DUMMY"),
        ("AWS_SECRET_ACCESS_KEY", "DUMMY"),
        ("account_key", "DUMMY"),
        ("jdbc.password", "DUMMY"),
        ("storageOptions", '{"key": "DUMMY"}'),
        ("data-file.external-paths", "s3://me:DUMMY@bucket/data"),
        ("spark-de.allowed-locations", "abfs://data/photos?sv=1&sig=DUMMY"),
    ],
)
def test_no_credential_reaches_a_schema(path, tmp_path, key, value):
    table = make(path, "id int", options={"sort-key": "id", "tokenizer": "plain", "max-tokens": 5})
    (tmp_path / "in.csv").write_text("id\n1\n")
    for call in (
        lambda: table.set_options({key: value}),
        lambda: de.Table.create(tmp_path / "made", "id int", options={key: value}),
        lambda: de.import_files(tmp_path / "in.csv", tmp_path / "imported", options={key: value}),
        lambda: de.Catalog(tmp_path, {f"table-default.{key}": value}).create_table("ml.t", "id int"),
    ):
        with pytest.raises(de.InvalidInput, match="every reader of the table") as caught:
            call()
        assert "DUMMY" not in str(caught.value)
    assert not [file for file in tmp_path.rglob("schema-*") if "DUMMY" in file.read_text()]
