"""Seeded nights over a Delta source, its adopted table, chunks and their words, with kills and upkeep.

After each, the tables equal a computation from nothing, and no function has seen an unchanged row again.
"""

import os
import random
from collections import Counter
from contextlib import suppress

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import spark_de as de
from tests.support.faults import Killed, kill_after
from tests.support.tables import tuples

NIGHTS = 60 if os.environ.get("SPARK_DE_LONG") else 14
SEEN = Counter()


def clean(row):
    SEEN["clean", row["id"], row["body"]] += 1
    return row["body"].lower()


def split(row):
    SEEN["split", row["id"], row["clean"]] += 1
    return [{"text": part} for part in row["clean"].split("\n") if part]


def embed(row):
    SEEN["embed", row["id"], row["text"]] += 1
    return [len(row["text"]), row["id"]]


def words(row):
    SEEN["words", row["id"], row["text"]] += 1
    return [{"word": word} for word in row["text"].split()]


def chunks_in(docs):
    return Counter((key, part) for key, body in docs.items() for part in body.lower().split("\n") if part)


class World:
    def __init__(self, folder, seed):
        self.random = random.Random(seed)
        self.source = str(folder / "source")
        self.docs = {key: self.body() for key in range(6)}
        write_deltalake(self.source, self.rows(self.docs))
        self.parent = de.Table.adopt(folder / "docs", self.source, key="id", local=True)
        by_row = {"batch_format": "row", "version": "1"}
        self.parent.define_column("clean", clean, inputs=["id", "body"], dtype="string", **by_row)
        self.chunks = self.parent.define_child(
            folder / "chunks", split, inputs=["id", "clean"], schema="text string", keep=["id"], version="1"
        )
        self.chunks.define_column("e", embed, inputs=["id", "text"], dtype="vector<float, 2>", **by_row)
        self.chunks.create_index("e", "vector")
        self.words = self.chunks.define_child(
            folder / "words", words, inputs=["id", "text"], schema="word string", keep=["id"], version="1"
        )

    def paragraph(self):
        return " ".join(self.random.choices("ABCDEFGH", k=self.random.randint(0, 3)))

    def body(self):
        return "\n".join(self.paragraph() for _ in range(self.random.randint(1, 4)))

    @staticmethod
    def rows(docs):
        return pa.table({"id": pa.array(docs, pa.int64()), "body": pa.array(docs.values(), pa.string())})

    def day(self):
        changed = {max(self.docs) + 1: self.body()}
        for key in self.random.sample(sorted(self.docs), 2):
            parts = self.docs[key].split("\n")
            parts[self.random.randrange(len(parts))] = self.paragraph()
            changed[key] = "\n".join(parts)
        merge = DeltaTable(self.source).merge(self.rows(changed), "t.id = s.id", "s", "t")
        merge.when_matched_update_all().when_not_matched_insert_all().execute()
        self.docs |= changed
        gone = self.random.choice(sorted(self.docs)[:-1])
        DeltaTable(self.source).delete(f"id = {gone}")
        del self.docs[gone]
        if self.random.random() < 0.3:
            DeltaTable(self.source).optimize.compact()

    def upkeep(self):
        table = self.random.choice([self.parent, self.chunks, self.words])
        steps = [table.maintain, table.compact, lambda: table.expire_snapshots(retain_max=1)]
        if table is not self.parent:
            steps += [table.materialize_deletion_vectors, table.purge]
        self.random.choice(steps)()

    def refresh(self):
        options = self.random.choice([{}, {"commit_every": 2}, {"concurrency": 2}, {"batch_size": 2}])
        de.Table(self.words.path, local=True).refresh([clean, split, embed, words], **options)

    def check(self):
        chunks = chunks_in(self.docs)
        assert dict(tuples(self.parent, "id", "clean")) == {
            key: body.lower() for key, body in self.docs.items()
        }
        assert Counter(tuples(self.chunks, "id", "text")) == chunks
        assert all(e == [len(text), key] for key, text, e in tuples(self.chunks, "id", "text", "e"))
        right = Counter((key, word) for key, text in chunks.elements() for word in text.split())
        assert Counter(tuples(self.words)) == right
        assert self.chunks.refresh_index().files_written == 0


def due(before, after):
    """How often each function may see each row."""
    changed = {key: body for key, body in after.items() if before.get(key) != body}
    calls = Counter(("clean", key, body) for key, body in changed.items())
    calls.update(("split", key, body.lower()) for key, body in changed.items())
    for name in ("embed", "words"):
        calls.update((name, *chunk) for chunk in (chunks_in(after) - chunks_in(before)).elements())
    return calls


@pytest.mark.parametrize("seed", range(4))
def test_many_nights_equal_a_computation_from_nothing(tmp_path, seed, as_if_large):
    if seed % 2:
        as_if_large()
    world = World(tmp_path, seed)
    before = {}
    for _ in range(NIGHTS):
        SEEN.clear()
        allowed = due(before, world.docs)
        if world.random.random() < 0.5:
            with suppress(Killed), kill_after(world.random.randrange(160)):
                world.refresh()
            allowed += SEEN & allowed  # calls in flight are lost
        world.refresh()
        world.check()
        assert not SEEN - allowed
        for table in (world.parent, world.chunks, world.words):
            assert table.checkpoints() == []
            table.remove_orphan_files(older_than="0 s")
            table.verify(deep=True)
        before = dict(world.docs)
        world.upkeep()
        world.day()
