"""Eight processes on one table give what a serial replay of their acknowledged commits gives."""

import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pyarrow as pa
import pytest

import spark_de as de
from spark_de.storage import Store
from tests.support.s3 import S3Server
from tests.support.tables import tuples

WRITERS, SHARED = 8, -1
STEPS = ("append", "v", "w", "delete", "compact", "expire", "materialize")


def rows(ids, owner):
    return pa.table({"id": ids, "owner": [owner] * len(ids), "v": ids, "w": [0] * len(ids)})


def write(path, storage_options, me, rounds, barrier):
    """An append conflicts with nothing, so a statement touches only the shared rows and its writer's own."""
    t, draw, commits = de.Table(path, storage_options=storage_options, local=True), random.Random(me), []
    t.count()
    barrier.wait(120)
    for number, step in enumerate(s for _ in range(rounds) for s in draw.sample(STEPS, len(STEPS))):
        n, mine = draw.randrange(1, 40), f"owner IN ({SHARED}, {me})"
        try:
            if step == "append":
                n = 1000 * (me + 1) + 2 * number
                result = t.append(rows([n, n + 1], me))
            elif step == "v":
                result = t.update({"v": f"(v * 3 + {n}) % 1009"}, where=mine)
            elif step == "w":
                result = t.update({"w": "(w * 7 + v) % 1009"}, where=f"{mine} AND id % 2 = {n % 2}")
            elif step == "delete":
                result = t.delete(f"{mine} AND v % 41 = {n}")
            elif step == "expire":
                t.expire_snapshots(retain_max=3)
                continue
            else:
                result = t.compact() if step == "compact" else t.materialize_deletion_vectors()
        except de.CommitConflict:
            continue
        if result.files_written:
            commits.append((result.snapshot_id, step, me, n))
    return commits


def replay(table, step, me, n):
    mine = [row for row in table if row["owner"] in (SHARED, me)]
    if step == "append":
        table += rows([n, n + 1], me).to_pylist()
    for row in mine:
        if step == "v":
            row["v"] = (row["v"] * 3 + n) % 1009
        elif step == "w" and row["id"] % 2 == n % 2:
            row["w"] = (row["w"] * 7 + row["v"]) % 1009
        elif step == "delete" and row["v"] % 41 == n:
            table.remove(row)


def check_many_writers(path, storage_options, rounds):
    schema = "id BIGINT, owner INT, v BIGINT, w BIGINT"
    t = de.Table.create(path, schema, storage_options=storage_options, local=True)
    t.append(first := rows(list(range(200)), SHARED))
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "spark_de.table.table", "pandas", "fastavro"])
    with context.Manager() as manager, ProcessPoolExecutor(WRITERS, context) as pool:
        barrier = manager.Barrier(WRITERS)
        jobs = [pool.submit(write, path, storage_options, me, rounds, barrier) for me in range(WRITERS)]
        commits = sorted(commit for job in jobs for commit in job.result(400))
    assert len({commit[0] for commit in commits}) == len(commits)
    assert {commit[1] for commit in commits} >= {"append", "v", "w", "delete", "compact"}
    expected = first.to_pylist()
    for _, *statement in commits:
        replay(expected, *statement)
    assert sorted(tuples(t)) == sorted(tuple(row.values()) for row in expected)
    assert t._log.snapshot_ids()[0] > 1
    t.remove_orphan_files(older_than="0 s")
    t.verify(deep=True)


@pytest.fixture(scope="module")
def server():
    with S3Server(time_limit=600) as running:
        yield running


def test_on_a_local_disk(tmp_path):
    check_many_writers(str(tmp_path), None, rounds=3)


def test_on_s3_once_exactly_one_racing_conditional_put_wins(server):
    store = Store(server.new_location(), server.storage_options)
    with ThreadPoolExecutor(WRITERS) as pool:
        won = list(pool.map(lambda n: store.publish("contested", b"%d" % n), range(2 * WRITERS)))
    assert won.count(True) == 1
    assert store.read("contested") == b"%d" % won.index(True)
    check_many_writers(server.new_location(), server.storage_options, rounds=1)


def test_a_commit_whose_answers_are_lost_on_s3_lands_once(server):
    t = de.Table.create(server.new_location(), "id INT", storage_options=server.storage_options, local=True)
    server.configure(lose_answers=1)
    assert t.append(pa.table({"id": [1, 2, 3]})).snapshot_id == 1
    server.reset()
    assert tuples(t) == [(1,), (2,), (3,)]
