"""Eight processes on one table give what a serial replay of their acknowledged commits gives."""

import copy
import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress

import pyarrow as pa
import pytest

import spark_de as de
from spark_de.storage import Store
from spark_de.table.context import context_of
from tests.support.servers.s3 import S3Server
from tests.support.tables import tuples

WRITERS, SHARED = 8, -1
STEPS = ("append", "v", "w", "delete", "compact", "expire", "materialize")
RESHAPING = ("append", "v", "restore", "tag", "branch", "retype", "index", "compact", "expire", "expire")


def rows(ids, owner):
    return pa.table({"id": ids, "owner": [owner] * len(ids), "v": ids, "w": [0] * len(ids)})


def write(path, storage_options, rounds, me, barrier):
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


def in_processes(count, function, *arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "spark_de.table.table", "pandas", "fastavro"])
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        barrier = manager.Barrier(count)
        jobs = [pool.submit(function, *arguments, me, barrier) for me in range(count)]
        return [job.result(400) for job in jobs]


def check_many_writers(path, storage_options, rounds):
    schema = "id BIGINT, owner INT, v BIGINT, w BIGINT"
    t = de.Table.create(path, schema, storage_options=storage_options, local=True)
    t.append(first := rows(list(range(200)), SHARED))
    commits = sorted(c for own in in_processes(WRITERS, write, path, storage_options, rounds) for c in own)
    assert len({commit[0] for commit in commits}) == len(commits)
    assert {commit[1] for commit in commits} >= {"append", "v", "w", "delete", "compact"}
    expected = first.to_pylist()
    for _, *statement in commits:
        replay(expected, *statement)
    assert sorted(tuples(t)) == sorted(tuple(row.values()) for row in expected)
    assert context_of(t).log.snapshot_ids()[0] > 1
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


def reshape(path, me, barrier):
    """Gives the commits that it made, and the snapshot of each tag and branch that it left."""
    t = de.Table(path, local=True)
    draw = random.Random(me)
    commits = []
    refs = {}
    barrier.wait(120)
    for number, step in enumerate(each for _ in range(2) for each in draw.sample(RESHAPING, len(RESHAPING))):
        name = f"{step}-{me}-{number}"
        n = 1000 * (me + 1) + 2 * number
        # Another process may have expired the snapshot, or indexed the column that is to be retyped.
        with suppress(de.CommitConflict, de.NotFound, de.InvalidInput):
            if step == "append":
                commits.append((t.append(rows([n, n + 1], me)).snapshot_id, step, me, n))
            elif step == "v":
                result = t.update({"v": f"(v * 3 + {n}) % 1009"}, where=f"owner IN ({SHARED}, {me})")
                commits.append((result.snapshot_id, step, me, n))
            elif step == "restore":
                version = max(t.version - 1, 1)
                commits.append((t.restore(version).snapshot_id, step, me, version))
            elif step == "tag":
                version = t.version
                t.create_tag(name, version=version)
                refs[name] = version
            elif step == "branch":
                version = t.version
                t.create_branch(name, version=version)
                refs[name] = version
            elif step == "retype":
                with suppress(de.NotFound):
                    t.drop_index("id")
                t.alter_column("id", dtype="long")
            elif step == "index":
                t.create_index("id")
            elif step == "compact":
                t.compact()
            else:
                t.expire_snapshots(retain_max=1)
    return commits, refs


def test_restores_refs_indexes_and_expiry_from_several_processes(path):
    t = de.Table.create(path, "id INT, owner INT, v BIGINT, w BIGINT", local=True)
    t.append(first := rows(list(range(20)), SHARED))
    results = in_processes(4, reshape, path)
    # A restore that finds nothing to change reports the snapshot of another commit, and so comes after it.
    commits = sorted((c for own, _ in results for c in own), key=lambda c: (c[0], c[1] == "restore"))
    past = {1: first.to_pylist()}

    def at(version):
        return past[max(each for each in past if each <= version)]

    for version, step, me, n in commits:
        past[version] = copy.deepcopy(at(n if step == "restore" else version))
        if step != "restore":
            replay(past[version], step, me, n)

    def expected(version):
        return sorted(tuple(row.values()) for row in at(version))

    assert {commit[1] for commit in commits} >= {"append", "v"}
    t.expire_snapshots(retain_max=1)
    t.remove_orphan_files(older_than="0 s")
    assert sorted(tuples(t)) == expected(t.version)
    assert t.count("id = 7") == 1
    for name, version in (pair for _, refs in results for pair in refs.items()):
        is_tag = name.startswith("tag")
        found = tuples(t, version=name) if is_tag else tuples(de.Table(path, branch=name, local=True))
        assert sorted(found) == expected(version), name
    t.verify(deep=True)
