import pyarrow as pa
import pytest

import spark_de as de
from spark_de.table.context import context_of
from tests.support.samples import make, rows
from tests.support.tables import meanwhile, reopen


@pytest.fixture
def table(path):
    return make(path, "id int, day string", [(1, "mon"), (2, "mon"), (3, "tue")], partition_by=["day"])


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("day = 'mon'", [(3, "tue")]),
        ("id > 1", [(1, "mon")]),
        ("id > 1 AND day < 'tue'", [(1, "mon"), (3, "tue")]),
    ],
)
def test_the_rows_that_pass_are_replaced_in_one_commit(table, where, kept):
    result = table.overwrite(pa.table({"id": [9], "day": ["mon"]}), where=where)
    assert sorted(rows(table)) == [*kept, (9, "mon")]
    assert (result.snapshot_id, result.rows_inserted, result.rows_deleted) == (2, 1, 3 - len(kept))


@pytest.mark.parametrize("where", ["day = 'mon'", "id > 1"])
def test_a_new_row_outside_the_condition_is_refused_and_leaves_no_file(table, where):
    files = {file.path for file in context_of(table).log.store.walk()}
    with pytest.raises(de.InvalidInput, match="1 of the new rows do not pass"):
        table.overwrite(pa.table({"id": [9, None], "day": ["mon", None]}), where=where)
    assert {file.path for file in context_of(table).log.store.walk()} == files


def test_no_new_rows_still_remove_the_old(table):
    table.overwrite(table.schema.empty_table(), where="id != 2")
    assert rows(table) == [(2, "mon")]


@pytest.mark.parametrize(
    ("given", "message"),
    [({"where": "_ROW_ID = 1"}, "no `_ROW_ID` yet"), ({"where": "id = 1", "dynamic": True}, "not both")],
)
def test_what_cannot_choose_rows_is_refused(table, given, message):
    with pytest.raises(de.InvalidInput, match=message):
        table.overwrite(pa.table({"id": [1]}), **given)


@pytest.mark.parametrize("partition_by", [[], ["p"]])
def test_rows_that_come_into_the_filter_meanwhile_conflict_and_others_do_not(path, partition_by):
    t = make(path, "id int, p int", [(1, 1)], [(2, 2)], partition_by=partition_by)
    with meanwhile(lambda: reopen(t).append({"id": [3], "p": [1]})), pytest.raises(de.CommitConflict):
        t.overwrite({"id": [9], "p": [1]}, where="p = 1")
    with meanwhile(lambda: reopen(t).append({"id": [4], "p": [2]})):
        t.overwrite({"id": [9], "p": [1]}, where="p = 1")
    assert sorted(rows(t)) == [(2, 2), (4, 2), (9, 1)]


@pytest.mark.parametrize(
    "change", [lambda t: t.append({"id": [3]}), lambda t: t.update({"id": "7"}), lambda t: t.delete("id = 1")]
)
def test_an_overwrite_that_reads_as_it_writes_conflicts_with_what_it_did_not_see(path, change):
    t = make(path, "id int", [(1,), (2,)])
    with meanwhile(lambda: change(reopen(t))), pytest.raises(de.CommitConflict, match="would lose"):
        t.overwrite(t.to_batches())
    with meanwhile(lambda: change(reopen(t))):
        t.overwrite({"id": [5]})
    assert rows(t) == [(5,)]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [(lambda t: t.update({"v": "v + 1"}), [(1, 2), (2, 3)]), (lambda t: t.delete("v = 1"), [(2, 2)])],
)
def test_a_statement_also_reaches_the_copies_that_an_overwrite_made_meanwhile(path, statement, expected):
    t = make(path, "id int, v int", [(1, 1), (2, 2)])
    with meanwhile(lambda: reopen(t).overwrite(t.to_batches(where="id = 1"), where="id = 1")):
        statement(t)
    assert sorted(rows(t)) == expected
