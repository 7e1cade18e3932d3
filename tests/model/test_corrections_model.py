"""Random corrections of a declared column, over a source whose owner removes each old file at once."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spark_de as de
from tests.support.model import SCALE
from tests.support.tables import tuples

STEPS = 40


class World:
    def __init__(self, folder, seed):
        self.draw = random.Random(seed)
        self.source = folder / "source"
        self.source.mkdir()
        self.serial = 0
        self.version = 1
        #: The texts by id: in the source, and taken out of it for a while.
        self.texts = {key: self.new_text() for key in range(3)}
        self.away = {}
        #: By id, the text for which a value was written by hand, and that value.
        self.corrections = {}
        self.store()
        self.table = de.Table.adopt(folder / "table", self.source, key="id", local=True)
        self.is_synced = True
        self.declare()

    def new_text(self):
        self.serial += 1
        return f"text {self.serial}"

    def label(self, row):
        return f"v{self.version} {row['text']}"

    def declare(self):
        if self.is_synced and not self.away:  # other inputs need a look at each corrected row
            self.inputs = self.draw.choice([["text"], ["text", "id"]])
        how = {"dtype": "string", "batch_format": "row", "version": str(self.version)}
        self.table.define_column("label", self.label, inputs=self.inputs, **how)

    def store(self):
        old = list(self.source.iterdir())
        self.serial += 1
        rows = pa.table({"id": list(self.texts), "text": list(self.texts.values())})
        pq.write_table(rows, self.source / f"{self.serial}.parquet")
        for file in old:
            file.unlink()
        self.is_synced = False

    def sync(self):
        self.table.sync()
        self.is_synced = True

    def rewrite(self):
        for key in list(self.away):
            if self.draw.random() < 0.5:
                self.texts[key] = self.away.pop(key)
        key = self.draw.choice(sorted(self.texts))
        change = self.draw.choice(["nothing", "edit", "add", "leave"])
        if change == "edit":
            self.texts[key] = self.new_text()
        elif change == "add":
            self.texts[self.serial] = self.new_text()
        elif change == "leave" and len(self.texts) > 1:
            self.away[key] = self.texts.pop(key)
        self.store()

    def correct(self):
        self.sync()
        key = self.draw.choice(sorted(self.texts))
        value = self.draw.choice([None, f"hand {self.new_text()}", f"hand {self.new_text()}"])
        self.table.update({"label": value and repr(value)}, where=f"id = {key}")
        self.corrections[key] = (self.texts[key], value)

    def new_version(self):
        self.version += 1
        self.declare()

    def upkeep(self):
        self.sync()
        self.table.compact()
        if not self.away:
            self.draw.choice([self.table.purge, lambda: self.table.expire_snapshots(retain_max=1)])()

    def refresh(self):
        self.table.refresh({"label": self.label})
        self.is_synced = True
        expected = {key: self.label({"text": text}) for key, text in self.texts.items()}
        expected |= {
            key: value
            for key, (text, value) in self.corrections.items()
            if value and self.texts.get(key) == text
        }
        assert dict(tuples(self.table, "id", "label")) == expected


@pytest.mark.parametrize("seed", range(4 * SCALE))
def test_a_correction_stays_exactly_until_its_input_changes(tmp_path, seed):
    world = World(tmp_path, seed)
    steps = [world.rewrite, world.correct, world.refresh, world.sync, world.new_version, world.upkeep]
    for step in world.draw.choices(steps, [5, 4, 3, 1, 1, 1], k=STEPS):
        step()
    world.refresh()
