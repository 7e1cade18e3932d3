"""Options, judged by Java Paimon itself, and the files that it writes under them."""

import pyarrow as pa
import pytest

import spark_de as de
from tests.peers.process import PeerError
from tests.support.tables import create, store_options, tuples

COLUMNS = "id INT, d DECIMAL(5, 2), a ARRAY<FLOAT>, s STRUCT<x: INT>, m MAP<STRING, INT>, at TIMESTAMP_NTZ(9)"
ROW = pa.table({"id": [1]})

REJECTED = [
    {"snapshot.num-retained.min": "6", "snapshot.num-retained.max": "5"},
    {"changelog.num-retained.max": "5"},
    {"vector-field": "a"},
    {"blob-view-field": "a"},
    {"changelog-producer": "input"},
    {"bucket-key": "id"},
    {"full-compaction.delta-commits": "1"},
    {"streaming-read-overwrite": "true"},
    {"merge-engine": "first-row"},
    {"merge-engine": "latest"},
    {"fields.ID.stats-mode": "none"},
    {"fields.s.x.stats-mode": "none"},
    {"sequence.field": "gone"},
    {"rowkind.field": "gone"},
    {"record-level.time-field": "d"},
    {"pk-btree.index.columns": "id"},
    {"file.format": "feather"},
    {"file.format": "avro"},
    {"file.format": "csv"},
    {"file-index.bitmap.columns": "gone"},
    {"file-index.bitmap.columns": "id[k]"},
    {"file-index.bloom-filter.columns": "d"},
    {"file-index.other.columns": "id"},
    {"file-index.bloom-filter.id.fpp": "0.1"},
    {"file-index.range-bitmap.columns": "at"},
    {"file.format.per.level": "avro"},
    {"write-buffer-size": "plenty"},
]


def test_what_java_rejects_is_refused_and_can_be_mended(java, new_location):
    accepted_by_java = []
    for options in REJECTED:
        location = new_location()
        with pytest.raises(de.InvalidInput, match="Java Paimon|vector-dim|takes only"):
            create(str(location.path), COLUMNS, options)
        table = store_options(create(str(location.path), COLUMNS), options)
        table.append(ROW)
        try:
            java.sql(f"INSERT INTO {location.name} (id) VALUES (2)")
            accepted_by_java.append(options)
        except PeerError:
            table.set_options(dict.fromkeys(options))
            assert java.sql(f"SELECT id FROM {location.name}")["id"].to_pylist() == [1], options
    assert accepted_by_java == []


def test_java_writes_under_our_spellings_and_after_renames_and_drops(java, location):
    options = {
        "snapshot.num-retained.max": "5",
        "snapshot.time-retained": "30 mins",
        "parquet.block.size": "32 mb",
        "target-file-row-num": "",
        "deletion-vectors.enabled": " true",
        "file-index.bloom-filter.columns": "id,m[k],v",
        "file-index.bloom-filter.id.fpp": "0.1",
        "file-index.bloom-filter.v.fpp": "0.1",
        "file-index.bitmap.columns": "v",
        "fields.v.stats-mode": "none",
        "record-level.time-field": "id",
    }
    table = create(str(location.path), "id INT, v INT, m MAP<STRING, INT>", options)
    table.rename_column("id", "key")
    table.rename_column("m", "tags")
    table.drop_column("v")
    table.append({"key": [1]})
    java.sql(f"INSERT INTO {location.name} VALUES (2, map('k', 3))")
    assert java.read(location.name)["key"].to_pylist() == [1, 2]
    assert tuples(table, "key") == [(1,), (2,)]


def test_a_stored_snapshot_id_is_refused_until_it_is_removed(java, location):
    table = create(str(location.path), "id INT")
    table.append(ROW)
    table.append(ROW)
    java.sql(f"ALTER TABLE {location.name} SET TBLPROPERTIES ('scan.snapshot-id' = '1')")
    assert len(java.read(location.name)) == 1
    with pytest.raises(de.Unsupported, match="scan.snapshot-id"):
        table.count()
    table.set_options({"scan.snapshot-id": None})
    assert table.count() == 2


@pytest.mark.parametrize("codec", ["snappy", "deflate"])
def test_avro_column_files_and_manifests_are_read_in_other_codecs(java, location, codec):
    options = {"file.format": "avro", "file.compression": codec, "manifest.compression": codec}
    java.create(location.name, "id INT, v STRING", options=options)
    java.sql(f"INSERT INTO {location.name} VALUES (1, 'a')")
    java.update_by_row_id(location.name, pa.table({"_ROW_ID": [0], "v": ["b"]}))
    table = de.Table(str(location.path), local=True)
    assert tuples(table) == [(1, "b")]
    assert table.verify(deep=True).data_files == 2
