import datetime as dt
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spark_de as de
from tests.support.samples import digests, make, rows, written


def test_columns_match_by_name_and_missing_ones_are_null(path):
    table = make(path, "id long, name string, score double")
    table.append(pd.DataFrame({"SCORE": [1], "id": [7.0]}))
    table.append(pa.table({"id": [8]}).to_reader())
    assert rows(table) == [(7, None, 1.0), (8, None, None)]
    assert table.append(table.schema.empty_table()) == de.WriteResult(snapshot_id=2)


def test_files_roll_by_rows_and_by_size(path):
    by_rows = make(path, "id long", options={"target-file-row-num": 400})
    by_rows.append({"id": range(1000)})
    assert rows(by_rows.files().select(["first_row_id", "record_count"])) == [
        (0, 400),
        (400, 400),
        (800, 200),
    ]
    by_size = make(path + "2", "id long", options={"target-file-size": "64 kb"})
    by_size.append({"id": [pow(n, 5, 2**61 - 1) for n in range(100_000)]})
    sizes = by_size.files()["file_size_in_bytes"].to_pylist()
    assert len(sizes) > 4
    assert all(2**16 <= size < 2**17 for size in sizes[:-1])


def test_an_update_adds_one_aligned_file_and_leaves_the_old_bytes(path):
    table = make(path, "id int, a int, b string", [(1, 10, "x"), (2, 20, "y")], [(3, 30, "z")])
    before = digests(path)
    result = table.update({"a": "a + id"}, where="id = 2")
    (new,) = digests(path).keys() - before.keys()
    assert before.items() < digests(path).items()
    assert pq.read_table(new).to_pydict() == {"a": [10, 22]}
    assert pq.read_metadata(new).row_group(0).column(0).compression == "ZSTD"
    assert result == de.WriteResult(
        snapshot_id=3, rows_updated=1, files_written=1, bytes_written=new.stat().st_size
    )
    assert table.update({"a": 0}, where="id = 9") == de.WriteResult(snapshot_id=3)


def test_a_written_null_hides_the_older_value(path):
    table = make(path, "id int, v int", [(1, 1), (2, 2)])
    table.update({"v": None}, where="id = 1")
    table.update_by_row_id({"_ROW_ID": [1], "id": [None]})
    assert rows(table) == [(1, None), (None, 2)]


def test_only_the_named_rows_change_across_batches(path):
    table = make(path, "id long, v long", options={"parquet.block.size": 16_000})
    table.append({"id": range(10_000), "v": [0] * 10_000})
    table.update({"v": 1}, where="id = 7500")
    table.delete("id = 8200")
    assert rows(table.to_batches(batch_size=1000).read_all()) == [
        (n, n == 7500) for n in range(10_000) if n != 8200
    ]


@pytest.mark.parametrize("wide", [False, True])
def test_hidden_rows_keep_their_slots_and_reach_no_expression(path, wide):
    table = make(path, "id int", [(n,) for n in range(1, 7)], options={"deletion-vectors.bitmap64": wide})
    table.delete("id IN (1, 2)")
    assert table.delete("10 div (id - 1) = 2 AND id > 4 AND id < 6").rows_deleted == 1
    table.backfill("w", lambda batch: batch["id"].to_numpy() * 10, inputs=["id"], dtype="int", batch_size=2)
    assert rows(table) == [(3, 30), (4, 40), (6, 60)]
    table.update({"w": "60 div (id - 2)"})
    assert rows(table, ["_ROW_ID", "w"]) == [(2, 60), (3, 30), (5, 15)]


def test_delete_compares_two_columns(path):
    table = make(path, "a string, b string", [("x", "x"), ("y", "z")])
    table.delete("a != b")
    assert rows(table) == [("x", "x")]


