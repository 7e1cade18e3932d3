"""Child tables, and the refresh of a whole chain."""

import dataclasses
import json
import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import spark_de as de
from spark_de.cli.main import main
from spark_de.read.stitch import GroupReader
from tests.support.servers.s3 import s3  # noqa: F401
from tests.support.tables import assert_sound, create, meanwhile, reopen, stored, tuples

pytestmark = pytest.mark.filterwarnings("ignore:.*(failed on|`max_calls` has left)")
SPLIT, EMBEDDED, BROKEN = [], [], {}
CHUNKS = {"inputs": ["body"], "schema": "text string", "keep": ["id"], "version": "1"}


def split(row):
    SPLIT.append(row["body"])
    for part in (row["body"] or "").split():
        if part in BROKEN:
            raise BROKEN[part]
        yield {"text": part}


def embed(batch):
    EMBEDDED.extend(batch["text"].to_pylist())
    return [[len(text), 1] for text in batch["text"].to_pylist()]


def night(table, **options):
    SPLIT.clear()
    EMBEDDED.clear()
    table.refresh([split, embed], **options)
    return sorted(SPLIT, key=str), sorted(EMBEDDED)


def chunks_of(docs, path, **more):
    chunks = docs.define_child(path, split, **CHUNKS | more)
    chunks.define_column("e", embed, inputs=["text"], dtype="vector<float, 2>", version="1")
    return chunks


def texts(chunks):
    return sorted(tuples(chunks, "id", "text"))


@pytest.fixture(autouse=True)
def mended():
    BROKEN.clear()


@pytest.fixture
def docs(tmp_path):
    table = create(tmp_path / "docs", "id INT, body STRING, lang STRING")
    table.append({"id": [1, 2], "body": ["a bb a", None]})
    table.append({"id": [3], "body": ["ccc dddd"]})
    return table


@pytest.fixture
def chunks(docs, tmp_path, either_size):
    table = chunks_of(docs, tmp_path / "chunks")
    assert (table.schema.names, table.count()) == (["id", "text", "e"], 0)
    night(table)
    return table


def test_editing_one_paragraph_embeds_one_chunk(docs, chunks):
    assert tuples(chunks, "id", "text") == [(1, "a"), (1, "bb"), (1, "a"), (3, "ccc"), (3, "dddd")]
    docs.update({"body": "'a new a'"}, where="id = 1")
    docs.update({"lang": "'en'"})
    docs.delete("id = 3")
    docs.append({"id": [4], "body": ["ee"]})
    assert night(reopen(chunks)) == (["a new a", "ee"], ["ee", "new"])
    assert tuples(chunks, "id", "text", "e") == [
        (1, "a", [1, 1]),
        (1, "a", [1, 1]),
        (1, "new", [3, 1]),
        (4, "ee", [2, 1]),
    ]
    assert docs.checkpoints() == [] and docs.schema.names == ["id", "body", "lang"]
    for table in (docs, chunks):
        assert_sound(table)


def test_a_night_without_changes_reads_no_data_and_commits_nothing(docs, chunks, monkeypatch):
    night(chunks)
    docs.delete("id = 2")
    before = chunks.version
    monkeypatch.setattr(GroupReader, "__init__", None)
    assert (night(chunks), chunks.version) == (([], []), before)


def test_upkeep_of_either_table_costs_no_call(docs, chunks):
    docs.delete("id = 1")
    night(chunks)
    for table in (docs, chunks):
        assert table.maintain().done
        table.expire_snapshots(retain_max=1)
    assert (night(chunks), texts(chunks)) == (([], []), [(3, "ccc"), (3, "dddd")])


def test_rows_that_others_have_changed_in_the_child_are_put_right(docs, chunks):
    right = texts(chunks)
    chunks.delete("text = 'ccc'")
    chunks.append({"id": [9], "text": ["stray"]})
    assert (night(chunks), texts(chunks)) == ((["ccc dddd"], ["ccc"]), right)


@pytest.mark.parametrize("keep", [["id"], []], ids=str)
def test_equal_parents_each_have_their_children(docs, tmp_path, keep):
    chunks = chunks_of(docs, tmp_path / "chunks", keep=keep)
    docs.append({"id": [3, 3], "body": ["ccc dddd", "ccc"]})
    night(chunks)
    assert (chunks.count("text = 'ccc'"), chunks.count("text = 'dddd'")) == (3, 2)
    docs.delete("_ROW_ID = 2")
    assert night(chunks) == ([], [])
    assert (chunks.count("text = 'ccc'"), chunks.count("text = 'dddd'")) == (2, 1)


