"""Random nights of media files and of shards, beside a declared column, corrections, a child, deletes and upkeep."""

import random
from contextlib import suppress

import pytest

import spark_de as de
from tests.support.linked import read_by_webdataset, without_nulls, write, write_shard
from tests.support.model import SCALE
from tests.support.sources import contents, is_in_step
from tests.support.tables import assert_sound


class Media:
    format, key, payload = "media", "path", "content"

    def __init__(self, folder, draw):
        self.folder = folder
        self._draw = draw

    def new_key(self, number):
        return self._draw.choice(["", "a/", "a/b/", "a-b/", "é c/", "z/"]) + f"{number}.jpg"

    def store(self, items):
        stored = {row["path"]: row["content"] for row in self.read()}
        for path in stored.keys() - items.keys():
            (self.folder / path).unlink()
        for path, data in items.items() - stored.items():
            write(self.folder / path, data)

    def read(self):
        files = (file for file in self.folder.rglob("*") if file.is_file())
        return [
            {
                "path": str(file.relative_to(self.folder)),
                "size": file.stat().st_size,
                "content": file.read_bytes(),
            }
            for file in files
        ]


class Shards:
    format, key, payload = "webdataset", "key", "jpg"

    def __init__(self, folder, draw):
        self.folder = folder
        self._draw = draw
        self._count = 2
        self._written = {}

    def new_key(self, number):
        return f"dir/{number}"

    def store(self, items):
        """Now and then, all samples are dealt anew."""
        self._count += self._draw.random() < 0.3
        shards = {}
        for key, data in items.items():
            number = int(key.removeprefix("dir/"))
            more = {"seg.png": b"mask " + data} if number > 8 and number % 2 else {}
            shards.setdefault(self.folder / f"{number % self._count}.tar", {})[key] = {"jpg": data} | more
        for path in self._written.keys() - shards.keys():
            path.unlink()
        for path, samples in shards.items():
            if samples != self._written.get(path):
                write_shard(path, samples)
        self._written = shards

    def read(self):
        return read_by_webdataset(self.folder)


