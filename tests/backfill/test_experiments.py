import pyarrow as pa
import pyarrow.compute as pc
import pytest

import spark_de as de
from spark_de.columns.staleness import Staleness
from spark_de.write import sidecar
from tests.support.samples import make
from tests.support.tables import (
    assert_sound,
    filled,
    filled_media,
    meanwhile,
    numbers,
    reopen,
    tuples,
    with_slots,
)


def branched(table, name="try"):
    table.create_branch(name)
    return de.Table(table.path, branch=name, local=True)


def values(table, column):
    return table.to_arrow()[column].to_pylist()


def tenfold(batch):
    return pc.multiply(batch["v"], 10)


def test_promote_leaves_rows_alone_that_only_share_a_row_id(path):
    table = filled(path, *[1] * 6)
    branch = branched(table)
    table.append(numbers([60]))
    table.add_column("mine", "string")
    table.delete("id = 0")
    table.update({"v": "-1"}, where="id = 1")
    branch.append(numbers([70]))
    branch.delete("id = 2")
    branch.with_column("half", "v * 5")
    branch.define_column("x", tenfold, inputs=["v"], dtype="bigint")
    branch.define_column("y", "x + half")
    branch.refresh_columns({"x": tenfold})
    assert table.compact().files_written and branch.compact().files_written
    with pytest.raises(de.InvalidInput, match="`half`, which is missing"):
        table.promote(["x", "y"], branch="try")
    assert table.promote(["x", "y", "half"], branch="try").rows_updated == 4
    assert tuples(table, "id", "x", "y") == [
        (1, 10, 15),
        (2, None, None),
        *((n, 10 * n, 15 * n) for n in (3, 4, 5)),
        (60, None, None),
    ]
    assert {name: each.rows for name, each in table.stale_columns().items()} == {"x": 3, "y": 2}
    table.delete_branch("try")
    assert table.refresh_columns({"x": tenfold}, columns="x").rows_updated == 3
    table.verify(deep=True)


def test_a_column_that_both_sides_changed_is_a_conflict(path):
    table = filled(path, 3)
    branch = branched(table)
    branch.update({"w": "1", "v": "7"}, where="id = 0")
    table.update({"w": "2", "id": "id + 10"}, where="id = 1")
    with pytest.raises(de.CommitConflict, match="`w` was changed both here and"):
        table.promote(["v", "w"], branch="try")
    assert table.version == 2
    table.restore(1, columns=["w"])
    table.promote(["v", "w", "id"], branch="try")
    assert tuples(table) == [(0, 7, 1), (11, 1, None), (2, 2, None)]


def test_a_write_during_a_promotion_is_a_conflict_too(path):
    table = filled(path, 3)
    branched(table).update({"w": "1"})
    with meanwhile(lambda: reopen(table).update({"w": "2"})), pytest.raises(de.CommitConflict, match="both"):
        table.promote("w", branch="try")


def test_a_column_can_be_promoted_again_with_a_new_definition(path):
    table = filled(path, 3)
    table.define_column("w", "v + 1")
    table.refresh_columns()
    table.create_index("w")
    branch = branched(table)
    table.rename_column("v", "value")
    for sql, expected in (("v + 2", [2, 3, 4]), ("v + 3", [3, 4, 5])):
        branch.define_column("w", sql)
        branch.refresh_columns()
        table.promote(["w"], branch="try")
        assert (values(table, "w"), table.stale_columns(), table.count("w = 3")) == (expected, {}, 1)
    table.define_column("w", "value + 4")
    branch.define_column("w", "v + 5")
    with pytest.raises(de.CommitConflict, match="defined anew"):
        table.promote(["w"], branch="try", allow_stale=True)


def test_wrong_promotions_are_refused(path):
    table = filled(path, 2)
    branch = branched(table)
    branch.with_column("x", "'text'")
    table.add_column("x", "int")
    table.drop_column("w")
    for columns, name, message in [
        (["x"], "try", "(?i)int here and string on"),
        (["w"], "try", "was dropped here"),
        (["vv"], "try", "no column `vv`"),
        ([], "try", "Name the columns"),
        (["v"], "none", "no branch 'none'"),
        (["v"], "main", "This table is"),
    ]:
        with pytest.raises(de.Error, match=message):
            table.promote(columns, branch=name)


def test_a_restore_of_one_column_keeps_the_others_and_later_rows(path):
    table = filled_media(path, *[1] * 6)
    table.create_tag("good")
    table.update_by_row_id({"_ROW_ID": [1, 2], "v": [-1, -2], "image": [b"bad", None], "emb": [[9, 9], None]})
    table.delete("id = 2")
    table.append({"id": [6], "image": [b"late"]})
    table.compact()
    assert table.restore("good", columns=["image", "emb"]).rows_updated == 1
    assert tuples(table, "v", "image", "emb")[:3] == [
        (0, b"image 0", [0, 0]),
        (-1, b"image 1", [1, -1]),
        (3, b"image 3", [3, -3]),
    ]
    assert values(table, "image")[-1] == b"late"
    assert_sound(table)


