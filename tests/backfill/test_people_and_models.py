"""A value that a person has written outranks the function's, and versions roll out row by row."""

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import spark_de as de
from tests.support.sources import write_file
from tests.support.tables import create, meanwhile, reopen, tuples

SEEN = []


def label(row):
    SEEN.append(row["text"])
    return f"about {row['text']}"


def both(row):
    SEEN.append(row["text"])
    return {"label": f"about {row['text']}", "size": len(row["text"])}


def declare(table, version="1"):
    table.define_column("label", label, inputs=["text"], dtype="string", batch_format="row", version=version)


def called(table, function=label, **options):
    SEEN.clear()
    table.refresh([function], **options)
    return sorted(SEEN)


def labels(table):
    return [value for _, value in sorted(tuples(table, "id", "label"))]


@pytest.fixture
def table(path, either_size):
    table = create(path, "id INT, text STRING")
    table.append({"id": [0, 1], "text": ["a", "b"]})
    table.append({"id": [2, 3], "text": ["c", "a"]})
    declare(table)
    assert called(table) == ["a", "a", "b", "c"]
    return table


UPKEEP = {
    "none": lambda table: None,
    "compaction and expiry": lambda table: (table.compact(), table.expire_snapshots(retain_max=1)),
    "new row ids": lambda table: (table.delete("id = 1"), table.materialize_deletion_vectors()),
    "purge": lambda table: table.purge("id = 1"),
}


@pytest.mark.parametrize("upkeep", UPKEEP.values(), ids=UPKEEP)
def test_a_correction_stays_until_its_inputs_change(table, upkeep):
    table.update({"label": "'fixed'"}, where="id = 0")
    upkeep(table)
    assert table.stale_columns() == {}
    assert called(table) == []
    declare(table, "2")
    assert table.stale_columns()["label"].manual_rows == 1
    assert called(table).count("a") == 1
    upkeep(table)
    assert (labels(table)[0], table.definitions()[0].manual_rows) == ("fixed", 1)
    table.update({"text": "'z'"}, where="id = 0")
    assert (called(table), labels(table)[0], table.definitions()[0].manual_rows) == (["z"], "about z", 0)


def test_what_was_written_last_decides(table):
    table.update({"label": "'early'"}, where="id = 0")
    table.update({"text": "'x'"}, where="id IN (0, 1)")
    table.update({"label": "'late'"}, where="id = 1")
    table.update({"text": "'y'", "label": "'together'"}, where="id = 2")
    table.append({"id": [4, 5], "text": ["p", "q"], "label": ["seeded", None]})
    assert called(table) == ["q", "x"]
    assert labels(table) == ["about x", "late", "together", "about a", "seeded", "about q"]


def test_null_asks_for_a_new_value(table):
    table.update({"label": "'fixed'"}, where="id = 1")
    assert called(table) == []
    table.update({"label": "NULL"}, where="id = 1")
    assert (called(table), labels(table)[1]) == (["b"], "about b")


def test_a_correction_is_of_one_row_and_is_lent_to_no_other(table):
    table.update({"label": "'about b'"}, where="id = 0")
    assert called(table) == []
    table.update({"text": "'a'"}, where="id = 1")  # now it has the very values of the corrected row
    table.append({"id": [4], "text": ["a"]})
    called(table, distinct=True)
    assert labels(table) == ["about b", "about a", "about c", "about a", "about a"]


def test_values_that_no_person_has_put_there_are_computed(table, tmp_path):
    table.overwrite(table.to_arrow().set_column(1, "text", pa.array(["w", "b", "c", "a"])))
    table.backfill("label", lambda row: "other", inputs=["id"], batch_format="row", where="id = 1")
    assert called(table) == ["b", "w"]
    earlier = create(tmp_path / "earlier", "id INT, text STRING, label STRING")
    earlier.append({"id": [0], "text": ["a"], "label": ["from before"]})
    declare(earlier)
    assert called(earlier) == ["a"]


def test_a_correction_during_a_refresh_wins(table):
    table.update({"text": "'x'"}, where="id < 2")
    with meanwhile(lambda: reopen(table).update({"label": "'fixed'"}, where="id = 0")):
        called(table)
    assert labels(table)[:2] == ["fixed", "about x"]


