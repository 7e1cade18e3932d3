"""Values survive an export to CSV or JSON, and the import of that file."""

import json
from datetime import date, datetime, time, timezone
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spark_de as de
from spark_de.cli.main import main
from tests.support.samples import make, rows

TEXTS = [
    "1.10",
    "12E3",
    "FALSE",
    "  a ",
    "",
    None,
    "NA",
    "007",
    'say "hi", twice',
    "two\r\nlines",
    '"',
    "Zoë 😀",
]
FLAT = {
    "bigint": [2**63 - 1, -(2**63)],
    "decimal(38, 18)": [Decimal("12345678901234567890.123456789012345678"), Decimal("-1E-18")],
    "double": [float("nan"), -0.0, float("-inf"), 0.1 + 0.2, 5e-324, 2.0**70],
    "float": [0.1, 3e38],
    "boolean": [True, False],
    "date": [date(1, 1, 1), date(9999, 12, 31)],
    "time": [time(23, 59, 59)],
    "timestamp": [datetime(1969, 12, 31, 23, 59, 59, 999999, timezone.utc)],
    "timestamp_ntz": [datetime(2026, 3, 29, 2, 30)],
    "int": [None],
    "string": TEXTS,
}
NESTED = {
    "blob": [b"", b"\0\xff"],
    "map<int, decimal(3, 1)>": [[(1, Decimal("0.5")), (2, None)], []],
    "array<struct<s: string, d: date, b: binary>>": [[{"s": "1.0", "d": date(2026, 1, 2), "b": b"x"}, None]],
    "vector<float, 2>": [[0.1, 2.0]],
}


def exported(table, file):
    assert main(["export", table.path, str(file), *["--keep-formulas"] * (file.suffix == ".csv")]) == 0
    return file


def written(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    return tmp_path / name


@pytest.mark.parametrize(("name", "columns"), [("rows.csv", FLAT), ("rows.jsonl", FLAT | NESTED)])
def test_every_value_comes_back_into_a_table_of_the_same_types(path, tmp_path, name, columns):
    schema = ", ".join(f"c{number} {of}" for number, of in enumerate(columns))
    padded = [values + [None] * (len(TEXTS) - len(values)) for values in columns.values()]
    table = make(path, schema, list(zip(*padded, strict=True)))
    back = make(tmp_path / "back", schema)
    de.import_files(exported(table, tmp_path / name), back.path, append=True)
    assert repr(rows(back)) == repr(rows(table))


@pytest.mark.parametrize("texts", [TEXTS, ["1.10", "1.20", ""], ["true", "FALSE"], ["1", "2", "x"]])
def test_exported_text_stays_text_in_a_new_table(path, tmp_path, texts):
    table = make(path, "id long, s string", list(enumerate(texts)))
    de.import_files(exported(table, tmp_path / "rows.csv"), tmp_path / "back")
    assert rows(de.Table(tmp_path / "back")) == rows(table)


@pytest.mark.parametrize("schema", ["a long", "a long, b long"])
@pytest.mark.parametrize("values", [[1, None, 2], [1, None]])
def test_a_row_of_nulls_is_never_dropped_unasked(path, tmp_path, schema, values):
    table = make(path, schema)
    table.append({"a": values})
    file = exported(table, tmp_path / "rows.csv")
    back = make(tmp_path / "back", schema)
    with pytest.raises(de.InvalidInput, match="line 3: .*--empty-rows"):
        de.import_files(file, back.path, append=True)
    de.import_files(file, back.path, append=True, empty_rows="keep")
    assert rows(back) == rows(table)
    assert de.import_files(file, tmp_path / "new", empty_rows="skip").rows_inserted == len(values) - 1


@pytest.mark.parametrize(
    ("of", "value"),
    [
        ("decimal(5, 2)", "1.005"),
        ("decimal(5, 2)", "1000"),
        ("decimal(38, 10)", "1" * 30),
        ("int", "1.5"),
        ("tinyint", "300"),
        ("int", '"many"'),
        ("double", "9007199254740993"),
        ("double", "1e999"),
        (None, "0.12345678901234567890123"),
        (None, "1e-999"),
    ],
)
def test_a_number_is_refused_rather_than_rounded(path, tmp_path, of, value):
    if of:
        make(path, f"v {of}")
    for name, text in {"in.csv": f"v\n{value}\n", "in.jsonl": f'{{"v": 1}}\n{{"v": {value}}}'}.items():
        with pytest.raises(de.InvalidInput, match="line 2"):
            de.import_files(written(tmp_path, name, text), path, append=True)


def test_a_json_number_keeps_its_digits_and_only_an_absent_key_gets_the_default(path, tmp_path):
    table = make(path, "s string, x decimal(30, 10), n int default 7")
    text = '[\n {"S": 1.10,\n  "x": 12345678901234567890.0123456789},\n {"n": null}, {"n": 2.0}\n]'
    de.import_files(written(tmp_path, "in.json", text), path, append=True)
    assert rows(table) == [
        ("1.10", Decimal("12345678901234567890.0123456789"), 7),
        (None, None, None),
        (None, None, 2),
    ]
    with pytest.raises(de.InvalidInput, match="no records"):
        de.import_files(written(tmp_path, "in.json", "[]"), path, overwrite=True)


def test_an_imported_row_that_looks_like_a_descriptor_opens_no_file(path, tmp_path):
    descriptor = {"uri": str(written(tmp_path, "private", "private")), "offset": 0, "length": -1}
    table = make(path, "id int, one blob, many array<blob>")
    for row in ({"one": descriptor}, {"many": [descriptor]}):
        pq.write_table(pa.Table.from_pylist([row]), tmp_path / "in.parquet")
        for file in (tmp_path / "in.parquet", written(tmp_path, "in.jsonl", json.dumps(row))):
            with pytest.raises(de.InvalidInput, match="takes bytes|cannot take"):
                de.import_files(file, path, append=True)
    assert rows(table) == []


@pytest.mark.parametrize(
    ("text", "expected"), [("n,s\n1, a \n", " a "), ("n, s\n1, a \n", "a"), ("s,n\na , 1\n", "a")]
)
def test_text_keeps_its_spaces_unless_the_file_is_padded(path, tmp_path, text, expected):
    table = make(path, "n int, s string")
    de.import_files(written(tmp_path, "in.csv", text), path, append=True)
    assert rows(table) == [(1, expected)]


def test_a_spreadsheets_empty_rows_are_left_out_with_a_note(path, tmp_path):
    result = de.import_files(written(tmp_path, "in.csv", "a,b\n1,2\n,\n3,4\n"), path)
    assert result.rows_inserted == 2 and "line 3" in result.notes[0]


def test_a_json_date_may_have_any_spelling_that_is_not_ambiguous(path, tmp_path):
    table = make(path, "d date")
    days = ["2024-01-15", "2024/1/15", "15.01.2024", "1/15/2024", "15 Jan 2024", None]
    de.import_files(written(tmp_path, "in.json", json.dumps([{"d": day} for day in days])), path, append=True)
    assert rows(table) == [(date(2024, 1, 15),)] * 5 + [(None,)]
    for day in ("01/02/2024", "2024-01-15 10:00", "soon"):
        with pytest.raises(de.InvalidInput, match="line 1"):
            de.import_files(written(tmp_path, "in.json", json.dumps({"d": day})), path, append=True)
