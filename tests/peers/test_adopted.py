"""Tables that Delta wrote on Spark, and Java Paimon on an adopted table."""

from datetime import date, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import spark_de as de
from spark_de.format.data.parquet_writers import has_sound_statistics
from tests.peers.process import PeerError
from tests.support.adopted_model import COLUMNS, DeltaLake, Run
from tests.support.samples import rows
from tests.support.sources import DeltaLog, column, contents, write_file
from tests.support.tables import assert_sound, with_row_ids

DELETION_VECTORS = "'delta.enableDeletionVectors' = 'true'"
MAPPED_BY_NAME = "'delta.columnMapping.mode' = 'name'"
MAPPED_BY_ID = "'delta.columnMapping.mode' = 'id'"


@pytest.fixture
def delta(lakehouse):
    return lakehouse


class OnSpark:
    """Writes the source with Delta on Spark."""

    changes = DeltaLake.changes
    new_struct = DeltaLake.new_struct

    def __init__(self, peer, path, columns, properties):
        self.peer = peer
        self.path = str(path)
        self.name = f"delta.`{path}`"
        peer.sql(
            f"CREATE TABLE {self.name} ({columns}) USING delta PARTITIONED BY (part) TBLPROPERTIES ({properties})"
        )

    def append(self, data):
        self.peer.sql(f"INSERT INTO {self.name} BY NAME SELECT * FROM appended", appended=data)

    def update(self, values, where):
        assignments = ", ".join(f"{name} = {value}" for name, value in values.items())
        self.peer.sql(f"UPDATE {self.name} SET {assignments} WHERE {where}")

    def delete(self, where):
        self.peer.sql(f"DELETE FROM {self.name} WHERE {where}")

    def optimize(self):
        self.peer.run("spark.sql(text)", text=f"OPTIMIZE {self.name}")  # Arrow cannot take its report

    def vacuum(self):
        self.peer.sql(f"VACUUM {self.name} RETAIN 0 HOURS")

    def version(self):
        return max(int(log.stem) for log in Path(self.path, "_delta_log").glob("*.json"))

    def restore(self, version):
        self.peer.sql(f"RESTORE {self.name} TO VERSION AS OF {version}")

    def read(self):
        return self.peer.sql(f"SELECT * FROM {self.name} ORDER BY id")


def test_a_history_with_deletion_vectors_and_mapped_columns(delta, tmp_path, path):
    source = OnSpark(delta, tmp_path / "delta", COLUMNS, f"{DELETION_VECTORS}, {MAPPED_BY_NAME}")
    nights = [
        ["append", "delete"],
        ["member", "move"],
        ["restore"],
        ["text", "optimize"],
        ["optimize", "vacuum"],
    ]
    Run(source, path, 3).play(nights)
    assert any("deletionVector" in log.read_text() for log in (tmp_path / "delta/_delta_log").glob("*.json"))


def test_renamed_dropped_and_nested_columns_follow_delta(delta, tmp_path, path):
    columns = "id BIGINT, s STRUCT<a: INT, b: ARRAY<STRUCT<c: STRING>>>, old STRING, at TIMESTAMP, part DATE"
    source = OnSpark(delta, tmp_path / "delta", columns, f"{DELETION_VECTORS}, {MAPPED_BY_ID}")
    delta.sql(
        f"INSERT INTO {source.name} SELECT id, struct(1, array(struct('x'))), 'old', timestamp'9999-12-31 01:02:03', "
        "if(id < 3, date'2024-02-29', NULL) FROM range(6)"
    )
    source.delete("id = 1")
    table = de.Table.adopt(path, source.path, local=True)
    assert table.to_arrow().sort_by("id").to_pylist() == source.read().to_pylist()
    delta.sql(f"ALTER TABLE {source.name} RENAME COLUMN s.a TO renamed")
    delta.sql(f"ALTER TABLE {source.name} DROP COLUMN old")
    delta.sql(f"ALTER TABLE {source.name} ADD COLUMN old STRING")
    source.delete("id = 4")
    table.sync()
    assert table.to_arrow().sort_by("id").to_pylist() == source.read().to_pylist()
    imported = de.import_files(source.path, f"{path}-copy")
    assert imported.rows_inserted == 4
    assert (
        de.Table(f"{path}-copy", local=True).to_arrow().sort_by("id").to_pylist() == source.read().to_pylist()
    )