def test_one_result_may_be_corrected_while_the_others_are_computed(table):
    def declare_both(version):
        table.define_column(
            ["label", "size"],
            both,
            inputs=["text"],
            dtype=["string", "int"],
            batch_format="row",
            version=version,
        )

    declare_both("1")
    called(table, both)
    table.update({"label": "'fixed'", "size": "NULL"}, where="id = 1")
    assert called(table, both) == ["b"]
    declare_both("2")
    assert len(called(table, both)) == 4
    assert tuples(table, "label", "size", where="id = 1") == [("fixed", 1)]
    assert called(table, both) == []


def test_a_correction_follows_its_row_when_the_source_replaces_its_files(tmp_path, path):
    source = tmp_path / "source"
    write_file(source / "0.parquet", {"id": [0, 1, 2], "text": ["a", "b", "c"]})
    table = de.Table.adopt(path, source, key="id", local=True)
    declare(table)
    called(table)
    table.update({"label": "'fixed'"}, where="id < 2")
    (source / "0.parquet").unlink()
    write_file(source / "1.parquet", {"id": [2, 1, 0], "text": ["c", "new", "a"]})
    assert called(table) == ["new"]
    assert labels(table) == ["fixed", "about new", "about c"]


def test_a_version_rolls_out_to_some_rows(table):
    table.append({"id": [4], "text": ["e"]})
    declare(table, "2")
    assert called(table, where="id = 1") == ["b"]
    assert table.stale_columns() == {"label": de.Staleness(outdated_rows=3, new_rows=1)}
    assert table.definitions()[0].rows_by_version == {"1": 3, "2": 1}
    assert table.accept("label", where="id > 1") == 2  # row 4 has no value to keep
    assert table.definitions()[0].rows_by_version == {"1": 1, "2": 3}
    table.compact()
    assert called(table) == ["a", "e"]
    declare(table, "3")
    assert table.definitions()[0].rows_by_version == {"2": 5}
    assert len(called(table)) == 5


def embed(row):
    return [len(row["text"]), 1]


def embed_better(row):
    return [len(row["text"]), 1, 2]


def test_a_swap_waits_for_the_branch_and_may_change_the_type(table):
    table.define_column(
        "e", embed, inputs=["text"], dtype="vector<float, 2>", batch_format="row", version="1"
    )
    table.define_column("width", "size(e)")
    table.refresh([label, embed])
    table.create_index("e", "vector", metric="cosine")
    table.create_branch("v2")
    branch = de.Table(table.path, branch="v2", local=True)
    branch.drop_index("e")
    branch.drop_column("e")
    branch.define_column(
        "e", embed_better, inputs=["text"], dtype="vector<float, 3>", batch_format="row", version="2"
    )
    branch.refresh_columns({"e": embed_better}, limit=3)
    with pytest.raises(de.InvalidInput, match="1 rows are stale.*allow_stale"):
        table.promote(["e"], branch="v2")
    branch.refresh_columns({"e": embed_better})
    table.append({"id": [4], "text": ["later"]})
    table.promote(["e"], branch="v2")
    assert table.refresh([label, embed_better]).calls == 2
    assert table.schema.names == ["id", "text", "label", "e", "width"]
    assert tuples(table, "e", "width") == [([1, 1, 2], 3)] * 4 + [([5, 1, 2], 3)]
    assert table.search("e", [5, 1, 2], k=1, columns=["id"])["id"].to_pylist() == [4]
    assert table.refresh_index("e").files_written == 0


def test_a_partly_filled_column_is_promoted_only_if_told(table):
    table.update({"label": "'fixed'"}, where="id = 0")
    table.create_branch("try")
    branch = de.Table(table.path, branch="try", local=True)
    branch.backfill("n", lambda row: 1, inputs=["id"], dtype="int", batch_format="row", limit=1)
    with pytest.raises(de.InvalidInput, match="3 rows are NULL"):
        table.promote(["n"], branch="try")
    assert table.promote(["n"], branch="try", allow_stale=True).rows_updated == 1
    declare(branch, "2")
    called(branch)
    branch.update({"label": "'on the branch'"}, where="id = 1")
    called(branch)
    table.promote(["label"], branch="try")
    assert (called(table), labels(table)[:2]) == ([], ["fixed", "on the branch"])


