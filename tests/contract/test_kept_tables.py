"""Tables stored by earlier releases keep opening. The archives in `tables` are never rewritten."""

import zipfile
from pathlib import Path

import spark_de as de
from tests.support.samples import rows

COLUMNS = ["_ROW_ID", "id", "p", "words", "s", "image", "e", "length"]


def test_a_table_of_release_0_1_opens_whole_and_takes_writes(tmp_path):
    """It has partitions, a rename, deletes, member, BLOB and vector updates, sidecars, a tag, a branch,
    an idempotency key, a declared column and a B-tree."""
    zipfile.ZipFile(Path(__file__).with_name("tables") / "0.1.zip").extractall(tmp_path)
    table = de.Table(tmp_path, local=True)
    assert rows(table, COLUMNS) == [
        (0, 1, "a/b", "one", {"a": 7, "b": "x"}, b"first", [9, 9], 3),
        (2, 3, None, "three!", None, b"new", [3, 3], 5),
    ]
    table.verify(deep=True)
    assert table.count(version="loaded") == de.Table(tmp_path, branch="side", local=True).count() == 3
    assert table.append({"id": [1]}, idempotency_key="load") == de.WriteResult(snapshot_id=1)
    assert table.explain(where="id = 3").indexes
    assert table.stale_columns()["length"].rows == 1
    assert table.refresh_columns().rows_updated == 1
    table.compact()
    assert rows(table, ["length"], where="id = 3") == [(6,)]