def test_deleting_whole_partitions_writes_and_reads_no_data(path):
    options = {"deletion-vectors.enabled": False}
    table = make(path, "id int, p int", [(1, 1), (2, 2), (3, None)], partition_by=["p"], options=options)
    Path(table.files()["file_path"][0].as_py()).unlink()
    assert table.delete("p + 1 = 2") == de.WriteResult(snapshot_id=2, rows_deleted=1)
    assert table.delete("p = 9") == de.WriteResult(snapshot_id=2)
    assert rows(table) == [(2, 2), (3, None)]
    with pytest.raises(de.InvalidInput, match="deletion-vectors.enabled"):
        table.delete("id = 2")


def test_an_update_by_row_id_from_an_old_read_does_not_lose_a_newer_value(path):
    table = make(path, "id int, v int", [(1, 5), (2, 6)])
    table.update({"v": 100}, where="id = 1")
    with pytest.raises(de.CommitConflict, match="Snapshot 2 changed `v`"):
        table.update_by_row_id({"_ROW_ID": [0, 1], "v": [10, 12]}, read_version=1)
    table.add_column("w", "int")
    table.update_by_row_id({"_ROW_ID": [1, 0], "w": [12, 10]}, read_version=1)
    assert rows(table) == [(1, 100, 10), (2, 6, 12)]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int", 2**31),
        ("int", 1.5),
        ("long", float("nan")),
        ("int", Decimal("1.5")),
        ("int", "1"),
        ("double", 2**53 + 1),
        ("float", 1e300),
        ("decimal(5, 2)", 1.005),
        ("decimal(5, 2)", Decimal("1.005")),
        ("decimal(5, 2)", 1000),
        ("boolean", 1),
        ("varchar(2)", "abc"),
        ("date", dt.datetime(2026, 1, 1, 12)),
        ("timestamp_ntz(0)", dt.datetime(2026, 1, 1, microsecond=1000)),
        ("array<tinyint>", [1, 300]),
        ("vector<float, 2>", [1.0]),
        ("vector<float, 2>", [1.0, None]),
        ("struct<a: int>", {"b": 1}),
        ("struct<a: int not null, b: int>", {"b": 1}),
        ("int not null", None),
    ],
)
def test_a_lossy_value_is_refused_and_leaves_nothing(path, dtype, value):
    table = make(path, f"v {dtype}")
    with pytest.raises(de.InvalidInput, match="`v"):
        table.append(pa.table({"v": [value]}))
    assert (table.version, digests(path)) == (0, {})


@pytest.mark.parametrize(
    ("dtype", "value", "stored"),
    [
        ("tinyint", 7.0, 7),
        ("float", 0.1, 0.10000000149011612),
        ("double", Decimal("0.1"), 0.1),
        ("decimal(5, 2)", 0.1, Decimal("0.10")),
        ("decimal(5, 2)", 3, Decimal("3.00")),
        ("string", 1.0, "1.0"),
        ("char(3)", "a", "a  "),
        ("varchar(2)", "ab  ", "ab"),
        ("timestamp_ntz", dt.date(2026, 1, 2), dt.datetime(2026, 1, 2)),
        ("struct<a: long, b: string>", {"A": 1}, {"a": 1, "b": None}),
    ],
)
def test_a_value_that_fits_is_converted(path, dtype, value, stored):
    table = make(path, f"v {dtype}")
    table.append(pa.table({"v": [value]}))
    assert rows(table) == [(stored,)]


def test_bad_statements_commit_nothing(path):
    table = make(path, "id int, score int, p int", [(1, 1, 1)], partition_by=["p"])
    for write, message in (
        (lambda: table.update({"p": 2}), "partition column"),
        (lambda: table.update({"scroe": 2}), "Did you mean `score`"),
        (lambda: table.update({"_ROW_ID": 2}), "system column"),
        (lambda: table.update({"score": 2}, where=" "), "empty"),
        (lambda: table.update({}), "dict"),
        (lambda: table.delete(""), "empty"),
        (lambda: table.update_by_row_id({"_ROW_ID": [0, 0], "id": [1, 2]}), "_ROW_ID = 0"),
        (lambda: table.update_by_row_id({"id": [1]}), "needs one `_ROW_ID`"),
        (lambda: table.append({"id": [1], "scores": [1]}), "Did you mean `score`"),
        (lambda: table.append([1]), "Cannot write a list"),
    ):
        with pytest.raises(de.InvalidInput, match=message):
            write()
    assert table.version == 1


