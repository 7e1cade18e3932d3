import bz2
import gzip
import io
import lzma
import os
import zipfile
from datetime import date, datetime, timezone

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spark_de.errors import InvalidInput
from spark_de.interop.importing import sources
from spark_de.interop.importing.import_csv import CsvOptions
from spark_de.storage import Store
from spark_de.tasks import LocalRunner
from tests.support.servers.s3 import s3  # noqa: F401

CLEAN = "id,name,zip,amount,day\n1,Zoë,00123,1234.5,2024-01-15\n2,NA,90210,-0.25,2024-02-03\n3,Bo,,,\n"
EXPECTED = pa.table(
    {
        "id": [1, 2, 3],
        "name": ["Zoë", "NA", "Bo"],
        "zip": ["00123", "90210", None],
        "amount": [1234.5, -0.25, None],
        "day": [date(2024, 1, 15), date(2024, 2, 3), None],
    }
)


def open_source(path, format=None, storage_options=None, **options):
    csv = CsvOptions(**options)
    return sources.open_source(path, LocalRunner(), csv, format=format, storage_options=storage_options)


@pytest.fixture
def load(tmp_path):
    def load(content, name="in.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return open_source(tmp_path / name, **options).reader.read_all()

    return load


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("in.csv", data)
    return buffer.getvalue()


def with_days(first, second):
    return CLEAN.replace("2024-01-15", first).replace("2024-02-03", second)


SAME = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without bom": CLEAN.encode("utf-16-be"),
    "sep line": "sep=|\n" + CLEAN.replace(",", "|"),
    "german": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "spaces": CLEAN.replace(",", ", ").replace("Bo", '"Bo"'),
    "every cell in quotes": '"' + CLEAN[:-1].replace(",", '","').replace("\n", '"\n"') + '"\n',
    "title": "Sales, by day\n\n" + CLEAN,
    "padded title": "Sales,,,,\nExported:,2024-05-01,,,\n,,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n2", "\n\n  \n,,,,\n2") + ",,,,\n\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "accountant": CLEAN.replace("1234.5", '"1,234.50"').replace("-0.25", "(0.25)"),
    "typography": CLEAN.replace("1234", "１２３４").replace("-0.25", "\u22120.25"),
    "null marker": CLEAN.replace("Bo,,,", "Bo,,n/a,NULL"),
    "day first": with_days("15/01/2024", "03/02/2024"),
    "month first": with_days("1/15/2024", "2/3/2024"),
    "month names": with_days("15 January 2024", "3-Feb-2024"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode()),
    "utf-16-le without bom": CLEAN.encode("utf-16-le"),
    "lz4": pa.compress(CLEAN.encode(), "lz4", asbytes=True),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(CLEAN),
}


@pytest.mark.parametrize("variant", SAME)
def test_csv_as_people_save_it_gives_the_clean_table(load, variant):
    assert load(SAME[variant]) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (CLEAN.encode("cp1252"), "line 2: .*Zo.*--encoding cp1252", {"encoding": "cp1252"}),
        (with_days("15/01/24", "03/02/24"), "line 2: '15/01/24'.*--date-format", {"date_format": "%d/%m/%y"}),
        (CLEAN + "Total,,,1234.25,\n", "line 5: 'Total'.*--skip-footer 1", {"skip_footer": 1}),
        (CLEAN + "3 rows\n", "line 5: '3 rows' has 1 fields.*--skip-footer", {"skip_footer": 1}),
        (CLEAN.replace("Bo,,", "Bo,,#REF!"), "line 4: '#REF!'.*`amount`.*--null", {"null": ["#REF!"]}),
        ("a,b,c,4,e\n" + CLEAN, "line 1: '4'.*--skip-rows", {"skip_rows": 1}),
    ],
)
def test_error_names_the_line_the_value_and_a_flag_that_works(load, content, message, options):
    with pytest.raises(InvalidInput, match=message):
        load(content)
    assert load(content, **options) == EXPECTED


