import pytest

import spark_de as de
from tests.support.tables import assert_sound, create, filled, meanwhile, numbers, reopen, stored, tuples


def test_statements_commit_as_one(tmp_path):
    t = filled(tmp_path, 3)
    with t.transaction() as tx:
        tx.update({"w": "v"})
        tx.delete("v = 1")
        tx.update({"v": "v + 10"})
        tx.delete("id = 2")
        tx.append(numbers([3]))
        assert t.version == 1
    assert (t.version, tuples(t)) == (2, [(0, 10, 0), (3, 3, None)])
    assert_sound(t)


def upsert(tx, *ids):
    return tx.merge(numbers(ids), "id").when_matched_update_all().when_not_matched_insert_all().execute()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda tx: tx.append(numbers([7])), lambda tx: tx.update({"w": "1"})),
        (lambda tx: tx.append(numbers([7])), lambda tx: tx.delete("id = 7")),
        (lambda tx: tx.append(numbers([7])), lambda tx: tx.overwrite(numbers([8]), where="id > 6")),
        (lambda tx: tx.append(numbers([7])), lambda tx: tx.backfill("w", lambda b: b["id"], inputs=["id"])),
        (lambda tx: tx.update({"v": "9"}), lambda tx: tx.update({"w": "v"})),
        (lambda tx: tx.update({"v": "9"}), lambda tx: tx.delete("v = 9")),
        (lambda tx: upsert(tx, 7), lambda tx: upsert(tx, 7)),
        (lambda tx: tx.delete("id = 1"), lambda tx: upsert(tx, 1)),
    ],
)
def test_a_statement_that_would_have_to_see_an_earlier_one_is_refused(tmp_path, first, second):
    t = filled(tmp_path / "together", 3)
    with t.transaction() as tx:
        first(tx)
        with pytest.raises(de.InvalidInput, match="cannot see an earlier one's work"):
            second(tx)
    alone = filled(tmp_path / "alone", 3)
    first(alone)
    assert tuples(t) == tuples(alone)
    assert_sound(t)


def test_new_rows_are_replaced_by_a_later_overwrite_and_spared_by_a_filter_that_they_fail(tmp_path):
    t = filled(tmp_path, 2)
    with t.transaction() as tx:
        tx.append(numbers([7]))
        tx.delete("id < 1")
    assert tuples(t, "id") == [(1,), (7,)]
    with t.transaction() as tx:
        tx.append(numbers([8]))
        tx.overwrite(numbers([9]))
    assert tuples(t, "id") == [(9,)]
    assert_sound(t)


def test_a_column_written_twice_is_refused_and_the_rest_can_still_commit(tmp_path):
    t = filled(tmp_path, 2, 2)
    with t.transaction() as tx:
        tx.update({"v": "7"}, where="id = 0")
        with pytest.raises(de.InvalidInput, match=r"already writes `v` in row ids \[0, 2\)"):
            tx.update({"v": "8"}, where="id = 1")
        tx.update({"v": "9"}, where="id = 3")
    assert tuples(t, "v") == [(7,), (1,), (2,), (9,)]
    assert_sound(t)


def test_schema_changes_and_editing_replaced_rows_are_refused(tmp_path):
    t = filled(tmp_path, 2)
    with t.transaction() as tx:
        with pytest.raises(de.InvalidInput, match="schema"):
            tx.backfill("x", lambda batch: batch["v"], inputs=["v"], dtype="long")
        tx.overwrite(numbers([5]))
        with pytest.raises(de.InvalidInput, match="both change and replace"):
            tx.update({"v": "1"})
    assert tuples(t, "id") == [(5,)]
    assert_sound(t)


def test_an_error_aborts_and_leaves_no_file(tmp_path):
    t = filled(tmp_path, 2)
    before = stored(t)
    with pytest.raises(KeyError), t.transaction() as tx:
        tx.append(numbers([3]))
        tx.delete("id = 0")
        raise KeyError
    assert stored(t) == before
    with pytest.raises(de.InvalidInput, match="has ended"):
        tx.commit()


def test_an_idempotency_key_commits_once_also_in_a_race(tmp_path):
    t = create(tmp_path)
    with meanwhile(lambda: reopen(t).append(numbers([1]), idempotency_key="run 1")):
        assert t.append(numbers([1]), idempotency_key="run 1").snapshot_id == 1
    for _ in range(2):
        with t.transaction(idempotency_key="run 2") as tx:
            tx.update({"v": "v + 1"})
    assert t.append(numbers([1]), idempotency_key="run 1").rows_inserted == 0
    assert (t.version, tuples(t, "v")) == (2, [(2,)])
    assert_sound(t)


def test_manifests_stay_few_however_many_commits_there_are(tmp_path):
    t = create(tmp_path, options={"manifest.merge-min-count": 4})
    for n in range(40):
        t.append(numbers([n]))
        if n % 9 == 8:
            t.compact()
        assert t.health().manifests <= 5
    assert tuples(reopen(t), "id") == [(n,) for n in range(40)]
    assert_sound(t)


def test_a_delete_is_not_ordered_before_a_transaction_that_came_before_what_it_saw(tmp_path):
    t = filled(tmp_path, 1)
    tx = t.transaction()
    tx.update({"w": "7"})
    tx.append(numbers([2]))
    t.append(numbers([1]))  # the transaction leaves it alone, and so comes first
    with meanwhile(tx.commit):
        t.delete("id > 0")
    assert tuples(t) == [(0, 0, 7)]