def test_a_column_that_was_undone_or_whose_promotion_has_expired_can_be_promoted_again(path):
    table = filled(path, 2)
    branch = branched(table)
    branch.update({"v": "7"})
    table.promote("v", branch="try")
    table.restore(1, columns="v")
    table.promote("v", branch="try")
    assert values(table, "v") == [7, 7]
    branch.update({"v": "id"})
    table.append(numbers([9]))
    table.expire_snapshots(retain_max=1)
    table.promote("v", branch="try")
    assert values(table, "v") == [0, 1, 9]
    table.update({"v": "5"})
    with pytest.raises(de.CommitConflict, match="changed both"):
        table.promote("v", branch="try")


def test_a_member_that_was_dropped_and_added_again_gets_no_value_of_the_old_one(path):
    table = make(path, "id int, s struct<a: int, b: int>", [(1, {"a": 1, "b": 7})])
    branched(table).update({"s.a": 10})
    table.drop_column("s.b")
    table.add_column("s.b", "int")
    with pytest.raises(de.CommitConflict, match="The member `b`"):
        table.promote("s", branch="try")


@pytest.mark.parametrize(("name", "restored"), [("a", "a"), ("s.b", "s")])
def test_a_restore_refuses_a_column_that_only_has_the_name_of_an_earlier_one(path, name, restored):
    table = make(path, "a int, s struct<a: int, b: int>", [(1, {"a": 1, "b": 7})])
    table.drop_column(name)
    table.add_column(name, "int")
    table.update({name: 5})
    with pytest.raises(de.InvalidInput, match="has another"):
        table.restore(1, columns=restored)


def test_with_column_adds_replaces_and_widens(path):
    table = filled(path, 3)
    table.with_column("my.x", "CAST(v AS INT)")
    table.with_column("my.x", "`my.x` / 2")
    assert (table.schema.field("my.x").type, values(table, "my.x")) == (pa.float64(), [0, 0.5, 1])
    for name, sql, message in [
        ("v", "v / 2", "Cast the"),
        ("n", "NULL", "no type"),
        ("n", "1 / v", "(?i)zero"),
    ]:
        with pytest.raises(de.InvalidInput, match=message):
            table.with_column(name, sql)
    assert table.schema.names == ["id", "v", "w", "my.x"]


def test_one_call_refreshes_several_declared_columns(path):
    table = filled(path, 3)
    seen = []

    def both(row):
        seen.append(row["v"])
        return {"w": row["v"] + 1, "name": str(row["v"])}

    table.define_column(["w", "name"], both, inputs=["v"], dtype={"name": "string"}, batch_format="row")
    table.define_column("next", "w + 1")
    table.refresh_columns({"name": both})
    table.rename_column("name", "text")
    table.update({"text": "NULL"}, where="id = 1")
    table.refresh_columns({("w", "text"): both}, columns="w")
    table.drop_column("w")
    table.drop_column("next")
    table.append({"v": [9]})
    table.refresh_columns({"text": both})
    assert (seen, values(table, "text"), table.stale_columns()) == ([0, 1, 2, 1, 9], list("0129"), {})


def test_a_partial_refresh_leaves_the_other_rows_stale(path):
    table = filled(path, 4, 4)
    table.define_column("w", "v + 1")
    for keywords, left in [({"where": "id % 2 = 0"}, 4), ({"limit": 3}, 1), ({}, 0)]:
        table.refresh_columns(**keywords)
        assert table.stale_columns().get("w", Staleness()).rows == table.count("w IS NULL") == left


def test_a_refresh_keeps_an_index_usable_with_no_option(path):
    table = filled(path, 3, 3)
    table.define_column("w", "v + 1")
    table.refresh_columns()
    table.create_index("w")
    options = table.options
    table.update({"v": "50"}, where="id = 1")
    table.refresh_columns()
    assert (tuples(table, "id", where="w = 51"), table.count("w = 2"), table.options) == ([(1,)], 0, options)
    assert table.refresh_index().files_written == 0
    with pytest.raises(de.Unsupported, match="index"):
        table.update({"w": "0"})


def test_other_code_under_the_same_name_and_version_starts_afresh(path):
    table = filled(path, 2, 2)
    old = lambda batch: [1 // (3 - v) for v in batch["v"].to_pylist()]  # noqa: E731
    new = lambda batch: batch["v"]  # noqa: E731
    table.define_column("w", old, inputs=["v"])
    with pytest.raises(de.InvalidInput):
        table.refresh_columns({"w": old}, checkpoint=True)
    table.define_column("w", new, inputs=["v"])
    table.refresh_columns({"w": new}, checkpoint=True)
    assert (values(table, "w"), table.checkpoints()) == ([0, 1, 2, 3], [])


def test_renumbered_rows_are_judged_in_one_pass_over_the_fingerprints(path, monkeypatch):
    table = filled(path, *[3] * 12)
    table.define_column("w", "v + 1")
    table.refresh_columns()
    table.delete("id % 3 = 0")
    table.materialize_deletion_vectors()
    table.update({"v": "-1"}, where="id = 20")
    reads = []
    real = sidecar.read_table
    monkeypatch.setattr(sidecar, "read_table", lambda store, name: reads.append(name) or real(store, name))
    with_slots(table, 1)
    assert table.stale_columns() == {"w": Staleness(changed_rows=1)}
    assert len(reads) == len(set(reads))
