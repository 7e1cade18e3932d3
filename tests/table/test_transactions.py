import pytest

import spark_de as de
from tests.support.tables import assert_sound, create, filled, meanwhile, numbers, reopen, stored, tuples


def test_statements_commit_as_one_and_do_not_see_each_other(tmp_path):
    t = filled(tmp_path, 3)
    with t.transaction() as tx:
        tx.append(numbers([3]))
        tx.update({"v": "v + 10"})
        tx.update({"w": "v"})
        tx.delete("v = 1")
        tx.delete("id = 2")
        assert t.version == 1
    assert (t.version, tuples(t)) == (2, [(0, 10, 0), (3, 3, None)])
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
            tx.add_column("x", "int")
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
