"""Processes race random work on one table. The outcome must be that of some serial order, replayed in SQLite.

In each round, every process does two pieces of work. All of the first pieces are planned before any commits.
"""

import multiprocessing
import random
import sqlite3
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
from unittest import mock

import pyarrow as pa
import pytest

import spark_de as de
from spark_de.commit import loop
from spark_de.commit.change import Writer
from spark_de.commit.rerun import run_statement
from spark_de.ops import append
from spark_de.table.context import context_of
from spark_de.tasks import LocalRunner
from spark_de.write.target import Target
from tests.support.model import SCALE
from tests.support.streams import Follower
from tests.support.tables import tuples

PROCESSES = 3
ROUNDS = 25 * SCALE
SCHEMA = pa.schema([(name, pa.int64()) for name in ("id", "p", "v", "w")])
STATEMENTS = ("append", "append", "update", "update", "delete", "upsert", "replace", "rewrite")
KINDS = (*STATEMENTS, "transaction", "transaction", "transaction", "batch", "batch", "follow", "upkeep")


def draw_filter(draw):
    n = draw.randrange(3)
    return draw.choice([f"p = {n}", f"v % 3 = {n}", f"w % 2 = {n % 2}", f"p = {n} AND id % 2 = 0", "v < 20"])


def draw_rows(draw, p=None):
    """Few ids, so that upserts meet."""
    ids = draw.sample(range(40), 2)
    return [(n, draw.randrange(3) if p is None else p, draw.randrange(50), draw.randrange(50)) for n in ids]


def draw_work(draw, kinds, round_number):
    kind = draw.choice(kinds)
    p = draw.randrange(3)
    match kind:
        case "append" | "upsert":
            return kind, draw_rows(draw)
        case "update":
            column, source = draw.choice("vw"), draw.choice(["v", "w", "id"])
            return kind, column, f"({source} * 3 + {draw.randrange(1, 50)}) % 53", draw_filter(draw)
        case "delete" | "purge":
            return kind, f"{draw_filter(draw)} AND id % 3 = {p}"
        case "replace":
            return kind, draw_rows(draw, p), draw.choice([f"p = {p}", f"p = {p} AND id >= 0"])
        case "rewrite":
            return kind, f"p = {p}"
        case "transaction":
            return kind, *(draw_work(draw, STATEMENTS[:-1], round_number) for _ in range(draw.choice([2, 3])))
        case "batch":  # every process that runs this stream has the same batch
            return kind, draw_rows(random.Random(round_number)), round_number
    return (kind,)


def arrow(rows):
    return pa.table([list(column) for column in zip(*rows, strict=True)], schema=SCHEMA)


def doubled(table, where):
    """Reads the table only once the overwrite asks for its rows."""

    def batches():
        for batch in table.to_batches(where=where):
            yield batch.set_column(3, "w", pa.array([2 * w % 53 for w in batch["w"].to_pylist()], pa.int64()))

    return pa.RecordBatchReader.from_batches(SCHEMA, batches())


def write_batch(table, rows, batch_id):
    def stage(state, kept):
        groups = append.write_local(Target(state.store, state.schema), arrow(rows), LocalRunner())
        return append.new_rows(state, groups, "append")

    return run_statement(
        context_of(table).state(), stage, LocalRunner(), writer=Writer("stream", batch_id)
    ).result


def perform(table, kind, *arguments):
    """Whether it changed any row."""
    match kind, arguments:
        case "append", (rows,):
            result = table.append(arrow(rows))
        case "batch", (rows, batch_id):
            result = write_batch(table, rows, batch_id)
        case "upsert", (rows,):
            merge = table.merge(arrow(rows), "id").when_matched_update({"v": "s.v"})
            result = merge.when_not_matched_insert_all().execute()
        case "update", (column, value, where):
            result = table.update({column: value}, where=where)
        case "delete", (where,):
            result = table.delete(where)
        case "replace", (rows, where):
            result = table.overwrite(arrow(rows), where=where)
        case "rewrite", (where,):
            result = table.overwrite(doubled(table, where), where=where)
        case "purge", (where,):
            try:
                return bool(table.purge(where).rows_deleted)
            except de.PurgeBlocked as blocked:  # by the files of the other writers
                return bool(blocked.result.rows_deleted)
        case "transaction", statements:
            with table.transaction() as transaction:
                changed = [perform(transaction, *each) for each in statements]
            return any(changed)
        case "upkeep", ():
            table.compact()
            table.materialize_deletion_vectors()
            return False
    return bool(result.rows_inserted or result.rows_updated or result.rows_deleted)


def follow(table, follower):
    """A stream that has not stopped has delivered just the rows of the table."""
    with suppress(de.InvalidInput, de.NotFound, de.CorruptTable):
        delivered = sorted(follower.drain())
        assert delivered == sorted(tuples(table, version=follower.offset.snapshot - 1))
        return True
    return False