def test_a_parent_that_fails_or_waits_keeps_its_children_meanwhile(docs, chunks):
    before = texts(chunks)
    docs.update({"body": "body || ' x'"}, where="id != 2")
    BROKEN["x"] = OSError("down")
    with pytest.raises(de.InvalidInput, match="down"):
        night(chunks)
    chunks.drop_checkpoints()
    night(chunks, on_error="keep")
    assert texts(chunks) == before
    assert chunks.backfill_errors("text").to_pydict() == {"_ROW_ID": [0, 2], "message": ["OSError: down"] * 2}
    BROKEN.clear()
    result = chunks.refresh([split, embed], max_calls=1)
    assert (result.calls, result.rows_left, result.rows_inserted, result.rows_deleted) == (1, 2, 1, 0)
    assert night(chunks) == (["ccc dddd x"], ["x", "x"])


def test_a_parent_that_fails_for_good_is_not_tried_again(docs, chunks):
    BROKEN["x"] = de.Permanent("unreadable")
    docs.update({"body": "'x'"}, where="id = 1")
    assert chunks.refresh([split, embed]).rows_failed == 1
    assert (night(chunks), texts(chunks)[:2]) == (([], []), [(1, "a"), (1, "a")])
    assert chunks.definitions()[0].stale_rows == 1
    night(chunks, retry_failed=True, on_error="null")
    assert texts(chunks) == [(3, "ccc"), (3, "dddd")]
    BROKEN.clear()
    assert night(chunks, retry_failed=True) == (["x"], ["x"])


def test_a_new_version_splits_again_and_embeds_only_what_differs(docs, chunks):
    chunks_of(docs, chunks.path, version="2")
    assert night(chunks, where="id = 3") == (["ccc dddd"], [])
    assert chunks.definitions()[0].rows_by_version == {"1": 2, "2": 1}
    assert night(chunks, commit_every=1) == ([None, "a bb a"], [])


def test_two_refreshes_at_once_insert_each_row_once(docs, chunks):
    docs.append({"id": [4], "body": ["ee"]})
    with meanwhile(lambda: reopen(chunks).refresh([split, embed])):
        night(chunks)
    assert chunks.count("id = 4") == 1


def test_a_purge_reaches_children_and_grandchildren_or_names_them(docs, chunks, tmp_path):
    def letters(row):
        return [{"start": row["text"][:6]}]

    docs.append({"id": [4], "body": ["secret-of-4"]})
    grandchild = chunks.define_child(
        tmp_path / "starts",
        letters,
        inputs="text",
        schema="start string",
        options={"file.compression": "none"},
    )
    grandchild.refresh([split, embed, letters])
    chunks.create_tag("held")
    docs.update({"body": "'changed'"}, where="id = 1")
    with pytest.raises(de.PurgeBlocked) as blocked:
        docs.purge("id = 4")
    assert ["refresh()" in each for each in blocked.value.blockers] == [True, False]
    assert all(each.startswith(f"child table {chunks.path}") for each in blocked.value.blockers)
    chunks.delete_tag("held")
    grandchild.refresh([split, embed, letters])
    docs.purge("id = 4")
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and b"secret" in file.read_bytes()]
    assert grandchild.refresh([split, embed, letters]).calls == 0
    shutil.rmtree(chunks.path)
    with pytest.raises(de.PurgeBlocked, match="delete the file"):
        docs.purge("id = 3")
    shutil.rmtree(Path(docs.path, "_spark_de", "children"))
    assert docs.purge().blockers == ()


@dataclasses.dataclass
class Page:
    number: int


