"""Our processes and Java Paimon write one table of a catalog at the same time."""

import multiprocessing
from itertools import pairwise

import pyarrow as pa

from spark_de.table.context import context_of
from tests.support.servers.catalogs import ids

_JAVA_COMMITS = 4
_MOST_ROUNDS = 400


def _write_until(table, first_id, started, stop, results):
    """In a process of its own. Each round appends a row, and then updates it."""
    acknowledged = []
    try:
        for row in range(first_id, first_id + _MOST_ROUNDS):
            table.append({"id": [row]})
            table.update({"v": "id"}, where=f"id = {row}")
            acknowledged.append(row)
            started.release()
            if stop.wait(0.2):  # Java does not retry for ever
                break
    except Exception as error:
        acknowledged = error
    results.put(acknowledged)


def assert_no_commit_is_lost(java, java_catalog, catalog):
    table = catalog.create_table("race.t", "id int, v int", local=True)
    name = f"{java_catalog}.race.t"
    java.append(name, pa.table({"id": pa.array([0], pa.int32()), "v": pa.array([0], pa.int32())}))
    context = multiprocessing.get_context("spawn")
    started = context.Semaphore(0)
    stop = context.Event()
    results = context.Queue()
    writers = [
        context.Process(target=_write_until, args=(table, first, started, stop, results), daemon=True)
        for first in (1000, 2000)
    ]
    for writer in writers:
        writer.start()
    try:
        assert all(started.acquire(timeout=120) for _ in writers)
        for row in range(1, _JAVA_COMMITS + 1):
            java.sql(f"INSERT INTO {name} VALUES ({row}, {row})")
    finally:
        stop.set()
    ours = [results.get(timeout=120) for _ in writers]
    assert all(isinstance(each, list) for each in ours), ours

    expected = sorted([*range(_JAVA_COMMITS + 1), *ours[0], *ours[1]])
    assert ids(table) == expected
    seen = java.sql(f"SELECT id, v, _ROW_ID FROM {name} ORDER BY id").to_pydict()
    assert seen["id"] == seen["v"] == expected
    assert len(set(seen["_ROW_ID"])) == len(expected)
    by_java = [
        not each.note for each in context_of(table).log.ancestry(context_of(table).log.latest_snapshot())
    ]
    turns = sum(this != other for this, other in pairwise(by_java))
    assert sum(by_java) == _JAVA_COMMITS + 1
    assert turns > 2, "the writers did not overlap"
    table.verify(deep=True)