def work_in_a_process(path, pieces, barrier):
    """Gives the pieces that changed rows, and a word for what became of each piece."""
    table = de.Table(path, local=True)
    follower = Follower(table)
    follower.drain()
    waiting = [barrier]

    def wait_once():
        while waiting:
            waiting.pop().wait(120)

    def load_state(log, real=loop.load_state):
        wait_once()
        return real(log)

    done = []
    outcomes = []
    barrier.wait(120)
    for piece in pieces:
        try:
            with mock.patch.object(loop, "load_state", load_state):
                if piece == ("follow",):
                    outcomes.append("followed" if follow(table, follower) else "stopped")
                elif perform(table, *piece):
                    done.append(piece)
                    outcomes.append(piece[0])
        except de.CommitConflict:
            outcomes.append("conflict")
        except de.CorruptTable as error:  # a purge has removed the snapshot that it was reading
            assert piece[0] != "purge" and "expired meanwhile" in str(error)
            outcomes.append("conflict")
        except de.InvalidInput as error:
            assert "This transaction" in str(error)
            outcomes.append("refused")
        finally:
            wait_once()
    return done, outcomes


def replay(database, kind, *arguments):
    match kind, arguments:
        case "append" | "batch", (rows, *_):
            database.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", rows)
        case "upsert", (rows,):
            for row in rows:
                if not database.execute("UPDATE t SET v = ? WHERE id = ?", (row[2], row[0])).rowcount:
                    replay(database, "append", [row])
        case "update", (column, value, where):
            database.execute(f"UPDATE t SET {column} = {value} WHERE {where}")
        case "delete" | "purge", (where,):
            database.execute(f"DELETE FROM t WHERE {where}")
        case "replace", (rows, where):
            replay(database, "delete", where)
            replay(database, "append", rows)
        case "rewrite", (where,):
            replay(database, "update", "w", "2 * w % 53", where)
        case "transaction", statements:
            for each in statements:
                replay(database, *each)


def serial_outcomes(database, queues):
    """The rows after each order that keeps every process's own."""
    if not any(queues):
        yield sorted(database.execute("SELECT * FROM t"))
    for number, queue in enumerate(queues):
        if queue:
            database.execute("SAVEPOINT step")
            replay(database, *queue[0])
            yield from serial_outcomes(database, [*queues[:number], queue[1:], *queues[number + 1 :]])
            database.execute("ROLLBACK TO step")
            database.execute("RELEASE step")


def is_serial(before, queues, after):
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.execute("CREATE TABLE t (id, p, v, w)")
        replay(database, "append", before)
        return after in serial_outcomes(database, queues)


@pytest.fixture(scope="module")
def race():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "spark_de.table.table", "pandas", "fastavro"])
    with context.Manager() as manager, ProcessPoolExecutor(PROCESSES, context) as pool:

        def run(path, work):
            barrier = manager.Barrier(PROCESSES)
            jobs = [pool.submit(work_in_a_process, path, pieces, barrier) for pieces in work]
            return [job.result(300) for job in jobs]

        yield run


@pytest.mark.parametrize("partition_by", [[], ["p"]])
def test_racing_work_gives_the_result_of_some_order(path, race, partition_by):
    draw = random.Random(len(partition_by))
    table = de.Table.create(path, SCHEMA, partition_by=partition_by, local=True)
    seen = Counter()
    for number in range(ROUNDS):
        if number % 5 == 0:
            table.overwrite(arrow([(n, n % 3, n, 50 - n) for n in range(24)]))
            table.expire_snapshots(retain_max=1)
        before = tuples(table)
        kinds = [
            (*KINDS, "purge", "purge", "purge"),
            *[KINDS] * (PROCESSES - 1),
        ]  # one process runs the purges
        work = [[draw_work(draw, own, number) for _ in range(2)] for own in kinds]
        queues, outcomes = zip(*race(path, work), strict=True)
        after = sorted(tuples(table))
        assert is_serial(before, queues, after), f"{before} {work} {outcomes} {after}"
        batches = [sum(piece[0] == "batch" for own in pieces for piece in own) for pieces in (work, queues)]
        assert batches[1] == min(batches[0], 1)
        seen.update(each for own in outcomes for each in own)
        table.remove_orphan_files(older_than="0 s")
        table.verify(deep=True)
    assert seen.keys() >= {"transaction", "replace", "purge", "batch", "conflict", "refused"}, seen


def test_the_check_tells_a_lost_append_from_a_serial_order():
    before = [(1, 0, 1, 1)]
    queues = [[("append", [(2, 0, 2, 2)])], [("rewrite", "p = 0")]]
    assert is_serial(before, queues, [(1, 0, 1, 2), (2, 0, 2, 2)])
    assert is_serial(before, queues, [(1, 0, 1, 2), (2, 0, 2, 4)])
    assert not is_serial(before, queues, [(1, 0, 1, 2)])
