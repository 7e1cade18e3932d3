"""Random histories of a source, mixed with the work of the table that adopted it. Another engine reads the source."""

import copy
import os
import random
from contextlib import suppress
from functools import partial
from itertools import cycle
from pathlib import Path

import deltalake
import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.expressions import In

import spark_de as de
from spark_de.table.context import context_of
from tests.support.mirrors import iceberg_catalog
from tests.support.servers.hub import REPOSITORY
from tests.support.sources import contents
from tests.support.streams import Follower
from tests.support.tables import assert_sound

COLUMNS = "id BIGINT, v BIGINT, text STRING, s STRUCT<a: BIGINT, b: STRING>, part STRING"
_LAYOUT = pa.schema(
    {
        "id": pa.int64(),
        "v": pa.int64(),
        "text": pa.string(),
        "s": pa.struct({"a": pa.int64(), "b": pa.string()}),
        "part": pa.string(),
    }
)
_CHANGES = ("append", "number", "text", "member", "move", "delete", "optimize", "vacuum")


class DeltaLake:
    """Writes the source with the package deltalake."""

    changes = (*_CHANGES, "restore")
    new_struct = "named_struct('a', s.a, 'b', 'theirs')"

    def __init__(self, path):
        self.path = str(path)

    def append(self, data):
        deltalake.write_deltalake(self.path, data, mode="append", partition_by=["part"], schema_mode="merge")

    def update(self, values, where):
        deltalake.DeltaTable(self.path).update(values, predicate=where)

    def delete(self, where):
        deltalake.DeltaTable(self.path).delete(where)

    def optimize(self):
        deltalake.DeltaTable(self.path).optimize.compact()

    def vacuum(self):
        deltalake.DeltaTable(self.path).vacuum(0, dry_run=False, enforce_retention_duration=False)

    def version(self):
        return deltalake.DeltaTable(self.path).version()

    def restore(self, version):
        deltalake.DeltaTable(self.path).restore(version)

    def read(self):
        query = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(self.path))
        return pa.table(query.execute("SELECT * FROM t").read_all())


class Folder:
    """DuckDB changes the rows, and two files in each partition are written anew under their names."""

    changes = (*_CHANGES[:-1], "overwrite")
    new_struct = "{'a': s.a, 'b': 'theirs'}"

    def __init__(self, path):
        self.path = Path(path)
        self._database = duckdb.connect()
        self._database.register("layout", _LAYOUT.append(pa.field("later", pa.string())).empty_table())
        self._database.execute("CREATE TABLE t AS SELECT * FROM layout")
        self._order = random.Random(0)
        self._written = {}

    def append(self, data):
        self._database.register("appended", data)
        self._execute("INSERT INTO t BY NAME SELECT * FROM appended")

    def update(self, values, where):
        self._execute(
            f"UPDATE t SET {', '.join(f'{name} = {text}' for name, text in values.items())} WHERE {where}"
        )

    def delete(self, where):
        self._execute(f"DELETE FROM t WHERE {where}")

    def optimize(self):
        self._written.clear()
        self._execute("SELECT 1")

    def remove_a_file(self):
        files = sorted(self.path.rglob("*.parquet"))
        if len(files) > 1:
            self._order.choice(files).unlink()

    def read(self):
        return pa.table(self._database.sql("SELECT * FROM t ORDER BY id"))

    def _execute(self, statement):
        self._database.execute(statement).fetchall()
        files = {}
        for row in self.read().to_pylist():
            folder = self.path / f"part={row.pop('part').replace('/', '%2F').replace('=', '%3D')}"
            files.setdefault(folder / f"{row['id'] % 2}.parquet", []).append(row)
        for file in set(self.path.rglob("*.parquet")) - files.keys():
            file.unlink()
        layout = _LAYOUT.set(4, pa.field("later", pa.string()))
        for file, rows in files.items():
            if rows != self._written.get(file):
                file.parent.mkdir(parents=True, exist_ok=True)
                later = file.stat().st_mtime + 1 if file.exists() else None
                pq.write_table(pa.Table.from_pylist(self._order.sample(rows, len(rows)), layout), file)
                os.utime(file, later and (later, later))
        self._written = files