def test_a_converted_folder_with_deletion_vectors_local_times_and_a_widened_column(
    delta, tmp_path, path, monkeypatch
):
    """Spark gives a task's file one name in every partition, and CONVERT TO DELTA keeps the names."""
    zone = "America/Los_Angeles"
    monkeypatch.setattr("spark_de.expr.local_time_zone", lambda: zone)
    folder = tmp_path / "events"
    name = f"delta.`{folder}`"

    def assert_same():
        assert (
            table.to_arrow().sort_by("id").to_pylist()
            == delta.sql(f"SELECT * FROM {name} ORDER BY id").to_pylist()
        )

    delta.sql(f"SET TIME ZONE '{zone}'")
    try:
        delta.sql(
            f"CREATE TABLE events USING parquet PARTITIONED BY (ts, month) LOCATION '{folder}' AS SELECT id, int(id) "
            "AS n, make_timestamp(2024 + id DIV 2, 1, 1, 0, 0, 0) AS ts, 1 AS month FROM range(0, 4, 1, 1)"
        )
        delta.sql(f"CONVERT TO DELTA parquet.`{folder}` PARTITIONED BY (ts `timestamp`, month INT)")
        delta.sql(
            f"ALTER TABLE {name} SET TBLPROPERTIES ({DELETION_VECTORS}, 'delta.enableTypeWidening' = 'true')"
        )
        delta.sql(f"DELETE FROM {name} WHERE id = 2")
        table = de.Table.adopt(path, folder, local=True)
        assert_same()
        delta.sql(f"ALTER TABLE {name} ALTER COLUMN n TYPE BIGINT")
        delta.sql(f"INSERT INTO {name} VALUES (4, {2**40}, timestamp'2024-07-01 12:00:00', 7)")
        table.sync()
        assert_same()
    finally:
        delta.sql("SET TIME ZONE 'UTC'")


def test_a_restore_in_delta_brings_back_deleted_rows_and_a_dropped_column_without_a_key(
    delta, tmp_path, path
):
    columns = "id BIGINT, s STRUCT<a: INT, b: INT>, old STRING, part STRING"
    source = OnSpark(delta, tmp_path / "delta", columns, f"{DELETION_VECTORS}, {MAPPED_BY_NAME}")
    delta.sql(f"INSERT INTO {source.name} SELECT id, struct(1, 2), 'old', 'a' FROM range(0, 4, 1, 1)")
    source.delete("id = 1")
    delta.sql(f"ALTER TABLE {source.name} DROP COLUMNS (old, s.b)")
    table = de.Table.adopt(path, source.path, local=True)
    table.with_column("mine", "id * 10")
    table.delete("id = 3")
    for version in (2, 1):
        source.restore(version)
        table.sync()
        expected = [
            row | {"mine": None if row["id"] == 1 else row["id"] * 10} for row in source.read().to_pylist()
        ]
        assert table.to_arrow().to_pylist() == expected[:-1]
    assert table.history()["rows_inserted"].to_pylist()[:2] == [1, 0]


def test_a_schema_that_delta_replaces_under_column_mapping_keeps_the_key_and_our_cells(delta, tmp_path, path):
    source = OnSpark(delta, tmp_path / "delta", "id BIGINT, s STRUCT<a: INT>, part STRING", MAPPED_BY_NAME)
    delta.sql(f"INSERT INTO {source.name} SELECT id, struct(1), 'a' FROM range(2)")
    table = de.Table.adopt(path, source.path, key="id", local=True)
    table.with_column("mine", "id * 10")
    table.update({"s.a": 7}, where="id = 0")
    delta.sql(
        f"REPLACE TABLE {source.name} USING delta PARTITIONED BY (part) TBLPROPERTIES ({MAPPED_BY_NAME}) "
        "AS SELECT id, named_struct('a', 2) s, 'a' part FROM range(2)"
    )
    result = table.sync()
    assert (result.rows_inserted, result.rows_updated) == (0, 1)
    assert sorted(rows(table), key=str) == [(0, {"a": 7}, "a", 0), (1, {"a": 2}, "a", 10)]


