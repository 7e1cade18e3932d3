"""Features of the tables that Java writes: each is read and written here, with Java as the control."""

import datetime as dt
import json
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa
import pytest
from pyspark.sql.types import VariantVal

import spark_de as de
from spark_de.format.data.descriptors import View, encode_view
from spark_de.format.ddl import parse_type
from spark_de.ops.create import alter
from spark_de.table.context import context_of
from tests.support.samples import make, rows
from tests.support.tables import assert_sound, stored


def opened(location):
    return de.Table(location.path, local=True)


def by_java(java, location, columns="*"):
    return rows(java.sql(f"SELECT {columns} FROM {location.name}").sort_by("id"))


@pytest.mark.parametrize(("format", "codec"), [("parquet", "lz4"), ("orc", "zlib"), ("orc", "lzo")])
def test_tables_in_other_codecs_can_be_changed_and_kept(java, location, format, codec):
    java.create(location.name, "id INT, v STRING", options={"file.format": format, "file.compression": codec})
    java.sql(f"INSERT INTO {location.name} VALUES (1, 'a')")
    table = opened(location)
    table.backfill("v", lambda batch: ["b" * 500], inputs=["id"])
    table.compact()
    assert table.expire_snapshots(retain_max=1).snapshots_expired == 2
    assert_sound(table)
    assert by_java(java, location) == [(1, "b" * 500)]


def test_a_vector_format_that_we_lack_blocks_only_its_column(java, location):
    options = {"vector.file.format": "json", "vector-field": "e", "field.e.vector-dim": "2"}
    options["file.compression"] = "none"  # Java's JSON writer has no Zstandard of its own
    java.create(location.name, "id INT, v INT, e ARRAY<FLOAT>", options=options)
    java.sql(f"INSERT INTO {location.name} VALUES (1, 0, array(1, 2))")
    table = opened(location)
    table.append({"id": [2]})
    table.backfill("v", lambda batch: batch["id"], inputs=["id"])
    table.compact()
    table.verify(deep=True)
    assert by_java(java, location) == [(1, 1, [1, 2]), (2, 2, None)]
    for call in (table.to_arrow, lambda: table.append({"id": [3], "e": [[1, 2]]})):
        with pytest.raises(de.Unsupported, match="json"):
            call()


def test_files_go_to_the_external_paths_and_expire_there(java, location, tmp_path):
    options = {
        "data-file.external-paths": f"file://{tmp_path}/one,file://{tmp_path}/two",
        "data-file.external-paths.strategy": "entropy-inject",
        "blob-field": "image",
    }
    java.create(location.name, "id INT, v INT, image BINARY, p STRING", partition_by=["p"], options=options)
    java.sql(f"INSERT INTO {location.name} VALUES (1, 0, X'01', 'a/b')")
    table = opened(location)
    table.append({"id": [2], "image": [b"\2"], "p": ["a/b"]})
    assert table.update({"v": "id * 10"}).files_written == 2
    table.compact()
    table.expire_snapshots(retain_max=1)
    assert not [path for path in stored(table) if "data-" in path]
    assert len(list(tmp_path.rglob("data-*"))) == len(table.files()) == 3
    assert rows(table) == by_java(java, location) == [(1, 10, b"\1", "a/b"), (2, 20, b"\2", "a/b")]


def test_lists_and_maps_of_blobs_go_both_ways(java, location):
    columns = "id INT, shots ARRAY<BINARY>, named MAP<STRING, BINARY>, priced MAP<DECIMAL(20, 1), BINARY>"
    java.create(location.name, columns, options={"blob-field": "shots,named,priced"})
    java.sql(
        f"""INSERT INTO {location.name} VALUES
        (1, array(X'01', NULL, X''), map('é', X'02', '', NULL), map(-12.8, X'03')), (2, array(), NULL, map()),
        (3, NULL, NULL, NULL)"""
    )
    first = (1, [b"\1", None, b""], [("é", b"\2"), ("", None)], [(Decimal("-12.8"), b"\3")])
    table = opened(location)
    assert rows(table) == [first, (2, [], None, []), (3, None, None, None)]
    table.append({"id": [4], "shots": [[None]], "named": [{"k": b"v"}], "priced": [{Decimal("12.8"): b""}]})
    table.update_by_row_id({"_ROW_ID": [1], "shots": [[b"new", b"er"]]})
    table.delete("id = 3")
    table.materialize_deletion_vectors()
    last = (4, [None], [("k", b"v")], [(Decimal("12.8"), b"")])
    assert sorted(rows(table)) == by_java(java, location) == [first, (2, [b"new", b"er"], None, []), last]


