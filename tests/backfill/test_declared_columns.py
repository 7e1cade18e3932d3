import datetime as dt
import functools
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import spark_de as de
from spark_de.columns.staleness import Staleness, stale_ranges
from spark_de.read.stitch import GroupReader
from spark_de.table.context import context_of
from spark_de.tasks import LocalRunner
from spark_de.values.hashing import hash_rows
from tests.support.tables import assert_sound, filled, filled_media, numbers, reopen, stored, tuples


def tenfold(batch):
    return pc.multiply(batch["v"], 10)


def refreshed(table, function=tenfold, column="w", **keywords):
    """The inputs that the function was called on."""
    seen = []

    @functools.wraps(function)
    def counted(batch):
        seen.extend(batch.column(0).to_pylist())
        return function(batch)

    table.refresh_columns({column: counted}, **keywords)
    assert table.stale_columns() == {}
    return sorted(seen)


def declared(path, *sizes):
    table = filled(path, *sizes)
    table.define_column("w", tenfold, inputs=["v"])
    assert table.stale_columns() == {"w": Staleness(new_rows=sum(sizes))}
    assert refreshed(table) == list(range(sum(sizes)))
    return table


def forget_history(table):
    assert table.compact().files_written
    table.expire_snapshots(retain_min=1, retain_max=1)


@pytest.mark.parametrize("maintain", [False, True])
def test_a_refresh_computes_only_the_changed_and_the_new_rows(path, maintain):
    table = declared(path, *[1000] * 5)
    table.update({"v": "CASE WHEN id % 100 = 7 THEN -id ELSE v END"})
    table.append(numbers(range(5000, 5050)))
    if maintain:
        forget_history(table)
    assert table.stale_columns() == {"w": Staleness(new_rows=50, changed_rows=50)}
    assert refreshed(table) == sorted([*range(-7, -5000, -100), *range(5000, 5050)])
    assert table.count("w = v * 10") == 5050
    assert table.schema.names == ["id", "v", "w"]
    assert_sound(table)


def test_maintenance_makes_nothing_stale(path):
    table = declared(path, *[5] * 6)
    table.delete("id % 4 = 0")
    for step in (forget_history, de.Table.materialize_deletion_vectors):
        step(table)
        assert table.stale_columns() == {}
    version = table.version
    assert (refreshed(table), table.version) == ([], version)
    assert len([each for each in stored(table) if "fingerprints" in each]) == len(
        context_of(table).state().groups()
    )


def test_unchanged_groups_are_ruled_out_without_reading_them(path, monkeypatch):
    table = declared(path, 3, 3)
    table.update({"id": "-id"})
    table.delete("v = 1")
    table.append(numbers([6]))
    before = stored(table)
    monkeypatch.setattr(GroupReader, "__init__", None)
    assert table.stale_columns() == {"w": Staleness(new_rows=1)}
    assert stored(table) == before


def test_an_output_that_was_set_to_null_is_stale(path):
    table = declared(path, 4)
    table.update({"w": "CASE id WHEN 0 THEN NULL WHEN 1 THEN NULL WHEN 2 THEN 7 ELSE w END"})
    assert stale_ranges(context_of(table).state(), LocalRunner()) == {"w": [range(2)]}
    assert refreshed(table) == [0, 1]


def test_a_restore_is_judged_by_the_values_it_brings_back(path):
    table = declared(path, 4)
    fresh, stale = table.version, table.update({"v": "50"}, where="id = 2").snapshot_id
    refreshed(table)
    table.restore(fresh)
    assert table.stale_columns() == {}
    table.restore(stale)
    assert refreshed(table) == [50]


def test_a_stale_row_that_was_hidden_during_a_refresh_is_stale_when_it_returns(path):
    table = declared(path, 4)
    version = table.update({"v": "50"}, where="id = 2").snapshot_id
    table.delete("id = 2")
    assert refreshed(table) == []
    table.restore(version)
    assert refreshed(table) == [50]


def test_a_new_version_makes_every_row_stale(path):
    table = declared(path, 3)
    table.define_column("w", tenfold, inputs=["v"], version="1")
    assert table.stale_columns() == {}
    table.define_column("w", tenfold, inputs=["v"], version="2")
    assert table.stale_columns() == {"w": Staleness(outdated_rows=3)}
    assert refreshed(table) == [0, 1, 2]


def test_renames_disturb_neither_functions_nor_sql(path):
    table = declared(path, 3)
    table.define_column("next", "w + v + 1")
    table.refresh_columns()
    table.rename_column("v", "value")
    table.rename_column("w", "ten")
    assert table.stale_columns() == {}
    table.update({"value": "7"}, where="id = 0")
    assert refreshed(table, column="ten") == [7]
    assert tuples(table, "ten", "next") == [(70, 78), (10, 12), (20, 23)]


