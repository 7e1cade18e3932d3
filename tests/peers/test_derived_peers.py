import pyarrow as pa
import pyarrow.compute as pc

from spark_de.table.context import context_of
from tests.support.tables import create, tuples


def upper(batch):
    return pc.utf8_upper(batch["text"])


def declared(location):
    table = create(location.path, "id BIGINT, text STRING", {"compaction.min.file-num": "2"})
    table.append({"id": [0, 1], "text": ["a", "b"]})
    table.append({"id": [2, 3], "text": ["c", "d"]})
    table.define_column("loud", upper, inputs=["text"], dtype="string")
    table.refresh_columns({"loud": upper})
    return table


def test_peers_read_and_write_a_table_with_a_declared_column(peer, location):
    table = declared(location)
    assert peer.read(location.name).column_names == ["id", "text", "loud", "_ROW_ID"]
    peer.update_by_row_id(location.name, pa.table({"_ROW_ID": [1], "text": ["x"]}))
    peer.append(location.name, pa.table({"id": [4], "text": ["e"], "loud": pa.nulls(1, pa.string())}))
    stale = table.stale_columns()["loud"]
    assert (stale.changed_rows, stale.new_rows) == (1, 1)
    assert table.refresh_columns({"loud": upper}).rows_updated == 2
    assert peer.read(location.name)["loud"].to_pylist() == ["A", "X", "C", "D", "E"]


def test_javas_maintenance_makes_nothing_stale_and_spares_a_pinned_snapshot(java, location):
    table = declared(location)
    shard = table.backfill_shard("again", upper, inputs=["text"], dtype="string", shard=(0, 1))
    java.sql(f"INSERT INTO {location.name} VALUES (4, 'e', NULL)")
    java.sql(f"CALL sys.compact(table => '{location.name}')")
    java.sql(f"CALL sys.expire_snapshots(table => '{location.name}', retain_min => 1, retain_max => 1)")
    assert len(context_of(table).state().groups()) == 1
    assert table.history()["snapshot_id"].to_pylist()[-1] == 3
    table.commit_shards([shard])
    assert table.refresh_columns({"loud": upper}).rows_updated == 1
    assert tuples(table, "loud", "again") == [*((each, each) for each in "ABCD"), ("E", None)]
