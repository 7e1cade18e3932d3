"""`de.import_files`. tests/unit/test_importer.py has the spellings of CSV and JSON."""

import json
import uuid
from datetime import datetime, timezone
from decimal import Decimal

import deltalake
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spark_de as de
from tests.support.samples import rows


@pytest.fixture
def file(tmp_path):
    return tmp_path / "in.parquet"


def imported(source, path, **keywords):
    return de.Table(de.import_files(source, path, **keywords).path, local=True)


@pytest.mark.parametrize("writer", ["Spark", "Arrow"])
def test_int96_is_an_instant_where_its_writer_says_so(file, path, writer):
    noon = datetime(2025, 6, 1, 12, tzinfo=timezone.utc)
    data = pa.table({"at": [noon], "times": [[noon]]})
    keywords = {"use_deprecated_int96_timestamps": True, "store_schema": writer == "Arrow"}
    with pq.ParquetWriter(file, data.schema, **keywords) as out:
        out.write_table(data)
        if writer == "Spark":
            out.add_key_value_metadata({"org.apache.spark.sql.parquet.row.metadata": "{}"})
    assert rows(imported(file, path)) == [(noon, [noon])]


def test_pandas_indexes_and_periods_come_as_pandas_shows_them(file, path, tmp_path):
    frame = pd.DataFrame(
        {"id": [10, 20, 30], "month": pd.PeriodIndex(["2025-01", None, "2025-03"], freq="M")}
    )
    frame.set_index("id").to_parquet(file, row_group_size=2)
    assert rows(imported(file, path), ["id", "month"]) == [(10, "2025-01"), (20, None), (30, "2025-03")]
    frame.iloc[[2, 0, 1]].to_parquet(file)
    assert imported(file, tmp_path / "filtered").schema.names == ["id", "month"]


def test_unsigned_untyped_and_uuid_columns_keep_their_values(file, path):
    key = uuid.UUID(int=7)
    columns = {
        "small": pa.array([1], pa.uint64()),
        "hash": pa.array([2**64 - 1], pa.uint64()),
        "nothing": pa.nulls(1),
        "tags": [[]],
        "key": pa.array([key.bytes], pa.uuid()),
    }
    pq.write_table(pa.table(columns), file)
    table = imported(file, path)
    assert rows(table) == [(1, Decimal(2**64 - 1), None, [], str(key))]
    assert table.count(f"key = '{key}'") == 1


def test_a_delta_table_gives_its_live_rows_and_on_request_its_partitions(tmp_path, path):
    source = str(tmp_path / "delta")
    data = pa.table({"id": [1, 2, 3], "day": ["a", "a", None]})
    deltalake.write_deltalake(
        source, data, partition_by=["day"], configuration={"delta.columnMapping.mode": "name"}
    )
    deltalake.write_deltalake(source, data.slice(1), mode="overwrite")
    table = imported(source, path, keep_partitions=True)
    assert (sorted(rows(table)), table.partition_by) == ([(2, "a"), (3, None)], ["day"])


def test_a_parquet_folder_keeps_its_partitions_only_on_request(tmp_path, path):
    pq.write_to_dataset(pa.table({"id": [1, 2], "day": [5, 6]}), tmp_path / "in", partition_cols=["day"])
    assert imported(tmp_path / "in", path).partition_by == []
    assert imported(tmp_path / "in", tmp_path / "kept", keep_partitions=True).partition_by == ["day"]
    with pytest.raises(de.InvalidInput, match="already a table"):
        de.import_files(tmp_path / "in", path)
    assert de.import_files(tmp_path / "in", path, append=True).rows_inserted == 2


def test_a_json_array_gives_what_its_lines_would(tmp_path, path):
    records = [{"id": 1, "tags": ["a"]}, {"id": 2, "name": "Zoë"}]
    (tmp_path / "in.json").write_text(json.dumps(records, indent=2))
    assert rows(imported(tmp_path / "in.json", path)) == [(1, ["a"], None), (2, None, "Zoë")]
    (tmp_path / "in.json").write_text('[{"id": 1},')
    with pytest.raises(de.InvalidInput, match="not one JSON array"):
        de.import_files(tmp_path / "in.json", path, append=True)


def test_no_file_of_a_folder_is_left_out_for_its_name_or_its_link(tmp_path, path):
    source = tmp_path / "source"
    source.mkdir()
    for id, name in enumerate(["a.parquet", "b.c000"]):
        pq.write_table(pa.table({"id": [id]}), source / name)
    assert rows(imported(source, path, format="parquet")) == [(0,), (1,)]
    (source / "more").symlink_to(tmp_path, target_is_directory=True)
    with pytest.raises(de.InvalidInput, match="more is a link"):
        de.import_files(source, path, format="parquet", append=True)
