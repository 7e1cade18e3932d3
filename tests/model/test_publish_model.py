"""Seeded statements, upkeep on both sides, kills and publications. After each of those, the mirrors equal the table."""

import os
import random
from contextlib import suppress

import pytest

import spark_de as de
from tests.support import mirrors
from tests.support.faults import Killed, kill_after
from tests.support.mirrors import in_order
from tests.support.tables import create, reopen

pytestmark = pytest.mark.filterwarnings("ignore:Delete operation did not match")
STEPS = 200 if os.environ.get("SPARK_DE_LONG") else 40


class World:
    def __init__(self, folder, seed):
        self.random = random.Random(seed)
        self.table = create(
            folder / "table", "id int, p string, v int, other int", partition_by=["p"] * (seed % 2)
        )
        self.mirrors = [kind(folder) for kind in mirrors.KINDS.values()]
        self.where = None
        self.added = []
        self.next_id = 0

    @property
    def columns(self):
        return [name for name in self.table.schema.names if name != "other"]

    def some_rows(self):
        return f"id % 7 = {self.random.randrange(7)} AND id < {self.random.randint(0, self.next_id)}"

    def append(self):
        ids = range(self.next_id, self.next_id + self.random.randint(1, 6))
        self.next_id = ids.stop
        parts = self.random.choices(["a", "b c", None], k=len(ids))
        self.table.append({"id": ids, "p": parts, "v": self.random.choices([0, 1, None], k=len(ids))})

    def update(self):
        column = self.random.choice(["v", "other", *self.added])
        self.table.update({column: self.random.choice(["0", "1", "NULL"])}, where=self.some_rows())

    def delete(self):
        self.table.delete(self.some_rows())

    def alter(self):
        name = self.random.choice("xyz")
        if name not in self.added:
            self.table.add_column(name, "smallint", first=self.random.random() < 0.3)
        elif free := sorted(set("xyz") - set(self.added)):
            self.table.rename_column(name, free[0])
        elif self.random.random() < 0.5:
            self.table.alter_column(name, dtype="bigint")
        else:
            self.table.drop_column(name)
        self.added = [each for each in self.table.schema.names if each in "xyz"]

    def filter(self):
        self.where = self.random.choice([None, "v = 1", "other IS NULL", "p = 'a'"])

    def restore(self):
        kept = self.table.history()["snapshot_id"].to_pylist()
        if kept:
            self.table.restore(self.random.choice(kept))
            self.added = [each for each in self.table.schema.names if each in "xyz"]

    def upkeep(self):
        """It changes no row, so it must cost no commit."""
        self.publish()
        table = self.table
        steps = [table.compact, table.materialize_deletion_vectors, table.reassign_row_id]
        for step in self.random.sample([*steps, lambda: table.expire_snapshots(retain_max=1)], 2):
            step()
        assert not any(result.committed for result in self.publish())

    def compact(self):
        self.table.compact()

    def owners_upkeep(self):
        for mirror in (each for each in self.mirrors if each.exists()):
            self.random.choice([mirror.optimize, mirror.optimize, mirror.vacuum])()

    def purge(self):
        with suppress(de.PurgeBlocked):
            self.table.purge(self.some_rows())
        self.publish()
        for mirror in self.mirrors:
            mirror.vacuum()
        assert self.table.purge().blockers == ()

    def kill(self):
        for mirror in self.mirrors:
            before = in_order(mirror.read()) if mirror.exists() else None
            with suppress(Killed), kill_after(self.random.randrange(12)):
                mirror.publish(reopen(self.table), columns=self.columns, where=self.where)
            assert (in_order(mirror.read()) if mirror.exists() else None) in (before, self.right())

    def right(self):
        return in_order(self.table.to_arrow(self.columns, where=self.where))

    def publish(self):
        results = [
            mirror.publish(self.table, columns=self.columns, where=self.where) for mirror in self.mirrors
        ]
        for mirror in self.mirrors:
            assert (mirror.read().schema.names, in_order(mirror.read())) == (self.columns, self.right())
        return results


@pytest.mark.parametrize("seed", range(6))
def test_both_kinds_of_mirror_equal_the_table(tmp_path, seed):
    world = World(tmp_path, seed)
    steps = ["append", "update", "publish"] * 4 + ["delete", "alter", "kill", "owners_upkeep"] * 2
    steps += ["filter", "restore", "upkeep", "compact", "purge"]
    for step in ["append", *world.random.choices(steps, k=STEPS), "publish"]:
        getattr(world, step)()