def test_a_child_may_have_blobs_vectors_partitions_and_any_kind_of_function(docs, tmp_path):
    async def frames(row):
        for number in range(2):
            yield {"image": b"%d" % number, "e": [number, 0.5], "code": "x"}

    def pages(batch):
        return [[Page(len(image))] for image in batch["image"].to_pylist()]

    schema = "image blob, e vector<float, 2>, code char(2)"
    child = docs.define_child(
        tmp_path / "frames", frames, inputs="id", schema=schema, keep="id", partition_by="id"
    )
    grandchild = child.define_child(
        tmp_path / "pages", pages, inputs="image", schema=Page, keep="image", batch_format="arrow"
    )
    grandchild.refresh([frames, pages], concurrency=2)
    assert tuples(child, where="id = 3") == [(3, b"0", [0, 0.5], "x "), (3, b"1", [1, 0.5], "x ")]
    assert sorted(tuples(grandchild)) == [(b"0", 1)] * 3 + [(b"1", 1)] * 3
    assert grandchild.refresh([frames, pages]).calls == 0


def test_a_dry_run_tells_each_step_of_an_upstream_night_and_changes_nothing(tmp_path):
    source = str(tmp_path / "source")
    write_deltalake(source, pa.table({"id": [1, 2], "body": ["a b", "c d"]}))
    docs = de.Table.adopt(tmp_path / "docs", source, key="id", local=True)
    chunks = chunks_of(docs, tmp_path / "chunks")
    night(chunks)
    chunks.create_index("e", "vector")
    DeltaTable(source).update({"body": "'c e'"}, predicate="id = 2")
    write_deltalake(source, pa.table({"id": [3], "body": ["f g"]}), mode="append")
    DeltaTable(source).optimize.compact()
    before = stored(docs), stored(chunks)

    def steps(**options):
        found = chunks.refresh(sys.modules[__name__], **options).steps
        return [(step.kind, step.rows, step.calls, step.is_estimate) for step in found]

    assert steps(dry_run=True) == [
        ("source", 2, 0, False),
        ("rows", 2, 2, True),
        ("column", 4, 1, True),
        ("index", 4, 0, True),
    ]
    assert (stored(docs), stored(chunks)) == before
    assert steps()[:3] == [("source", 2, 0, False), ("rows", 2, 2, False), ("column", 3, 1, False)]
    assert chunks.refresh_index().files_written == 0


def test_a_pair_of_tables_can_be_copied_together(docs, chunks, tmp_path):
    for name in ("docs", "chunks"):
        shutil.copytree(tmp_path / name, tmp_path / "copy" / name)
    de.Table(tmp_path / "copy" / "docs", local=True).delete("id = 1")
    copy = de.Table(tmp_path / "copy" / "chunks", local=True)
    assert (night(copy), copy.count(), night(chunks), chunks.count()) == (([], []), 2, ([], []), 5)


def test_children_work_in_a_catalog_on_s3(s3):  # noqa: F811
    catalog = de.Catalog(s3.new_location(), storage_options=s3.storage_options)
    docs = catalog.create_table("ml.docs", "id int, body string", local=True)
    docs.append({"id": [1], "body": ["a b"]})
    for place in ("ml.chunks", f"{docs.path}-chunks"):
        assert night(chunks_of(docs, place)) == (["a b"], ["a", "b"])
    docs.purge("id = 1")
    assert catalog.table("ml.chunks", local=True).count() == 0


def test_mistakes_are_named_and_cost_nothing(docs, chunks, tmp_path):
    def other(row):
        return []

    other.__name__ = "split"
    stranger = create(tmp_path / "stranger", "id INT, body STRING")
    docs.append({"id": [4], "body": ["ee"]})
    for call, message in [
        (lambda: docs.define_child(stranger.path, split, **CHUNKS), "is no child"),
        (lambda: stranger.define_child(chunks.path, split, **CHUNKS), "is a child of"),
        (lambda: docs.define_child(tmp_path / "x", split, **CHUNKS | {"schema": "id int"}), "both in `keep`"),
        (lambda: docs.define_child(tmp_path / "x", split, **CHUNKS | {"keep": ["_ROW_ID"]}), "Maintenance"),
        (
            lambda: docs.define_child(chunks.path, other, **CHUNKS | {"version": None}),
            "not the same function",
        ),
        (lambda: chunks.refresh([embed]), r"refresh\(\[split\]\)"),
        (lambda: chunks.refresh([split, embed, texts]), "No function called `texts`"),
        (lambda: chunks.refresh([split, other]), "2 of the functions"),
        (lambda: chunks.refresh([split, embed], where="lang = 'en'"), "every step"),
    ]:
        with pytest.raises(de.InvalidInput, match=message):
            call()
    assert chunks.count() == 5
    shutil.rmtree(docs.path)
    create(docs.path, "id INT, body STRING")
    with pytest.raises(de.NotFound, match="no longer at"):
        night(chunks)