@pytest.mark.parametrize(
    ("value", "flag", "readings"),
    [
        ("01/02/2024", "date_format", {"%d/%m/%Y": date(2024, 2, 1), "%m/%d/%Y": date(2024, 1, 2)}),
        ("1,234", "decimal", {".": 1234, ",": 1.234}),
        ("1.234", "decimal", {".": 1.234, ",": 1234}),
    ],
)
def test_ambiguous_value_is_never_guessed(load, value, flag, readings):
    content = f"k;v\nx;{value}\n"
    with pytest.raises(InvalidInput, match=f"line 2: '{value}'.*--{flag.replace('_', '-')}"):
        load(content)
    for choice, expected in readings.items():
        assert load(content, **{flag: choice})["v"].to_pylist() == [expected]
    assert load(content, text=["v"])["v"].to_pylist() == [value]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.234", "2"], [1.234, 2.0]),
        (["0.10000000000000001", "1.000000000000000056e-01", "0.1000000000000000000"], [0.1] * 3),
        (["9007199254740993", "+1"], [9007199254740993, 1]),
        (["99999999999999999999", "1"], None),
        (["+4915112345678", "+4915112345679"], None),
        (["555 123 456", "555 123 457"], None),
        (["10.0.0.1", "192.168.100.200", "192.168.100.201"], None),
        (["01.10", "11.20"], None),
        (["1.10.2", "1.2.3"], None),
        (["TRUE", "false", ""], [True, False, None]),
        (["1/31/2024 12:05 AM", "1/2/2024 1:00 pm"], [datetime(2024, 1, 31, 0, 5), datetime(2024, 1, 2, 13)]),
        (["2024-01-01T01:00:00.5+01:00"], [datetime(2024, 1, 1, 0, 0, 0, 500_000, timezone.utc)]),
    ],
)
def test_column_gets_the_type_that_loses_nothing(load, cells, expected):
    assert load("k,v\n" + "".join(f"x,{cell}\n" for cell in cells))["v"].to_pylist() == (expected or cells)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ('tags,x\n"1,2",0.5\n', "line 2: '1,2'.*--decimal"),
        ('tags,x\n"1,2",1.234\n', "line 2: '1.234'.*--decimal"),
        ("a,A\nx,y\n", "two columns are named"),
        ('a,b\nx,y\nx,"open\nx,y\n', "line 3: .*quote"),
        ('a,b\n"two\nlines",y\nx,y,z\nx,y\n', "line 4: .*3 fields"),
        ("a\n2024-01-31\n2024-02-30\n", "line 3: '2024-02-30'"),
        ("a\n2024-01-31 10:00Z\n2024-01-31 10:00\n", "line 3: .*time zone"),
        ("a\n1.5\n9007199254740993\n", "line 3: .*lose digits"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "to its end"),
    ],
)
def test_csv_that_cannot_be_read_faithfully_is_refused(load, content, message):
    with pytest.raises(InvalidInput, match=message):
        load(content)


def test_types_hold_for_the_whole_file_across_batches(load, monkeypatch):
    monkeypatch.setattr("spark_de.interop.importing.csv_rows._CHUNK_SIZE", 1000)
    content = "n,code,note\n" + '1,7,x\n2,8,"a,\nb"\n' * 600
    table = load(content + "0.5,007,x\n")
    assert table["n"].num_chunks > 5
    assert table.to_pydict() == {
        "n": [1.0, 2.0] * 600 + [0.5],
        "code": ["7", "8"] * 600 + ["007"],
        "note": ["x", "a,\nb"] * 600 + ["x"],
    }
    with pytest.raises(InvalidInput, match="line 1802: 'oops'"):
        load(content + "oops,7,x\n")


def test_sparse_or_absent_header_loses_no_row(load):
    assert load("a,,c\nx,y,z\n").to_pylist() == [{"a": "x", "column_2": "y", "c": "z"}]
    assert load(",a\nx,y\n").to_pylist() == [{"column_1": "x", "a": "y"}]
    assert load("1,x\n", no_header=True).to_pylist() == [{"column_1": 1, "column_2": "x"}]
    assert load("a,b\n").shape == (0, 2)


@pytest.mark.parametrize(
    "content",
    [
        "name,\nAnn,Oslo\nBo,Rome\n",
        "name,\nAnn,Oslo\n",
        "name,\nAnn,n/a\nBo,3\n",
        "name,,\nAnn,Oslo,\nBo,Rome,3\n",
        "name,,\n\nAnn,Oslo,red\nBo,Rome,blue\n",
        "name,\n\nAnn,Oslo\nBo,Rome\n",
        "name,\nAnn,\nBo,Rome\nKim,Bern\n",
        "name;;\r\r\nAnn;Oslo;red\r\r\nBo;Rome;blue\r\r\n",
        "name,city,,\nAnn,Oslo,red,x\nBo,Rome,blue,y\n",
    ],
)
def test_header_with_unnamed_text_columns_is_not_taken_for_a_title(load, content):
    with pytest.raises(InvalidInput, match="line 1: 'name' may be a title, or a header.*--skip-rows 0"):
        load(content)
    assert load(content, skip_rows=0)["name"][0].as_py() == "Ann"


@pytest.mark.parametrize("title", ["Staff\n", "Staff\n\n"])
def test_title_above_text_columns_is_skipped_where_it_cannot_be_the_header(load, title):
    table = load(title + "name,city,team\nAnn,Oslo,red\n")
    assert table.to_pylist() == [{"name": "Ann", "city": "Oslo", "team": "red"}]


@pytest.mark.parametrize("name", ["имя", "名前", "一级"])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_mark_is_read_rightly_or_refused(load, name, encoding):
    content = f"{name}\nx\n".encode(encoding)
    for unclear in (None, "utf-16"):
        with pytest.raises(InvalidInput, match="--encoding .*utf-16-le"):
            load(content, encoding=unclear)
    assert load(content, encoding=encoding).to_pylist() == [{name: "x"}]