class OnHub(Folder):
    """The folder is pushed to a data set after each change."""

    changes = _CHANGES[:-1]

    def __init__(self, path, hub):
        super().__init__(path)
        self._hub = hub

    def adopt(self, path, **arguments):
        return de.Table.adopt(
            path, f"hf://datasets/{REPOSITORY}", storage_options=self._hub.storage_options, **arguments
        )

    def _execute(self, statement):
        super()._execute(statement)
        self._hub.push(self.path)


class PyIceberg:
    """Writes the source with pyiceberg. DuckDB works out the changed rows."""

    changes = (*_CHANGES, "restore", "evolve", "swap_names")
    new_struct = Folder.new_struct

    def __init__(self, path):
        self.path = Path(path, "warehouse")
        catalog = iceberg_catalog(path, warehouse=self.path.as_uri())
        catalog.create_namespace("db")
        self.table = catalog.create_table("db.t", _LAYOUT)
        self._partitionings = cycle([("part", "identity"), ("id", "bucket[2]"), ("v", "truncate[100]")])
        self.evolve()

    def adopt(self, path, **arguments):
        return de.Table.adopt(path, self.table, **arguments)

    def append(self, data):
        if "later" in data.schema.names:
            self.table.update_schema().union_by_name(data.schema).commit()
        self.table.append(data)

    def update(self, values, where):
        replaced = ", ".join(f"{text} AS {name}" for name, text in values.items())
        if rows := self._query(f"SELECT * REPLACE ({replaced}) FROM t WHERE {where}"):
            self.table.overwrite(rows, In("id", rows["id"].to_pylist()))

    def delete(self, where):
        if rows := self._query(f"SELECT id FROM t WHERE {where}"):
            self.table.delete(In("id", rows["id"].to_pylist()))

    def optimize(self):
        self.table.overwrite(self._query("SELECT * FROM t ORDER BY id DESC"))

    def vacuum(self):
        table = self.table
        earlier = [each.snapshot_id for each in table.snapshots() if each != table.current_snapshot()]
        table.maintenance.expire_snapshots().by_ids(earlier).commit()
        live = {task.file.file_path.removeprefix("file://") for task in table.scan().plan_files()}
        for file in self.path.rglob("*.parquet"):
            if str(file) not in live:
                file.unlink()

    def evolve(self):
        with self.table.update_spec() as update:
            for field in self.table.spec().fields:
                update.remove_field(field.name)
            update.add_field(*next(self._partitionings))

    def swap_names(self):
        """Some files are written while two columns have each other's names."""
        self._swap()
        self.optimize()
        self._swap()

    def version(self):
        return self.table.current_snapshot().snapshot_id

    def restore(self, version):
        self.table.manage_snapshots().set_current_snapshot(version).commit()

    def read(self):
        return self.table.scan().to_arrow()

    def _swap(self):
        for old, new in (("text", "spare"), ("s", "text"), ("spare", "s")):
            self.table.update_schema().rename_column(old, new).commit()

    def _query(self, text):
        database = duckdb.connect()
        database.register("t", self.read())
        return pa.table(database.sql(text))