def test_a_new_column_is_merged_back_into_delta(delta, tmp_path, path):
    source = OnSpark(delta, tmp_path / "delta", "id BIGINT, part STRING", DELETION_VECTORS)
    source.append(pa.table({"id": [1, 2], "part": ["a", "bb"]}))
    table = de.Table.adopt(path, source.path, key="id", local=True)
    table.backfill("length", lambda batch: pc.utf8_length(batch["part"]), inputs=["part"], dtype="int")
    expected = table.to_arrow().sort_by("id")
    delta.sql(f"ALTER TABLE {source.name} ADD COLUMN length INT")
    delta.sql(
        f"MERGE INTO {source.name} t USING computed s ON t.id = s.id WHEN MATCHED THEN UPDATE SET t.length = s.length",
        computed=expected,
    )
    with pytest.raises(de.InvalidInput, match="`length`"):
        table.sync()
    table.drop_column("length")
    table.sync()
    assert table.to_arrow().sort_by("id") == expected


def test_java_reads_compacts_and_expires_an_adopted_table(java, location, tmp_path):
    source = tmp_path / "source"
    write_file(source / "day=a%2Fb/0.parquet", {"id": pa.array([1, 2], pa.int32()), "text": ["a", "bb"]})
    write_file(source / "day=a%2Fb/1.parquet", {"TEXT": ["ccc"], "id": [3], "later": [[1.5]]})
    write_file(source / "day=__HIVE_DEFAULT_PARTITION__/0.parquet", {"id": [4, 5], "text": ["dddd", None]})
    before = contents(source)
    table = de.Table.adopt(
        location.path, source, key="id", local=True, options={"compaction.min.file-num": 2}
    )
    table.backfill("n", lambda batch: pc.utf8_length(batch["text"]), inputs=["text"], dtype="int")

    def read():
        return [tuple(row.values()) for row in java.read(location.name).to_pylist()]

    expected = with_row_ids(table)
    assert read() == expected
    assert java.sql(f"SELECT id FROM {location.name} WHERE day = 'a/b' AND id > 2")["id"].to_pylist() == [3]
    java.sql(f"CALL sys.compact(table => '{location.name}')")
    assert not any(str(source) in each for each in table.files()["file_path"].to_pylist())
    copy = pq.ParquetFile(table.files()["file_path"][0].as_py())
    assert all(has_sound_statistics(copy.metadata.created_by, each) for each in copy.schema)
    table.delete("id = 2")
    expected = with_row_ids(table)
    java.sql(f"CALL sys.expire_snapshots(table => '{location.name}', retain_max => 1, retain_min => 1)")
    java.sql(f"CALL sys.remove_orphan_files(table => '{location.name}')")
    assert len(table.system_table("snapshots")) == 1
    assert (
        table.remove_orphan_files(older_than="0 s").files_removed == 3
    )  # the column files that Java spared too
    assert read() == expected
    assert_sound(table)
    java.sql(f"DROP TABLE {location.name}")
    assert contents(source) == before


def test_java_reads_what_differs_from_file_to_file_and_fails_on_a_blocked_column(java, location, tmp_path):
    columns = [
        column("id", "long"),
        column("day", "timestamp_ntz"),
        column("v", "variant"),
        column("odd", "long"),
    ]
    log = DeltaLog(tmp_path / "delta", columns)
    seven = {"value": b"\x0c\x07", "metadata": b"\1\0\0"}
    odd = pa.array([2**63], pa.uint64())
    log.commit(log.add("part.c000", {"id": [1], "day": [date(2024, 2, 29)], "v": [seven], "odd": odd}))
    with pytest.warns(UserWarning, match="`odd`"):
        de.Table.adopt(location.path, log.folder, local=True)
    found = java.sql(f"SELECT id, day, to_json(v) AS v FROM {location.name} WHERE id = 1")
    assert found.to_pylist() == [{"id": 1, "day": datetime(2024, 2, 29), "v": "7"}]
    with pytest.raises(PeerError):
        java.sql(f"SELECT odd FROM {location.name}")