@pytest.mark.parametrize("nested", [False, True])
def test_assigning_a_member_writes_it_alone_only_with_the_option(path, nested):
    schema, options = (
        "id int, s struct<a: int, b: struct<c: int, d: int>>",
        {"data-evolution.nested-field.enabled": nested},
    )
    table = make(path, schema, [(1, {"a": 1, "b": {"c": 2, "d": 3}}), (2, None), (3, None)], options=options)
    table.update({"s.b.c": "id * 10"}, where="id < 3")
    table.update({"s.a": "s.b.d"}, where="id = 1")
    assert rows(table, ["s"]) == [
        ({"a": 3, "b": {"c": 10, "d": 3}},),
        ({"a": None, "b": {"c": 20, "d": None}},),
        (None,),
    ]
    assert written(table, 2) + written(table, 3) == ([["s.b"], ["s.a"]] if nested else [["s"], ["s"]])


def edit_json(file, **changes):
    file = Path(file)
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_metadata_we_do_not_use_survives_our_commits(path):
    table = make(path, "id int", [(1,)])
    edit_json(f"{path}/snapshot/snapshot-1", watermark=5, future={"a": 1})
    edit_json(f"{path}/schema/schema-0", future="kept")
    table.add_column("v", "int")
    table.update({"v": 1})
    snapshot = json.loads(Path(f"{path}/snapshot/snapshot-2").read_text())
    assert (snapshot["watermark"], snapshot["future"]) == (5, {"a": 1})
    assert json.loads(Path(f"{path}/schema/schema-1").read_text())["future"] == "kept"


def test_features_we_lack_are_refused_by_name(path):
    for options, message in (
        ({"primary-key": "id"}, "primary key"),
        ({"bucket": 4}, "bucketed"),
        ({"row-tracking.enabled": False}, "row-tracking.enabled"),
        ({"clustering.incremental": True}, "clustering.incremental"),
        ({"vector.file.format": "json"}, "'json'"),
        ({"metastore.partitioned-table": True}, "metastore"),
        ({"target-file-size": "big"}, "a size such as"),
    ):
        with pytest.raises(de.Error, match=message):
            make(path, "id int", options=options)
    table = make(path, "id int", [(1,)])
    edit_json(f"{path}/schema/schema-0", primaryKeys=["id"])
    with pytest.raises(de.Unsupported, match="primary key"):
        table.to_arrow()


def test_a_plain_append_table_takes_rows_but_no_updates(path):
    options = {"row-tracking.enabled": False, "data-evolution.enabled": False}
    table = make(path, "id int", [(1,)], [(2,)], options=options)
    assert rows(table, where="id > 0") == [(1,), (2,)]
    with pytest.raises(de.Unsupported, match="plain append table"):
        table.update({"id": 0})


def test_python_maps_and_matrices_are_stored_and_survive_pandas(path):
    table = make(path, "m map<string, int>, e vector<float, 2>")
    table.append({"m": [{"a": 1}, None, [("b", None)], {}], "e": np.arange(8).reshape(2, 4).T})
    table.append(table.to_pandas())
    assert rows(table) == [([("a", 1)], [0, 4]), (None, [1, 5]), ([("b", None)], [2, 6]), ([], [3, 7])] * 2
    for bad, message in (({"a": 1.5}, "cannot hold '1.5'"), ({None: 1}, "no key is NULL"), (["ab"], "pairs")):
        with pytest.raises(de.InvalidInput, match=message):
            table.append({"m": [bad]})