class Run:
    """The table must have the source's rows, less our deletes, with our columns and the cells that we changed."""

    def __init__(self, source, path, seed):
        self.draw = random.Random(seed)
        self.source = source
        self.next_id = 0
        self.versions = []
        self.append()
        options = {"data-evolution.nested-field.enabled": self.draw.random() < 0.5}
        adopt = getattr(source, "adopt", partial(de.Table.adopt, source=source.path))
        self.table = adopt(path, key="id", options=options, local=True)
        self.table.add_column("mine", "long")
        self.table.add_column("e", "vector<float, 2>")
        self.table.add_column("tried", "long")
        self.theirs = self.source_rows()
        #: By id: the values of our columns, and the cells of the source's that differ here.
        self.ours = {}
        #: The cells of ours in which the source has come to agree.
        self.agreed = set()
        self.deleted = set()
        self.appended = Follower(self.table, ["id"], skip_changes=True)
        self.appended.drain()

    def play(self, nights):
        for number, changes in enumerate(nights):
            self.work(number)
            at_fork = self.try_on_a_branch(number) if self.draw.random() < 0.5 else None
            self.night(changes or self.draw.choices(self.source.changes, k=self.draw.randint(1, 3)))
            if at_fork is not None:
                self.promote(at_fork)
            self.upkeep()
            self.check_reads()

    # The source's changes

    def some_rows(self):
        return f"id % 4 = {self.draw.randrange(4)} AND id > 0"

    def append(self):
        ids = range(self.next_id, self.next_id + self.draw.randint(4, 9))
        self.next_id = ids.stop
        rows = [{"id": n, "v": n, "text": f"t{n}" if n % 5 else None, "s": {"a": n, "b": "b"}} for n in ids]
        rows = [row | {"part": self.draw.choice(["a", "b c", "d=/"])} for row in rows]
        data = pa.Table.from_pylist(rows, _LAYOUT)
        self.source.append(data.append_column("later", [["x"] * len(ids)]) if self.next_id > 20 else data)

    def change(self, name):
        source = self.source
        updates = {"number": {"v": "v + 100"}, "text": {"text": "'theirs'"}, "move": {"part": "'a'"}}
        if name in (updates := updates | {"member": {"s": source.new_struct}}):
            source.update(updates[name], self.some_rows())
        elif name == "delete":
            source.delete(self.some_rows())
        elif name == "restore" and self.versions and self.versions[0] != source.version():
            source.restore(self.versions[0])
        elif name != "restore":
            getattr(self if name == "append" else source, name)()
        if name == "vacuum":
            self.versions.clear()

    def night(self, changes):
        if "restore" in self.source.changes:
            self.versions.append(self.source.version())
        if is_overwritten := "overwrite" in changes:  # a sync comes in the middle of it
            self.source.remove_a_file()
            self.table.sync()
            changes = ["optimize"]
        strict = Follower(self.table, self.table.schema.names)
        before = {row["id"]: row for row in self.table.to_arrow().to_pylist()}
        delivered = len(strict.drain()), len(self.appended.drain())
        for name in changes:
            self.change(name)
        files = contents(self.source.path)
        version = self.table.version
        result = self.table.sync()
        assert contents(self.source.path) == files
        self.note_sync()
        self.check_changes(before, version, result, is_exact="vacuum" not in changes or is_overwritten)
        self.check_streams(before, strict, delivered, result)

    def source_rows(self):
        return {row["id"]: row for row in self.source.read().to_pylist()}

    def note_sync(self):
        self.theirs = self.source_rows()
        self.deleted &= self.theirs.keys()
        self.ours = {key: cells for key, cells in self.ours.items() if key in self.theirs}
        self.agreed = set(self.cells_as_in_the_source())

    # Our work

    def cells_as_in_the_source(self):
        for key, cells in self.ours.items():
            theirs = {"text": self.theirs[key]["text"], "s.a": self.theirs[key]["s"]["a"]}
            yield from ((key, name) for name, value in theirs.items() if cells.get(name, ...) == value)

    def set_cells(self, where, **values):
        for row in self.table.to_arrow(where=where).to_pylist():
            self.ours.setdefault(row["id"], {}).update({name: make(row) for name, make in values.items()})
        for key, name in set(self.cells_as_in_the_source()) - self.agreed:
            del self.ours[key][name]

    def work(self, number):
        table = self.table
        where = self.some_rows() if number else "true"
        table.backfill("mine", lambda batch: batch["v"].to_numpy() + number, inputs=["v"], where=where)
        self.set_cells(where, mine=lambda row: row["v"] + number)
        table.backfill("e", lambda row: [row["id"], 0], inputs=["id"], batch_format="row", only_missing=True)
        self.set_cells("true", e=lambda row: [row["id"], 0])
        name, text, value = self.draw.choice(
            [("text", "'ours'", "ours"), ("text", None, None), ("s.a", -1, -1)]
        )
        where = self.some_rows()
        table.update({name: text}, where=where)
        self.set_cells(where, **{name: lambda row: value})
        victim = self.draw.choice(sorted(self.expected()))
        if victim:
            self.deleted.add(victim)
            table.delete(f"id = {victim}")
        if self.draw.random() < 0.4:
            table.compact()
        if self.draw.random() < 0.4:
            table.create_index("id")

    def try_on_a_branch(self, number):
        self.table.create_branch("try")
        login = context_of(self.table).log.store.options
        de.Table(self.table.path, branch="try", storage_options=login, local=True).update(
            {"tried": number, "s.a": -2 - number}
        )
        return dict.fromkeys(self.expected(), number)

    def promote(self, at_fork):
        self.table.promote(["tried", "s"], branch="try")
        self.table.delete_branch("try")
        for key in at_fork.keys() & self.expected().keys():
            self.ours.setdefault(key, {}).update({"tried": at_fork[key], "s.a": -2 - at_fork[key]})

    def upkeep(self):
        self.appended.drain()
        if self.draw.random() < 0.3:
            row_ids = self.table.to_arrow(["id", "_ROW_ID"])
            with suppress(de.PurgeBlocked):  # the source still has the rows that we deleted
                self.table.purge()
            assert self.table.to_arrow(["id", "_ROW_ID"]) == row_ids
            self.appended = Follower(self.table, ["id"], skip_changes=True)
            self.appended.drain()
        self.table.expire_snapshots(retain_max=1)
        self.table.remove_orphan_files(older_than="0 s")  # those of a deleted branch

    # Checks

    def expected(self):
        found = {}
        for key in self.theirs.keys() - self.deleted:
            row = copy.deepcopy(self.theirs[key]) | {"mine": None, "e": None, "tried": None}
            for name, value in self.ours.get(key, {}).items():
                (row["s"] if name == "s.a" else row)[name.removeprefix("s.")] = value
            found[key] = row
        return found

    def check_reads(self):
        table = self.table
        expected = self.expected()
        assert {row["id"]: row for row in table.to_arrow().to_pylist()} == expected
        assert table.count() == table.history()["live_rows"][0].as_py() == len(expected)
        picks = self.draw.sample(sorted(expected), min(3, len(expected)))
        row_ids = [table.to_arrow(["_ROW_ID"], where=f"id = {key}")["_ROW_ID"][0].as_py() for key in picks]
        assert table.take(row_ids).to_pylist() == [expected[key] for key in picks]
        query = self.draw.randrange(self.next_id) + 0.25
        nearest = sorted(
            (row for row in expected.values() if row["e"]), key=lambda row: abs(row["id"] - query)
        )
        found = table.search("e", [query, 0], k=2, metric="l2", columns=["id", "text", "s"])
        assert found.select(["id", "text", "s"]).to_pylist() == [
            {name: row[name] for name in ("id", "text", "s")} for row in nearest[:2]
        ]
        assert_sound(table)

    def check_changes(self, before, version, result, is_exact):
        """Once Delta has removed a file that it did not merely rearrange, its rows may be reported as updated."""
        after = self.expected()
        inserted = after.keys() - before.keys()
        deleted = before.keys() - after.keys()
        updated = {}
        for key in before.keys() & after.keys():
            if names := {name for name, value in after[key].items() if before[key].get(name) != value}:
                updated[key] = names
        assert (result.rows_inserted, result.rows_deleted) == (len(inserted), len(deleted))
        assert result.rows_updated == len(updated) or (not is_exact and result.rows_updated > len(updated))
        keys = pa.table(self.table.changes(version, columns=["id"])).to_pylist()
        assert sorted((row["_change_type"], row["id"]) for row in keys) == [
            *(("delete", key) for key in sorted(deleted)),
            *(("insert", key) for key in sorted(inserted)),
        ]
        if result.snapshot_id == version or (deleted and not (is_exact and "restore" in self.source.changes)):
            return
        reported = {}
        for row in pa.table(self.table.changes(version)).to_pylist():
            values = (before if row["_change_type"] == "delete" else after)[row["id"]]
            assert all(row[name] == value for name, value in values.items() if name in row)
            if row["_change_type"] == "update":
                reported[row["id"]] = set(row["_changed_columns"])
        assert len(reported) == result.rows_updated
        assert all(names <= reported[key] for key, names in updated.items())
        assert not is_exact or all(
            names == reported[key] for key, names in updated.items() if len(names) == 1
        )

    def check_streams(self, before, strict, delivered, result):
        inserted = sorted(self.expected().keys() - before.keys())
        assert sorted(self.appended.drain()[delivered[1] :]) == [(key,) for key in inserted]
        if result.rows_updated or result.rows_deleted:
            with pytest.raises(de.InvalidInput, match="skipChangeCommits|no column"):
                strict.drain()
        elif self.table.schema.names == strict.columns:
            assert sorted(row[0] for row in strict.drain()[delivered[0] :]) == inserted