def test_corrections_follow_rows_whose_partitions_take_turns(path):
    table = create(path, "id INT, part INT, text STRING", partition_by=["part"])
    for turn in range(8):
        table.append({"id": [2 * turn, 2 * turn + 1], "part": [turn % 2] * 2, "text": ["a", "b"]})
    declare(table)
    table.update({"label": "'fixed'"})
    table.delete("id % 2 = 0")
    table.materialize_deletion_vectors()
    assert (called(table), labels(table)) == ([], ["fixed"] * 8)


def test_expiry_keeps_the_history_of_a_correction_that_it_cannot_mark(tmp_path):
    write_deltalake(tmp_path / "source", pa.table({"id": [0, 1], "text": ["a", "b"]}))
    table = de.Table.adopt(tmp_path / "table", tmp_path / "source", key="id", local=True)
    declare(table)
    called(table)
    DeltaTable(tmp_path / "source").update(new_values={"text": "c"}, predicate="id = 1")
    DeltaTable(tmp_path / "source").vacuum(0, dry_run=False, enforce_retention_duration=False)
    table.update({"label": "'fixed'"}, where="id = 0")
    with pytest.warns(UserWarning, match="corrections"):
        table.expire_snapshots(retain_max=1)
    assert (called(table), labels(table)) == (["c"], ["fixed", "about c"])


def test_a_restored_column_has_its_corrections_again(table):
    version = table.update({"label": "'fixed'"}, where="id = 0").snapshot_id
    table.update({"label": "'a mistake'"})
    table.restore(version, columns=["label"])
    assert (called(table), labels(table)) == ([], ["fixed", "about b", "about c", "about a"])


def test_a_trial_outlasts_a_night_but_yields_to_a_correction(table):
    table.update({"label": "'before'"}, where="id = 3")
    table.create_branch("try")
    branch = de.Table(table.path, branch="try", local=True)
    declare(branch, "2")
    called(branch)
    branch.update({"label": "'on the branch'"}, where="id = 0")
    table.update({"text": "'new'"}, where="id = 1")
    called(table)
    table.update({"label": "'since'"}, where="id = 2")
    with pytest.raises(de.CommitConflict, match="changed both"):
        table.promote(["label"], branch="try")
    branch.update({"label": "'since'"}, where="id = 2")
    table.promote(["label"], branch="try")
    assert (called(table), labels(table)) == (["new"], ["on the branch", "about new", "since", "before"])


def test_a_promotion_that_changes_no_value_leaves_nothing_stale_beside_a_correction(table):
    table.update({"label": "'mine'"}, where="id = 0")
    called(table)
    table.create_branch("v2")
    branch = de.Table(table.path, branch="v2", local=True)
    declare(branch, version="2")
    assert called(branch) == ["a", "b", "c"]
    table.promote(["label"], branch="v2")
    assert called(table) == []
    assert labels(table) == ["mine", "about b", "about c", "about a"]


def adopted_delta(tmp_path):
    """And a function that replaces its rows."""

    def replace_rows(texts):
        rows = pa.table({"id": list(texts), "text": list(texts.values())})
        write_deltalake(tmp_path / "source", rows, mode="overwrite")

    replace_rows({0: "a", 1: "b"})
    table = de.Table.adopt(tmp_path / "table", tmp_path / "source", key="id", local=True)
    declare(table)
    called(table)
    return table, replace_rows


def test_a_row_that_was_away_during_a_correction_is_not_taken_for_corrected(tmp_path):
    table, replace_rows = adopted_delta(tmp_path)
    replace_rows({0: "a"})
    called(table)
    table.update({"label": "'mine'"}, where="id = 0")
    replace_rows({0: "a", 1: "new"})
    DeltaTable(tmp_path / "source").vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert called(table) == ["new"]
    assert labels(table) == ["mine", "about new"]


def test_a_correction_comes_back_with_its_row(tmp_path):
    table, replace_rows = adopted_delta(tmp_path)
    table.update({"label": "'mine'"}, where="id = 1")
    replace_rows({0: "a"})
    called(table)
    table.update({"label": "'later'"}, where="id = 0")
    replace_rows({0: "a", 1: "b"})
    assert called(table) == []
    assert labels(table) == ["later", "mine"]


@pytest.mark.parametrize("mistake", ["'mistake'", None])
def test_a_correction_that_is_undone_is_none_under_the_next_version(table, mistake):
    table.update({"label": mistake}, where="id = 1")
    table.update({"label": "'about b'"}, where="id = 1")
    declare(table, version="2")
    assert called(table) == ["a", "a", "b", "c"]