class Run:
    def __init__(self, kind, folder, seed):
        self.draw = random.Random(seed)
        self.source = source = kind(folder / "source", self.draw)
        self.serial = 0
        #: The source's bytes by key, and those of the items that it has taken out for a night.
        self.items, self.absent = {}, {}
        self.labels, self.deleted, self.calls = {}, set(), []
        #: By key, the bytes for which `text` was corrected.
        self.corrected = {}
        #: Corrected before their bytes were read. If they left now, nothing would tell what was corrected.
        self.unread = set()
        self.add(7)
        source.store(self.items)
        self.table = de.Table.adopt(folder / "table", source.folder, format=source.format, local=True)
        self.table.add_column("label", "string")
        inputs = {"inputs": [source.payload], "version": "1"}
        self.table.define_column("text", self.decode, dtype="string", batch_format="row", **inputs)
        self.words = self.table.define_child(
            folder / "words", self.split, schema="word string", keep=[source.key], **inputs
        )
        self.refresh(self.items.values())

    def decode(self, row):
        self.calls.append(("decode", row[self.source.payload]))
        return row[self.source.payload].decode()

    def split(self, row):
        self.calls.append(("split", row[self.source.payload]))
        return [{"word": word} for word in row[self.source.payload].decode().split()]

    def new_bytes(self):
        """Most have one size."""
        self.serial += 1
        return b"picture %04d" % self.serial + self.draw.choice([b"", b"", b" long"])

    def add(self, count):
        for _ in range(count):
            data = self.new_bytes()
            self.items[self.source.new_key(self.serial)] = data

    def live_keys(self):
        return sorted(self.items.keys() - self.deleted)

    def work(self):
        table, key = self.table, self.source.key
        labelled, victim = self.draw.sample(self.live_keys(), 2)
        self.labels[labelled] = f"label {self.serial}"
        table.update({"label": repr(self.labels[labelled])}, where=f"`{key}` = '{labelled}'")
        if self.draw.random() < 0.3 and len(self.live_keys()) > 5:
            table.delete(f"`{key}` = '{victim}'")
            self.deleted.add(victim)

    def touch(self):
        """Some files, in a way that changes no bytes."""
        for file in sorted(self.source.folder.rglob("*.*")):
            if self.draw.random() < 0.3:
                write(file, file.read_bytes())

    def correct(self):
        name = self.draw.choice(self.live_keys())
        if self.draw.random() < 0.5:
            self.touch()
            self.table.sync()
            self.unread.add(name)
        self.table.update({"text": "'by hand'"}, where=f"`{self.source.key}` = '{name}'")
        self.corrected[name] = self.items[name]

    def text_of(self, name, data):
        return "by hand" if self.corrected.get(name) == data else data.decode()

    def night(self):
        before = dict(self.items)
        returning, self.absent = self.absent, {}
        for key in self.draw.sample(sorted(self.items), self.draw.randint(0, 2)):
            self.items[key] = self.new_bytes()
        for key in self.draw.sample(sorted(self.items.keys() - self.unread), self.draw.randint(0, 1)):
            self.absent[key] = self.items.pop(key)
        self.unread.clear()
        self.items |= returning
        self.add(self.draw.randint(0, 3))
        self.source.store(self.items)
        files = contents(self.source.folder)
        result = self.table.sync()
        assert contents(self.source.folder) == files
        assert result.rows_inserted == len(self.items.keys() - before.keys() - self.deleted)
        assert result.rows_deleted == len(before.keys() - self.items.keys() - self.deleted)
        assert is_in_step(self.table)
        self.refresh(
            [self.items[key] for key in self.live_keys() if self.items[key] != before.get(key)],
            returning.values(),
        )

    def refresh(self, changed, either_way=()):
        self.calls.clear()
        self.table.refresh([self.decode])
        self.words.refresh([self.decode, self.split])
        for name in ("decode", "split"):
            seen = [data for called, data in self.calls if called == name and data not in either_way]
            assert sorted(seen) == sorted(data for data in changed if data not in either_way)

    def upkeep(self):
        """Rows that are absent regain our values only while the history has them."""
        if self.draw.random() < 0.4:
            self.table.compact()
        if not self.absent and self.draw.random() < 0.6:
            # The source still has the rows that we deleted, or has touched a file that was never read.
            with suppress(de.PurgeBlocked, de.CorruptTable):
                self.table.purge()
            self.table.expire_snapshots(retain_max=1)
            self.table.remove_orphan_files(older_than="0 s")

    def check(self):
        key, payload = self.source.key, self.source.payload
        theirs = {row[key]: row for row in self.source.read() if row[key] not in self.deleted}
        expected = {
            name: row
            | {"text": self.text_of(name, row[payload])}
            | ({"label": self.labels[name]} if name in self.labels else {})
            for name, row in theirs.items()
        }
        columns = [name for name in self.table.schema.names if name not in ("name", "media_type", "modified")]
        found = without_nulls(self.table.to_arrow(columns))
        assert sorted(found, key=lambda row: row[key]) == [expected[name] for name in sorted(expected)]
        words = sorted((row[key], row["word"]) for row in self.words.to_arrow().to_pylist())
        assert words == sorted(
            (name, word) for name, row in expected.items() for word in row[payload].decode().split()
        )
        assert_sound(self.table)


@pytest.mark.filterwarnings("ignore:Some snapshots are kept")
@pytest.mark.parametrize("kind", [Media, Shards])
@pytest.mark.parametrize("seed", range(4 * SCALE))
def test_after_each_night_the_rows_are_the_sources_and_only_changed_ones_were_computed(
    tmp_path, seed, kind, as_if_large
):
    if seed % 2:
        as_if_large()
    run = Run(kind, tmp_path, seed)
    for _ in range(5):
        run.work()
        run.night()
        run.upkeep()
        run.check()
        run.correct()
        run.touch()
        run.upkeep()