def test_a_table_cannot_call_what_a_module_has_only_imported(docs):
    docs.define_column("n", embed, inputs=["body"], dtype="int", version="1")
    key, text = next(item for item in docs.options.items() if "derived" in item[0])
    docs.set_options({key: text.replace('"embed"', '"write_deltalake"')})
    with pytest.raises(de.InvalidInput, match="stores only the name"):
        docs.refresh(sys.modules[__name__])


PIPELINE = """
def cut(row):
    print("noise")
    if row["body"] is None:
        raise ValueError("empty")
    return [{"text": row["body"]}]
"""


def test_the_commands_report_to_a_scheduler(docs, tmp_path, monkeypatch, capsys):
    def cut(row):
        raise AssertionError

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PYTHONPATH", "")
    Path("nightly_pipeline.py").write_text(PIPELINE)
    child = docs.define_child("child", cut, **CHUNKS)

    def run(*arguments):
        code = main([*arguments, "child", "--json"])
        out = capsys.readouterr().out
        return code, out and json.loads(out)

    refresh = ("refresh", "--functions", "nightly_pipeline")
    code, result = run(*refresh, "--dry-run")
    assert (code, result["steps"][0]["calls"], child.count()) == (0, 3, 0)
    assert run(*refresh) == run("refresh", "--functions", "nothing") == (2, "")
    code, result = run(*refresh, "--on-error", "keep")
    assert (code, result["rows_inserted"], result["rows_failed"]) == (8, 2, 1)
    docs.delete("id < 3")
    assert run(*refresh)[0] == 0
    assert run("maintain", "--dry-run")[1]["done"] == run("maintain")[1]["done"] != []
    assert child.health().advice == ()


def test_a_purge_finds_a_renamed_child_and_names_one_that_was_moved(tmp_path):
    catalog = de.Catalog(tmp_path)
    docs = catalog.create_table("ml.docs", "id int, body string")
    docs.append({"id": [1, 2, 3], "body": ["a", "b", "c"]})
    night(chunks_of(docs, "ml.chunks"))
    catalog.rename_table("ml.chunks", "ml.parts")
    docs.purge("id = 1")
    assert texts(catalog.table("ml.parts")) == [(2, "b"), (3, "c")]
    (tmp_path / "ml.db" / "parts").rename(tmp_path / "ml.db" / "moved")
    with pytest.raises(de.PurgeBlocked, match="no longer there"):
        docs.purge("id = 2")
    night(catalog.table("ml.moved"))
    docs.purge()
    catalog.drop_table("ml.moved")
    assert docs.purge("id = 3").blockers == ()


def test_parents_that_stopped_one_night_do_not_stop_the_next(docs, chunks):
    BROKEN.update(x=de.Permanent("no"), y=de.Permanent("no"))
    docs.append({"id": [7, 8, 9], "body": ["x", "y", "z"]})
    with pytest.raises(de.InvalidInput, match="max_failures"):
        night(chunks, on_error="keep", max_failures=1)
    night(chunks, on_error="keep", max_failures=1)
    assert (texts(chunks)[-1], night(chunks)) == ((9, "z"), ([], []))


def test_a_purge_names_the_child_of_a_deleted_branch(docs, tmp_path):
    docs.create_branch("trial")
    chunks = chunks_of(de.Table(docs.path, branch="trial", local=True), tmp_path / "chunks")
    night(chunks)
    docs.delete_branch("trial")
    with pytest.raises(de.PurgeBlocked, match="was the branch 'trial', which has been deleted"):
        docs.purge("id = 3")
    chunks_of(docs, tmp_path / "chunks")
    assert docs.purge().blockers == ()
    assert texts(chunks) == [(1, "a"), (1, "a"), (1, "bb")]


def test_a_restore_brings_back_the_children_of_parents_that_were_gone_for_a_night(docs, chunks):
    chunks.update({"e": "array(7.0F, 7.0F)"}, where="text = 'bb'")
    before = chunks.version
    rows = docs.to_arrow()
    docs.delete("true")
    night(chunks)
    docs.append(rows)
    chunks.restore(before)
    assert night(chunks)[1] == []
    assert tuples(chunks, "text", "e").count(("bb", [7.0, 7.0])) == 1
