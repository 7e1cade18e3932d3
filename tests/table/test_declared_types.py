"""Column defaults, and BLOBs and vectors declared in Paimon's ways."""

import json
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

import spark_de as de
from spark_de.table.context import context_of
from tests.support.samples import make, rows


def stored_fields(table):
    return {field.name: field for field in context_of(table).state().schema.fields}


@pytest.mark.parametrize(
    ("declared", "text", "value"),
    [
        ("int default -12", "-12", -12),
        ("bigint default 7L", "7", 7),
        ("int default '3'", "3", 3),
        ("decimal(5, 2) default 1.5", "1.5", Decimal("1.50")),
        ("boolean default TRUE", "true", True),
        ('string default "it\'s, >> 1" comment "c"', r"'it\'s, >> 1'", "it's, >> 1"),
        ("char(3) default 'a'", "'a'", "a  "),
        ("binary default x'cafe'", "X'CAFE'", b"\xca\xfe"),
        ("date default DATE '2026-01-31'", "'2026-01-31'", date(2026, 1, 31)),
        (
            "timestamp_ntz default '2026-01-31 08:30:00'",
            "'2026-01-31 08:30:00'",
            datetime(2026, 1, 31, 8, 30),
        ),
        ("array<int> default array(1, NULL)", "ARRAY(1, null)", [1, None]),
        ("map<string, array<int>> default map('k', array())", "MAP('k', ARRAY())", [("k", [])]),
        ("struct<x: int, y: string> default struct(4, 'a')", "STRUCT(4, 'a')", {"x": 4, "y": "a"}),
        ("int default null", None, None),
    ],
)
def test_a_default_fills_an_absent_column_and_never_a_null(path, declared, text, value):
    table = make(path, f"id int, v {declared}")
    assert stored_fields(table)["v"].default_value == text
    table.append({"id": [1]})
    table.append({"id": [2], "v": [None]})
    table.merge({"id": [3]}, "id").when_not_matched_insert({"id": "s.id"}).execute()
    assert rows(table) == [(1, value), (2, None), (3, value)]


def test_a_default_is_for_new_rows_only(path):
    table = make(path, "id int, v int", [(1, None), (2, 5)])
    table.alter_column("v", default="9")
    table.append({"id": [3], "v": [0]})
    table.append({"id": [4]})
    table.overwrite(table.to_arrow())
    table.update({"v": "null"}, where="id = 2")
    table.compact()
    table.alter_column("v", default="NULL")
    table.append({"id": [5]})
    assert rows(table) == [(1, None), (2, None), (3, 0), (4, 9), (5, None)]


def test_a_default_picks_the_partition_and_serves_a_not_null_column(path):
    table = make(path, "id int, n int default 1 not null, p string default 'x'", partition_by="p")
    table.overwrite({"id": [1]})
    table.append({"id": [2, 3], "p": [None, "y"]})
    assert rows(table, where="p = 'x'") == [(1, 1, "x")]
    with pytest.raises(de.InvalidInput, match="NOT NULL"):
        table.append({"id": [3], "n": [None]})


@pytest.mark.parametrize(
    "declared",
    [
        "int default 'many'",
        "tinyint default 300",
        "int default 1 + 1",
        "timestamp default current_timestamp()",
        "timestamp default '2026-01-31 08:30:00+01:00'",
        "varchar(2) default 'abc'",
        "blob default x'00'",
        "array<string> default array('a,b')",
        "struct<x: int, y: int> default struct(1)",
        "map<int, int> default map(null, 1)",
    ],
)
def test_a_default_that_java_could_not_write_with_is_refused(path, declared):
    with pytest.raises(de.InvalidInput, match="`v`.*cannot have the default"):
        make(path, f"id int, v {declared}")


def test_another_engines_default_blocks_only_the_rows_that_need_it(path):
    make(path, "bare string, now string")
    file = Path(path, "schema/schema-0")
    schema = json.loads(file.read_text())
    schema["fields"][0]["defaultValue"] = "two words"
    schema["fields"][1]["defaultValue"] = "current_date()"
    file.write_text(json.dumps(schema))
    table = de.Table(path, local=True)
    table.append({"now": ["given"]})
    assert rows(table) == [("two words", "given")]
    with pytest.raises(de.Unsupported, match="current_date"):
        table.append({"bare": ["x"]})


def test_comments_and_options_declare_blobs_and_vectors(path):
    columns = """id int, page binary comment '__BLOB_FIELD; a page', link binary comment '__BLOB_DESCRIPTOR_FIELD',
        shots array<binary>, e array<float> comment '__VECTOR_FIELD;3; meaning', f array<int>"""
    table = make(path, columns, options={"blob-field": "SHOTS", "vector-field": "f", "field.f.vector-dim": 2})
    table.add_column("seen", "binary", comment="__BLOB_VIEW_FIELD")
    table.add_column("clips", "map<string, binary>", comment="__BLOB_FIELD")
    table.rename_column("f", "g")
    assert [(str(f.type), f.description) for f in stored_fields(table).values()][1:] == [
        ("BLOB", "a page"),
        ("BLOB", None),
        ("ARRAY<BLOB>", None),
        ("VECTOR<FLOAT, 3>", "meaning"),
        ("VECTOR<INT, 2>", None),
        ("BLOB", None),
        ("MAP<STRING NOT NULL, BLOB>", None),
    ]
    assert {key: value for key, value in table.options.items() if "field" in key} == {
        "blob-field": "shots,page,clips",
        "blob-descriptor-field": "link",
        "blob-view-field": "seen",
        "vector-field": "g,e",
        "field.g.vector-dim": "2",
    }


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ("v string comment '__BLOB_FIELD'", {}, "takes only a BINARY"),
        ("v binary comment '__BLOB_FIELDS'", {}, "none of"),
        ("v array<binary>", {"blob-view-field": "v"}, "takes only a BINARY column"),
        ("v array<float> comment '__VECTOR_FIELD'", {}, "dimension"),
        ("v array<float>", {"vector-field": "v"}, "field.v.vector-dim"),
        ("v array<string> comment '__VECTOR_FIELD;2'", {}, "Only an array of"),
        ("v struct<b: blob>", {}, "only as a column"),
        ("v map<double, blob>", {}, "DOUBLE keys"),
    ],
)
def test_a_declaration_that_cannot_hold_is_refused(path, column, options, message):
    with pytest.raises(de.InvalidInput, match=message):
        make(path, f"id int, {column}", options=options)


def test_vectors_alone_go_into_ordinary_files(path):
    with pytest.warns(UserWarning, match="left unset"):
        table = make(path, "e vector<float, 2>", options={"vector.file.format": "parquet"})
    table.append({"e": [[1, 2]]})
    assert table.to_arrow()["e"].type == pa.list_(pa.float32(), 2)