def test_columns_refresh_in_dependency_order_and_stop_where_nothing_changes(path):
    table = filled(path, 4)
    table.add_column("parity", "bigint")
    table.define_column("w", tenfold, inputs=["parity"], version="1")
    table.define_column("parity", "v % 2")

    @functools.wraps(tenfold)
    def function(batch):
        return batch["parity"]

    assert refreshed(table, function) == [0, 0, 1, 1]
    table.update({"v": "5"}, where="id < 2")
    assert table.stale_columns() == {
        "parity": Staleness(changed_rows=2),
        "w": Staleness(stale_inputs=("parity",)),
    }
    version = table.version
    with pytest.raises(de.InvalidInput, match="'w': tenfold"):
        table.refresh_columns()
    assert table.version == version
    assert refreshed(table, function) == [1]


def test_failed_rows_stay_stale_and_null_results_do_not(path):
    table = filled(path, 4)

    def picky(batch):
        return [6 // v % 2 or None for v in batch["v"].to_pylist()]

    table.define_column("w", tenfold, inputs=["v"], version="1")
    with pytest.warns(UserWarning, match="1 of 4"):
        table.refresh_columns({"w": functools.wraps(tenfold)(picky)}, on_error="null")
    assert table.stale_columns() == {"w": Staleness(failed_rows=1)}
    assert refreshed(table) == [0]


def test_an_input_changed_during_a_refresh_is_seen(path):
    table, changes = declared(path, 3), ["id = 0"]
    table.update({"v": "8"}, where="id = 1")

    @functools.wraps(tenfold)
    def function(batch):
        if changes:
            reopen(table).update({"v": "9"}, where=changes.pop())
        return tenfold(batch)

    assert refreshed(table, function, checkpoint=True) == [8, 9]
    assert tuples(table, "w") == [(90,), (80,), (20,)]


def test_blobs_and_vectors_are_judged_by_their_values(path):
    def sizes(batch):
        return np.stack([pc.binary_length(batch["image"]).to_numpy()] * 2, 1)

    table = filled_media(path, *[2] * 6)
    table.define_column("emb", sizes, inputs=["image"])
    refreshed(table, sizes, "emb")
    table.update_by_row_id({"_ROW_ID": [3, 4], "image": [b"new", b"image 4"]})
    forget_history(table)
    assert refreshed(table, sizes, "emb") == [b"new"]
    assert_sound(table)


def test_a_branch_starts_fresh_and_then_goes_its_own_way(path):
    table = declared(path, 3)
    table.create_branch("try")
    branch = de.Table(path, branch="try", local=True)
    branch.update({"v": "9"}, where="id = 0")
    assert (refreshed(branch), table.stale_columns()) == ([9], {})


def test_wrong_definitions_are_refused(path):
    table = declared(path, 1)
    for arguments, keywords, message in [
        (("v", "w + 1"), {}, "depend on itself"),
        (("x", tenfold), {"dtype": "int"}, "inputs="),
        (("x", tenfold), {"inputs": ["v"]}, "dtype"),
        (("x", "_ROW_ID + 1"), {}, "Maintenance changes"),
        (("x", "v > 1"), {"dtype": "date"}, "cannot take"),
    ]:
        with pytest.raises(de.Error, match=message):
            table.define_column(*arguments, **keywords)
    with pytest.raises(de.InvalidInput, match="not a declared column"):
        table.refresh_columns({"v": tenfold})
    assert table.schema.names == ["id", "v", "w"]


def test_a_dropped_input_is_not_mistaken_for_a_new_column_of_its_name(path):
    table = declared(path, 2)
    table.drop_column("v")
    table.add_column("v", "bigint")
    assert table.stale_columns() == {"w": Staleness(dropped_inputs=("v",))}
    with pytest.raises(de.InvalidInput, match="was dropped"):
        table.refresh_columns({"w": tenfold})
    table.drop_definition("w")
    assert (table.stale_columns(), tuples(table, "w")) == ({}, [(0,), (10,)])


@pytest.mark.parametrize(
    "array",
    [
        pa.array([0, 1, -1, None, 2**63 - 1]),
        pa.array([0.0, -0.0, float("nan"), None, 1e-300]),
        pa.array([True, None, False]),
        pa.array(["", None, "a", "a\0", "é"]),
        pa.array([Decimal("1.10"), None, Decimal("0.11")]),
        pa.array([dt.date(1970, 1, 1), None, dt.date(1, 1, 1)]),
        pa.array([0, None, 1], pa.timestamp("ns", "UTC")),
        pa.array([[], None, [None], [0], [0, 0], [1, 2], [2, 1]]),
        pa.array([[[1], [2]], [[1, 2]], [[1, 2], []], None]),
        pa.array([[1, 2], None, [2, 1]], pa.list_(pa.float32(), 2)),
        pa.array([{"a": 1, "b": 2}, {"a": 2, "b": 1}, {"a": None, "b": None}, None]),
        pa.array([[("a", 1)], [("a", None)], [], None], pa.map_(pa.string(), pa.int32())),
    ],
    ids=lambda array: str(array.type),
)
def test_hashes_tell_values_apart_and_ignore_their_batch(array):
    together = hash_rows([array], len(array)).tolist()
    assert len(set(together)) == len(array)
    assert together == [hash_rows([array.slice(at, 1)], 1)[0] for at in range(len(array))]


def test_stored_fingerprints_keep_their_meaning():
    columns = [pa.array([1]), pa.array(["a"]), pa.array([[0.5, None]])]
    assert hash_rows(columns, 1).tolist() == [16994553418109423100]