@pytest.mark.parametrize("flag", ["utf-8", "cp1252", "utf-16-le"])
@pytest.mark.parametrize("variant", ["bom", "utf-16 tabs"])
def test_byte_order_mark_outranks_the_flag(load, variant, flag):
    assert load(SAME[variant], encoding=flag) == EXPECTED


def test_json_types_come_from_every_line(load, monkeypatch):
    monkeypatch.setattr("spark_de.interop.importing.import_json._CHUNK_SIZE", 10)
    content = '\ufeff{"a": 1, "s": "007", "e": {}}\n\n{"a": 0.5, "o": {"l": [1, null]}, "s": "2024-01-01"}'
    assert load(content, "no-suffix").to_pylist() == [
        {"a": 1.0, "s": "007", "o": None},
        {"a": 0.5, "s": "2024-01-01", "o": {"l": [1, None]}},
    ]


@pytest.mark.parametrize(
    "line", ['{"a": "x"}', '{"a": 1', "[1]", '{"a": 99999999999999999999}', '{"a": 1, "a": 2}']
)
def test_bad_json_line_is_named(load, line):
    with pytest.raises(InvalidInput, match="in.jsonl, line 2"):
        load('{"a": 1}\n' + line, "in.jsonl")


def test_json_may_hold_pythons_nan_and_infinity(load):
    values = load('{"a": NaN}\n{"a": -Infinity}\n{"a": 1}', "in.jsonl")["a"].to_pylist()
    assert list(map(str, values)) == ["nan", "-inf", "1.0"]


def test_parquet_folder_unites_schemas_and_keeps_partition_values(tmp_path):
    for folder, table in {"n=1/k=01": {"a": [1]}, "n=2/k=a%2Fb": {"a": [2], "b": ["x"]}}.items():
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(pa.table(table), tmp_path / folder / "part.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert open_source(tmp_path).reader.read_all().to_pylist() == [
        {"a": 1, "b": None, "n": 1, "k": "01"},
        {"a": 2, "b": "x", "n": 2, "k": "a/b"},
    ]
    assert open_source(tmp_path / "n=1/k=01/part.parquet").reader.read_all().to_pylist() == [{"a": 1}]
    pq.write_table(pa.table({"a": ["text"]}), tmp_path / "other.parquet")
    with pytest.raises(InvalidInput, match="other.parquet does not match"):
        open_source(tmp_path)
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log/0.json").touch()
    with pytest.raises(InvalidInput, match="Delta"):
        open_source(tmp_path, format="parquet")


def test_media_folder_points_at_each_file(tmp_path):
    (tmp_path / "猫").mkdir()
    for name in ("猫/_DSC 1.JPG", "labels.csv", "a.png", ".DS_Store"):
        (tmp_path / name).write_bytes(b"abc")
        os.utime(tmp_path / name, (0, 86_400))
    source = open_source(tmp_path)
    rows = source.reader.read_all().to_pylist()
    assert (source.blob_columns, [row["name"] for row in rows]) == (
        ("content",),
        ["a.png", "labels.csv", "_DSC 1.JPG"],
    )
    assert rows[2] == {
        "path": "猫/_DSC 1.JPG",
        "name": "_DSC 1.JPG",
        "size": 3,
        "media_type": "image/jpeg",
        "modified": datetime(1970, 1, 2, tzinfo=timezone.utc),
        "content": {"uri": str(tmp_path / "猫/_DSC 1.JPG"), "offset": 0, "length": -1},
    }


def test_file_and_folder_import_from_s3(s3):  # noqa: F811
    store = Store(s3.new_location(), s3.storage_options)
    store.write("1.csv", CLEAN.encode())
    store.write("2.csv.gz", SAME["gzip"])
    for path, copies in (("2.csv.gz", 1), ("", 2)):
        source = open_source(store.url(path), storage_options=s3.storage_options)
        assert source.reader.read_all() == pa.concat_tables([EXPECTED] * copies)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "cvs"}, "--format"),
        ({"format": "parquet"}, "as Parquet"),
        ({"format": "jsonl", "decimal": ","}, "--decimal is for CSV"),
        ({"encoding": "klingon"}, "--encoding"),
        ({"separator": ";;"}, "--separator"),
        ({"decimal": "x"}, "--decimal"),
        ({"date_format": "dd/MM/yyyy"}, "--date-format"),
        ({"text": ["zpi"]}, "`zip`"),
    ],
)
def test_wrong_option_is_named(load, options, message):
    with pytest.raises(InvalidInput, match=message):
        load(CLEAN, **options)


def test_missing_or_empty_source_is_named(tmp_path):
    for path in (tmp_path, tmp_path / "absent.csv"):
        with pytest.raises(InvalidInput, match=path.name):
            open_source(path)
