"""Tables that Iceberg wrote on Spark as sources, and Java Paimon on tables over the newer kinds of source."""

import uuid
from pathlib import Path

import pyarrow as pa
import pytest

import spark_de as de
from tests.support.adopted_model import COLUMNS, DeltaLake, PyIceberg, Run
from tests.support.linked import write, write_shard
from tests.support.mirrors import in_order
from tests.support.sources import write_file
from tests.support.tables import assert_sound

MERGE_ON_READ = ", ".join(f"'write.{kind}.mode' = 'merge-on-read'" for kind in ("update", "delete"))


class OnSpark:
    changes = (*DeltaLake.changes, "evolve")
    new_struct = DeltaLake.new_struct

    def __init__(self, peer, catalog, folder, columns, version):
        self.peer = peer
        self.path = folder
        self._catalog = catalog
        self.short_name = f"db.t_{uuid.uuid4().hex[:8]}"
        self.name = f"ice.{self.short_name}"
        catalog.create_namespace_if_not_exists("db")
        peer.sql(
            f"CREATE TABLE {self.name} ({columns}) USING iceberg PARTITIONED BY (part) LOCATION '{folder}' "
            f"TBLPROPERTIES ('format-version' = '{version}', {MERGE_ON_READ})"
        )

    def adopt(self, path, **arguments):
        return de.Table.adopt(path, self._catalog.load_table(self.short_name), **arguments)

    def alter(self, change):
        self.peer.sql(f"ALTER TABLE {self.name} {change}")

    def call(self, procedure, arguments):
        self.peer.sql(f"CALL ice.system.{procedure}(table => '{self.short_name}', {arguments})")

    def append(self, data):
        if "later" in data.schema.names and "later" not in self.read().schema.names:
            self.alter("ADD COLUMN later STRING")
        self.peer.sql(f"INSERT INTO {self.name} BY NAME SELECT * FROM appended", appended=data)

    def update(self, values, where):
        assignments = ", ".join(f"{name} = {value}" for name, value in values.items())
        self.peer.sql(f"UPDATE {self.name} SET {assignments} WHERE {where}")

    def delete(self, where):
        self.peer.sql(f"DELETE FROM {self.name} WHERE {where}")

    def optimize(self):
        self.call("rewrite_data_files", "options => map('rewrite-all', 'true')")

    def vacuum(self):
        self.call("expire_snapshots", "older_than => timestamp'2999-01-01'")

    def evolve(self):
        self.alter("REPLACE PARTITION FIELD part WITH bucket(2, id)")

    def version(self):
        return self._catalog.load_table(self.short_name).current_snapshot().snapshot_id

    def restore(self, version):
        self.call("set_current_snapshot", f"snapshot_id => {version}")

    def read(self):
        return self.peer.sql(f"SELECT * FROM {self.name}")


@pytest.mark.parametrize(("version", "ending"), [(2, "-deletes.parquet"), (3, ".puffin")])
def test_a_history_with_position_deletes_or_deletion_vectors(lakehouse, ice, tmp_path, path, version, ending):
    source = OnSpark(lakehouse, ice, tmp_path / "source", COLUMNS, version)
    run = Run(source, path, version)
    run.play([["evolve", "append", "delete", "member"], ["restore", "append", "text", "move"]])
    assert list(source.path.rglob(f"*{ending}"))
    source.optimize()
    source.vacuum()
    result = run.table.sync()
    assert result.files_released and not (result.rows_inserted or result.rows_updated or result.rows_deleted)
    run.check_reads()


def test_a_column_that_only_a_partition_gives_is_refused_until_the_file_is_rewritten(
    lakehouse, ice, tmp_path, path
):
    write_file(tmp_path / "hive/part=a/0.parquet", {"id": [1]})
    source = OnSpark(lakehouse, ice, tmp_path / "source", "id BIGINT, part STRING", 2)
    source.call("add_files", f"source_table => '`parquet`.`{tmp_path / 'hive'}`'")
    with pytest.warns(UserWarning, match="`part`"):
        table = source.adopt(path, key="id", local=True)
    assert table.to_arrow(["id"]).to_pylist() == [{"id": 1}]
    assert_sound(table)
    with pytest.raises(de.Unsupported, match="rewrite_data_files"):
        table.count(where="part = 'a'")
    source.optimize()
    table.sync()
    assert table.to_arrow().to_pylist() == [{"id": 1, "part": "a"}]


def test_files_of_another_format_are_refused(lakehouse, ice, tmp_path, path):
    source = OnSpark(lakehouse, ice, tmp_path / "source", "id BIGINT, part STRING", 2)
    source.alter("SET TBLPROPERTIES ('write.format.default' = 'avro')")
    source.append(pa.table({"id": [1], "part": ["a"]}))
    with pytest.raises(de.Unsupported, match="AVRO"):
        source.adopt(path, local=True)


def test_java_reads_each_era_of_names(java, location, tmp_path):
    source = PyIceberg(tmp_path / "source")
    run = Run(source, location.path, 0)
    source.swap_names()
    run.append()
    run.table.sync()
    run.table.update({"mine": "v + 1"})
    found = java.sql(f"SELECT id, text, s, mine FROM {location.name}")
    assert in_order(found) == in_order(run.table.to_arrow(found.schema.names))
    assert in_order(found.drop_columns("mine")) == in_order(source.read().select(["id", "text", "s"]))


@pytest.mark.parametrize(("format", "column"), [("media", "content"), ("webdataset", "jpg")])
def test_java_follows_the_links(java, location, tmp_path, format, column):
    def store(name, data):
        if format == "media":
            write(Path(tmp_path, "source", name), data)
        else:
            write_shard(Path(tmp_path, "source", f"{name}.tar"), {name: {"jpg": data}})

    store("a", b"first")
    store("b", b"second")
    table = de.Table.adopt(location.path, tmp_path / "source", format=format, local=True)
    table.add_column("mine", "long")
    table.update({"mine": f"length({column})"})
    store("a", b"replaced")
    table.sync()
    found = java.sql(f"SELECT {column}, mine FROM {location.name} ORDER BY mine")
    assert found.to_pylist() == [{column: b"replaced", "mine": 5}, {column: b"second", "mine": 6}]
