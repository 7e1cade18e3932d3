"""Random statements, applied both to a table and to a list of dicts."""

import copy
import os
import random
import shutil
from contextlib import suppress
from unittest import mock

import pyarrow as pa

import spark_de as de
from spark_de.spark.edits.merge_source import FrameSource
from spark_de.spark.frames.frame import arrow_frame

#: Set SPARK_DE_LONG=1 for many more seeds and steps.
SCALE = 20 if os.environ.get("SPARK_DE_LONG") else 1
FIXED = "id long, p string, s struct<a: int, b: string>, image blob, e vector<float, 2>"
PARTITIONS = ["a", "b/c", "", None]


class Run:
    """`rows` keys the numeric columns by a token that survives renames, as a field id does."""

    def __init__(self, path, seed, spark=None):
        self.random, self.spark = random.Random(seed), spark
        switches = (
            "deletion-vectors.bitmap64",
            "blob-compaction.enabled",
            "data-evolution.nested-field.enabled",
        )
        switches += ("data-evolution.row-sidecar.enabled", "data-evolution.write-cols-optimization.enabled")
        options = {
            key: self.random.random() < 0.5
            for key in (*switches, "data-evolution.compaction.split-large-files")
        }
        options |= {
            "target-file-row-num": self.random.choice([3, 50]),
            "parquet.block.size": self.random.choice([64, 9999]),
        }
        options |= {"blob.target-file-size": "60 b", "data-evolution.row-sidecar.max-selection-ratio": 0.9}
        options |= self.random.choice([{}, {"vector.file.format": "parquet"}])
        options |= {
            "global-index.column-update-action": self.random.choice(["IGNORE", "DROP_PARTITION_INDEX"])
        }
        self.partitioned = self.random.random() < 0.6
        keys = ["p"] if self.partitioned else []
        self.table = de.Table.create(
            path, FIXED + ", x int, y int", partition_by=keys, options=options, spark=spark, local=not spark
        )
        self.rows, self.names, self.next_id, self.fresh = [], {"x": 0, "y": 1}, 0, 2
        self.row_ids, self.past, self.log = {}, {}, []
        #: The snapshot of each tag, and the rows of each branch.
        self.tags = {}
        self.branches = {}

    def play(self, steps):
        self.step(self.append)
        plain = [self.append, self.update, self.update_member, self.by_row_id, self.delete, self.backfill] * 2
        plain += [self.overwrite, self.drop_partition, self.alter, self.alter, self.transaction, self.restore]
        plain += [self.compact, self.compact, self.rebase, self.materialize, self.reassign, self.expire]
        plain += [self.merge, self.merge, self.index, self.index, self.retype, self.tag, self.branch]
        plain += [self.overwrite_where, self.purge, self.restore_column]
        for _ in range(steps):
            self.step(self.random.choice(plain + [self.merge] * 12 + [self.sql] * 6 if self.spark else plain))
        for version in self.table.history()["snapshot_id"].to_pylist():
            assert self.read(version=version) == self.past[version][1], (version, self.log)
        for name, version in self.tags.items():
            assert self.read(version=name) == self.past[version][1], (name, self.log)
        for name, expected in self.branches.items():
            assert self.on_branch(name).to_arrow().sort_by("id").to_pylist() == expected, (name, self.log)
        self.table.verify(deep=True)

    def step(self, statement):
        self.log.append(statement.__name__)
        before, renumbered = self.table.version, statement()
        assert self.read() == self.expected(), self.log
        now = dict(zip(*self.table.to_arrow(["id", "_ROW_ID"]).to_pydict().values(), strict=True))
        assert renumbered or all(self.row_ids.get(key, row_id) == row_id for key, row_id in now.items()), (
            self.log
        )
        self.row_ids = now
        where, matches = self.condition()
        assert self.read(where=where) == self.expected(matches), (where, self.log)
        picks = self.random.sample(self.expected(), min(2, len(self.rows)))
        assert self.table.take([now[row["id"]] for row in picks]).to_pylist() == picks, self.log
        if self.table.version != before:
            self.remember()

    def remember(self, version=None):
        """Under the schema that the snapshot has, which a later step may change."""
        state = copy.deepcopy(self.rows), self.expected(), dict(self.names)
        self.past.setdefault(version or self.table.version, state)

    def read(self, **keywords):
        return self.table.to_arrow(**keywords).sort_by("id").to_pylist()

    def expected(self, matches=lambda row: True):
        return [self.named(row) for row in sorted(filter(matches, self.rows), key=lambda row: row["id"])]

    def named(self, row):
        fixed = {key: copy.deepcopy(row.get(key)) for key in ("id", "p", "s", "image", "e")}
        return fixed | {name: row.get(token) for name, token in self.names.items()}

    def value(self, kind):
        number = self.random.randrange(10)
        choices = {"s": {"a": number, "b": None}, "image": bytes([number]) * number * 4, "e": [number, 0.5]}
        return None if self.random.random() < 0.2 else choices.get(kind, number)

    def new_rows(self):
        ids = range(self.next_id, self.next_id + self.random.randint(1, 8))
        self.next_id, kinds = ids.stop, ("s", "image", "e", *self.names.values())
        return [
            {"id": n, "p": self.random.choice(PARTITIONS)} | {k: self.value(k) for k in kinds} for n in ids
        ]

    def arrow(self, rows):
        return pa.Table.from_pylist(list(map(self.named, rows)), self.table.schema)

    def column(self):
        return self.random.choice(list(self.names.items()))

    def condition(self):
        (name, token), n = self.column(), self.random.randrange(10)
        return self.random.choice(
            [
                (f"{name} > {n}", lambda row: row.get(token) is not None and row[token] > n),
                (f"{name} IS NULL", lambda row: row.get(token) is None),
                (f"id % 3 = {n % 3}", lambda row: row["id"] % 3 == n % 3),
                (f"p = 'a' AND id >= {n}", lambda row: row["p"] == "a" and row["id"] >= n),
                ("image IS NULL AND id % 2 = 0", lambda row: row.get("image") is None and row["id"] % 2 == 0),
            ]
        )

    def append(self):
        new = self.new_rows()
        self.table.append(self.arrow(new))
        self.rows += new

    def overwrite(self):
        new, dynamic = self.new_rows(), self.random.random() < 0.7
        self.table.overwrite(self.arrow(new), dynamic=dynamic)
        kept = [row for row in self.rows if row["p"] not in {each["p"] for each in new}]
        self.rows = kept * (dynamic and self.partitioned) + new

    def overwrite_where(self):
        where, matches = self.condition()
        new = list(filter(matches, self.new_rows()))
        self.table.overwrite(self.arrow(new), where=where)
        self.rows = [row for row in self.rows if not matches(row)] + new

    def purge(self):
        where, matches = self.condition()
        with suppress(de.PurgeBlocked):  # by a tag or a branch
            self.table.purge(where)
        self.rows = [row for row in self.rows if not matches(row)]
        for version in self.table.history()["snapshot_id"].to_pylist():
            self.remember(version)

    def update(self, table=None):
        (name, token), (source, other), (where, matches) = self.column(), self.column(), self.condition()
        result = (table or self.table).update({name: f"coalesce({source}, id) % 7 + 1"}, where=where)
        touched = list(filter(matches, self.rows))
        assert result.rows_updated == len(touched)
        for row in touched:
            row[token] = (row["id"] if row.get(other) is None else row[other]) % 7 + 1

    def update_member(self, table=None):
        (member, text, value), (where, matches) = (
            self.random.choice([("a", "5", 5), ("b", "'z'", "z")]),
            self.condition(),
        )
        (table or self.table).update({f"s.{member}": text}, where=where)
        for row in filter(matches, self.rows):
            row["s"] = (row.get("s") or {"a": None, "b": None}) | {member: value}

    def by_row_id(self, table=None):
        rows = self.random.sample(self.rows, min(len(self.rows), 3))
        columns = dict(self.random.sample([("image", "image"), ("e", "e"), ("s", "s"), self.column()], 2))
        for row in rows:
            row.update({token: self.value(token) for token in columns.values()})
        row_ids = pa.array([self.row_ids[row["id"]] for row in rows], pa.int64())
        (table or self.table).update_by_row_id(
            self.arrow(rows).select(columns).append_column("_ROW_ID", row_ids)
        )

    def backfill(self):
        (name, token), (where, matches) = self.column(), self.condition()
        self.table.backfill(name, lambda batch: batch["id"].to_numpy() % 5, inputs=["id"], where=where)
        for row in list(filter(matches, self.rows)):
            row[token] = row["id"] % 5

    def delete(self, table=None):
        where, matches = self.condition()
        assert (table or self.table).delete(where).rows_deleted == len(list(filter(matches, self.rows)))
        self.rows = [row for row in self.rows if not matches(row)]

    def drop_partition(self):
        self.table.delete("p IS NULL")
        self.rows = [row for row in self.rows if row["p"] is not None]

    def alter(self):
        (name, _), free = (
            self.column(),
            self.random.choice([each for each in "xyzw" if each not in self.names] or [None]),
        )
        kind = self.random.choice(["add", "rename", "drop", "move"])
        if kind == "add" and free:
            self.table.add_column(free, "int")
            self.names[free], self.fresh = self.fresh, self.fresh + 1
        elif kind == "rename" and free:
            self.table.rename_column(name, free)
            self.names[free] = self.names.pop(name)
        elif kind == "drop" and len(self.names) > 1:
            self.drop_index(name)
            self.table.drop_column(name)
            del self.names[name]
        else:
            self.table.alter_column(name, first=True)

    def retype(self):
        name, _ = self.column()
        self.drop_index(name)
        self.table.alter_column(name, dtype="long")

    def index(self):
        self.table.create_index(self.column()[0])

    def drop_index(self, name):
        with suppress(de.NotFound):
            self.table.drop_index(name)
        self.remember()

    def tag(self):
        name = self.random.choice("ab")
        if self.tags.pop(name, None):
            self.table.delete_tag(name)
        else:
            self.tags[name] = self.random.choice(self.table.history()["snapshot_id"].to_pylist())
            self.table.create_tag(name, version=self.tags[name])

    def branch(self):
        name = self.random.choice("cd")
        if self.branches.pop(name, None) is not None:
            self.table.delete_branch(name)
            return
        tag = self.random.choice([None, *self.tags])
        self.table.create_branch(name, version=tag)
        expected = self.past[self.tags[tag]][1] if tag else self.expected()
        branch = self.on_branch(name)
        branch.delete("id % 2 = 0")
        branch.compact()
        branch.expire_snapshots(retain_max=1)
        self.branches[name] = [row for row in expected if row["id"] % 2]

    def on_branch(self, name):
        return de.Table(self.table.path, branch=name, local=True)

    def transaction(self):
        with self.table.transaction() as tx:
            self.by_row_id(tx)
            new = self.new_rows()
            tx.append(self.arrow(new))
        self.rows += new

    def rebase(self):
        tx, rows = self.table.transaction(), copy.deepcopy(self.rows)
        self.random.choice([self.update, self.update_member, self.by_row_id, self.delete])(tx)
        rows, self.rows, before = self.rows, rows, self.table.version
        if self.table.compact().snapshot_id != before:
            self.remember()
        tx.commit()
        self.rows = rows

    def compact(self):
        before = self.table.version
        self.table.compact()
        assert self.table.changes(before).num_rows == 0

    def materialize(self):
        return self.table.materialize_deletion_vectors()

    def reassign(self):
        return self.table.reassign_row_id()

    def expire(self):
        self.table.expire_snapshots(retain_max=self.random.choice([1, 6]))
        self.table.remove_orphan_files(older_than="0 s")

    def restore(self):
        version = self.random.choice([*self.table.history()["snapshot_id"].to_pylist(), *self.tags])
        rows, _, names = self.past[self.tags.get(version, version)]
        self.rows = copy.deepcopy(rows)
        self.names = dict(names)
        return self.table.restore(version)

    def restore_column(self):
        version = self.random.choice([*self.table.history()["snapshot_id"].to_pylist(), *self.tags])
        name, token = self.random.choice([self.column(), ("image", "image")])
        then = {row["id"]: row.get(token) for row in self.past[self.tags.get(version, version)][0]}
        self.table.restore(version, columns=[name])
        for row in self.rows:
            row[token] = then.get(row["id"], row.get(token))

    def merge(self):
        (name, token), new, n = self.column(), self.new_rows(), self.random.randrange(10)
        matched = {row["id"]: self.value(token) for row in self.random.sample(self.rows, len(self.rows) // 2)}
        source = self.arrow([{"id": key, token: value} for key, value in matched.items()] + new)
        orphans = self.random.random() < 0.5

        def run(table, source):
            merge = table.merge(source, on="id").when_matched_delete(condition=f"s.{name} = {n}")
            merge = merge.when_matched_update(
                {name: f"s.{name}", "image": "s.image"}, condition="t.id % 4 > 0"
            )
            merge = merge.when_not_matched_insert_all()
            if orphans:
                merge = merge.when_not_matched_by_source_update({name: 0}, condition="id % 2 = 0")
            result = merge.execute()
            counts = result.rows_inserted, result.rows_updated, result.rows_deleted
            return counts, table.to_arrow().sort_by("id").to_pylist()

        if self.spark:  # Spark joins a DataFrame, on a copy of the table
            twin = shutil.copytree(self.table.path, f"{self.table.path}-{len(self.log)}")
            with mock.patch.object(FrameSource, "may_be_fetched", return_value=False):
                on_spark = run(de.Table(twin, spark=self.spark), arrow_frame(self.spark, source))
        in_tasks = run(self.table, source)
        assert not self.spark or in_tasks == on_spark, self.log
        self.rows = [row for row in self.rows if matched.get(row["id"]) != n]
        for row in self.rows:
            if row["id"] in matched and row["id"] % 4:
                row.update({token: matched[row["id"]], "image": None})
            elif row["id"] not in matched and orphans and row["id"] % 2 == 0:
                row[token] = 0
        self.rows += new

    def sql(self):
        (name, token), (where, matches), target = (
            self.column(),
            self.condition(),
            f"paimon_de.`{self.table.path}`",
        )
        de.sql(self.spark, f"UPDATE {target} SET {name} = int(shiftleft(id, 1)) WHERE {where}")
        for row in list(filter(matches, self.rows)):
            row[token] = row["id"] * 2
        assert (
            de.sql(self.spark, f"SELECT * FROM {target} ORDER BY id").toArrow().to_pylist() == self.expected()
        )