def test_blob_views_go_both_ways(java, new_location):
    source = new_location()
    view = new_location()
    make(source.path, "id INT, image BLOB", [(1, b"pixels"), (2, None), (3, b"more")])
    java.create(view.name, "id INT, image BINARY", options={"blob-view-field": "image"})
    java.sql(
        f"INSERT INTO {view.name} SELECT id, sys.blob_view('{source.name}', 'image', _ROW_ID) FROM {source.name}"
    )
    table = opened(view)
    table.append({"id": [4, 5], "image": [encode_view(View(source.name, 1, 2)), None]})
    table.compact()
    table.verify(deep=True)
    assert (
        rows(table)
        == by_java(java, view)
        == [(1, b"pixels"), (2, None), (3, b"more"), (4, b"more"), (5, None)]
    )


def test_shredded_variants_are_put_together(java, location):
    documents = [
        {"n": 1, "s": "x" * 70, "o": {"d": 1.5, "z": [True, None]}, "l": [1, "two", {"k": 3}], "é": None},
        {"n": "not a number", "o": 7, "l": list(range(300)), "b": False},
        {},
        [1],
        None,
    ]
    inner = {"type": "ROW", "fields": [{"id": 0, "name": "d", "type": "DECIMAL(4, 1)"}]}
    members = {
        "n": "BIGINT",
        "s": "STRING",
        "b": "BOOLEAN",
        "o": inner,
        "l": {"type": "ARRAY", "element": "INT"},
    }
    fields = [{"id": at + 1, "name": name, "type": of} for at, (name, of) in enumerate(members.items())]
    shredding = {"type": "ROW", "fields": [{"id": 9, "name": "v", "type": {"type": "ROW", "fields": fields}}]}
    java.create(
        location.name, "id INT, v VARIANT", options={"variant.shreddingSchema": json.dumps(shredding)}
    )
    texts = pa.table({"id": range(6), "text": [*map(json.dumps, documents), None]})
    java.sql(f"INSERT INTO {location.name} SELECT id, parse_json(text) FROM texts", texts=texts)
    (file,) = location.path.rglob("data-*.parquet")
    assert b"typed_value" in file.read_bytes()
    table = opened(location)
    *values, missing = table.to_arrow()["v"].to_pylist()
    assert [VariantVal(**value).toPython() for value in values] == documents
    assert missing is None
    table.update({"id": "id"})
    table.compact()
    read = by_java(java, location, "id, to_json(v), try_variant_get(v, '$.o.z[0]', 'boolean')")
    assert [json.loads(text) for _, text, _ in read[:5]] == documents
    assert read[0][2] is True


def test_defaults_are_filled_alike(java, new_location):
    columns = """id INT, n BIGINT DEFAULT 12, s STRING DEFAULT 'none', d DATE DEFAULT '2026-01-31',
        x DECIMAL(4, 1) DEFAULT -1.5, a ARRAY<INT> DEFAULT ARRAY(1, 2)"""
    filled = (12, "none", dt.date(2026, 1, 31), Decimal("-1.5"), [1, 2])
    ours = new_location()
    theirs = new_location()
    make(ours.path, columns.replace("'2026", "DATE '2026").replace("12", "12L"))
    java.create(theirs.name, columns)
    assert context_of(opened(ours)).state().schema.fields == context_of(opened(theirs)).state().schema.fields
    java.sql(f"INSERT INTO {ours.name} (id) VALUES (1)")
    opened(ours).append({"id": [2]})
    java.sql(f"UPDATE {ours.name} SET n = NULL WHERE id = 1")
    opened(ours).update({"n": "NULL"}, where="id = 2")
    assert rows(opened(ours)) == [(1, None, *filled[1:]), (2, None, *filled[1:])]