def test_pandas_indexes_and_columns_without_values_are_understood(path):
    table = make(path, "id int, at timestamp, ok boolean")
    frame = pd.DataFrame({"id": [1], "at": [np.nan], "ok": [np.nan]})
    table.append(frame.set_index("id", drop=False))
    table.append(frame.set_index("id", append=True))
    assert rows(table) == [(1, None, None)] * 2


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"name": "abc"}, "`name` is a single str"),
        ({"name": 1}, "`name` is a single int"),
        ({"at": pa.array([2**62], pa.timestamp("s"))}, "cannot hold '4611686018427387904"),
    ],
)
def test_what_is_no_column_of_values_is_refused(path, data, message):
    with pytest.raises(de.InvalidInput, match=message):
        make(path, "name string, at timestamp").append(data)


def test_members_called_col1_and_col2_match_by_name(path):
    table = make(path, "s struct<col2: int, col1: int>")
    table.append({"s": [{"col1": 1, "col2": 2}]})
    assert rows(table) == [({"col1": 1, "col2": 2},)]


def test_years_that_python_lacks_are_listed_and_name_a_partition(path):
    days = [-800_000, -719_528, 2_932_897]
    table = make(path, "id int, day date, at timestamp_ntz", partition_by="at")
    at = pa.array([day * 86_400_000 + 3_723_004 for day in days], pa.timestamp("ms"))
    table.append({"id": [0, 1, 2], "day": pa.array(days, pa.date32()), "at": at})
    texts = ["-0221-09-04", "0000-01-01", "+10000-01-01"]
    assert {each.name for each in Path(path).glob("at=*")} == {f"at={t}T01%3A02%3A03.004" for t in texts}
    assert table.files()["min_value_stats"].to_pylist() == [
        f"{{at={text} 01:02:03.004000, day={text}, id={n}}}" for n, text in enumerate(texts)
    ]
    assert table.to_arrow()["day"].cast(pa.int32()).to_pylist() == days


@pytest.mark.parametrize("day", [-719_529, 2_932_897])
@pytest.mark.parametrize("kind", ["date", "timestamp_ntz"])
def test_a_partition_that_paimon_cannot_name_is_refused(path, kind, day):
    table = make(path, f"id int, p {kind}", partition_by="p", options={"partition.legacy-name": False})
    values = pa.array([0, day], pa.date32()).cast(table.schema.field("p").type)
    with pytest.raises(de.Unsupported, match="`p` is .* outside 0 to 9999"):
        table.append({"id": [1, 2], "p": values})
    assert (table.count(), digests(path)) == (0, {})


def test_a_table_in_many_chunks_makes_one_file_for_each_partition(path, monkeypatch):
    monkeypatch.setattr("spark_de.write.rolling._MOST_OPEN", 4)
    table = make(path, "id long, p long", partition_by=["p"])
    data = pa.table({"id": np.arange(30), "p": np.arange(30) % 10})
    assert table.append(pa.Table.from_batches(data.to_batches(10))).files_written == 10
    assert sorted(rows(table)) == rows(data)


@pytest.mark.parametrize("by_numpy", [True, False])
@pytest.mark.parametrize(
    ("of", "old", "new"),
    [
        ("tinyint", [1, -128, 3, 4], [127, -1]),
        ("bigint", [1, 2**63 - 1, 3, 4], [-(2**63), 2**53 + 1]),
        ("float", [1.5, float("nan"), 3.0, -0.0], [float("inf"), -0.0]),
        ("double", [0.1, -0.0, 3.0, 4.0], [float("nan"), 5e-324]),
        ("bigint", [1, None, 3, 4], [5, None]),
    ],
)
def test_scattered_numbers_are_set_alike_by_numpy_and_by_arrow(path, monkeypatch, of, old, new, by_numpy):
    if not by_numpy:
        monkeypatch.setattr("spark_de.write.patch._are_plain_numbers", lambda values: False)
    table = de.Table.create(path, f"v {of}", local=True)
    table.append({"v": old})
    table.update_by_row_id({"_ROW_ID": [0, 2], "v": new})
    assert repr(table.to_arrow()["v"].to_pylist()) == repr([new[0], old[1], new[1], old[3]])
