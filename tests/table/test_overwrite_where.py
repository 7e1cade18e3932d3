import pyarrow as pa
import pytest

import spark_de as de
from tests.support.samples import make, rows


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
    files = {file.path for file in table._log.store.walk()}
    with pytest.raises(de.InvalidInput, match="1 of the new rows do not pass"):
        table.overwrite(pa.table({"id": [9, None], "day": ["mon", None]}), where=where)
    assert {file.path for file in table._log.store.walk()} == files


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