MOMENTS = [dt.datetime(1969, 12, 31, 23, 59, 58, 987650), dt.datetime(2026, 1, 2)]
#: Old values, and the types that they are read as.
CASTS = {
    "int": ([-300, 0], "string; varchar(2); tinyint; boolean; float; decimal(5, 1); timestamp_ntz"),
    "bigint": ([2**40 + 5, -1], "int; double"),
    "double": ([-1e20, float("nan")], "string; bigint; int; smallint; float"),
    "float": ([0.1, -2.55], "string; decimal(12, 10); int"),
    "decimal(12, 2)": ([Decimal("-4294967297.95"), Decimal("0.05")], "string; int; double; decimal(12, 1)"),
    "boolean": ([True, False], "string; int; decimal(2, 1)"),
    "string": (["-12.75", "+3"], "int; double; decimal(3, 1); char(4); binary"),
    "varchar(9)": (["YES", "0"], "boolean"),
    "varchar(30)": (["2026-1-2 03:04:05.678", "20000"], "date; timestamp_ntz; timestamp_ntz(0)"),
    "varchar(31)": (["2026-01-02 03:04:05", "1999-12-31"], "timestamp"),
    "binary": ([b"abc", b""], "string"),
    "date": ([dt.date(1969, 12, 31), dt.date(2026, 1, 2)], "string; timestamp_ntz; timestamp"),
    "timestamp_ntz": (
        MOMENTS,
        "string; date; bigint; timestamp; timestamp_ntz(4); timestamp_ntz(1); time(3)",
    ),
    "timestamp": (MOMENTS, "string; date; timestamp_ntz"),
    "time(3)": ([dt.time(1, 2, 3, 40000), dt.time(0)], "string; timestamp_ntz"),
    "array<int>": ([[1, None], []], "string; array<string>"),
    "map<string, double>": ([{"a": 1.0, "b": None}, {}], "string"),
    "struct<x: int, y: array<string>>": ([{"x": 1, "y": ["a"]}, {"x": None, "y": None}], "string"),
}


def test_changed_types_are_read_as_java_casts_them(java, location, monkeypatch):
    monkeypatch.setattr("spark_de.expr.local_time_zone", lambda: "UTC")  # that of the peer
    cases = [(old, new, values) for old, (values, news) in CASTS.items() for new in news.split("; ")]
    table = make(location.path, ", ".join(f"c{at} {old}" for at, (old, _, _) in enumerate(cases)))
    table.append({f"c{at}": [*values, None] for at, (_, _, values) in enumerate(cases)})

    def retyped(state):
        pairs = zip(state.schema.fields, cases, strict=True)
        return replace(
            state.schema, fields=tuple(replace(f, type=parse_type(new)) for f, (_, new, _) in pairs)
        )

    alter(context_of(table).log, retyped)
    theirs = java.sql(f"SELECT * FROM {location.name}")
    ours = table.to_arrow()
    names = [f"{old} to {new}" for old, new, _ in cases]
    own = ours.cast(theirs.schema).rename_columns(names).to_pydict()
    other = theirs.rename_columns(names).to_pydict()
    assert {name: repr(own[name]) for name in names} == {name: repr(other[name]) for name in names}
    assert ours["c0"].to_pylist() == ["-300", "0", None]
    assert table.count("c2 = -44") == table.count("c1 = '-3'") == 1  # outside the files' statistics


def test_history_counts_javas_commits_and_names_its_writer(java, location):
    table = make(location.path, "id INT, v INT", [(1, 0)])
    java.sql(f"INSERT INTO {location.name} VALUES (2, 0), (3, 0)")
    java.sql(f"UPDATE {location.name} SET v = 1")
    java.sql(f"DELETE FROM {location.name} WHERE id = 2")
    history = table.history()
    assert history["live_rows"].to_pylist() == [2, 3, 3, 1]
    assert history["writer"][0] == table.system_table("snapshots")["commit_user"][-1]
    assert [each == "spark-de" for each in history["engine"].to_pylist()] == [False, False, False, True]
