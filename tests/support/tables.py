"""Small tables for the tests of maintenance and races, and checks of their layout."""

import json
import os
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pyarrow as pa

import spark_de as de
from spark_de.commit import loop
from spark_de.layout import ranges
from spark_de.table.context import context_of
from spark_de.tasks import LocalRunner
from spark_de.write.target import Target
from tests.support import samples

MEDIA = "id BIGINT, v BIGINT, image BLOB, emb VECTOR<FLOAT, 2>"
VECTOR_FILES = {"vector.file.format": "parquet"}


def create(path, schema="id BIGINT, v BIGINT, w BIGINT", options=None, **keywords):
    return samples.make(path, schema, options=options, **keywords)


def reopen(table):
    """The same table as another writer sees it, with nothing cached."""
    return de.Table(table.path, local=True)


def with_slots(table, slots):
    """The table, which from now on runs so many tasks at once."""
    context_of(table).runner = lambda: LocalRunner(slots)
    return table


def numbers(ids, **more):
    ids = list(ids)
    return pa.table({"id": ids, "v": ids, **{name: [value] * len(ids) for name, value in more.items()}})


def media(ids):
    ids = list(ids)
    images = [b"image %d" % each for each in ids]
    return numbers(ids).append_column("image", [images]).append_column("emb", vectors(ids))


def vectors(values):
    return pa.array([None if v is None else [v, -v] for v in values], pa.list_(pa.float32(), 2))


def filled(path, *sizes, rows=numbers, **keywords):
    """One group of each size. The ids count from 0, and so equal the row ids."""
    table, start = create(path, **keywords), 0
    for size in sizes:
        table.append(rows(range(start, start + size)))
        start += size
    return table


def filled_media(path, *sizes, options=None):
    return filled(path, *sizes, rows=media, schema=MEDIA, options=VECTOR_FILES | (options or {}))


def tuples(table, *columns, **keywords):
    return samples.rows(table, list(columns) or None, **keywords)


def with_row_ids(table):
    return tuples(table, *table.schema.names, "_ROW_ID")


def groups(table):
    return context_of(table).state().groups()


def spans(table):
    return [(group.rows.start, group.rows.stop) for group in groups(table)]


def stored(table):
    """The paths under a local table."""
    found = (Path(folder, name) for folder, _, names in os.walk(table.path) for name in names)
    return {path.relative_to(table.path).as_posix() for path in found}


def assert_sound(table):
    """Whole, free of stray files, and with its dedicated files laid out as Java needs them."""
    table.verify(deep=True)
    assert table.remove_orphan_files(older_than="0 s", dry_run=True).paths == ()
    for group in groups(table):
        for key in {key for each in group.dedicated for key in each.contents.fields}:
            blobs, held = group.holders(key, "blob"), group.holders(key, "vector")
            assert not blobs or ranges.union(each.rows for each in blobs) == [group.rows]
            assert not held or [each.rows for each in held] == [group.rows]


@contextmanager
def meanwhile(*actions):
    """Run each action just before one attempt to commit, after that statement has done its work."""
    pending, real, inside = list(actions), loop.load_state, []

    def load_state(log):
        if pending and not inside:
            inside.append(True)
            pending.pop(0)()
            inside.clear()
        return real(log)

    with mock.patch.object(loop, "load_state", load_state):
        yield
    assert not pending


@contextmanager
def files_written():
    """The names of the data files that are started inside."""
    names, real = [], Target.new_file

    def new_file(*arguments):
        file = real(*arguments)
        names.append(file.name)
        return file

    with mock.patch.object(Target, "new_file", new_file):
        yield names


def store_options(table, options):
    """Put options into the latest schema unchecked, as another writer may have. Gives the table anew."""
    file = max(Path(table.path).glob("schema/schema-*"), key=lambda each: int(each.name.partition("-")[2]))
    schema = json.loads(file.read_text())
    schema["options"] |= options
    file.write_text(json.dumps(schema))
    return reopen(table)
