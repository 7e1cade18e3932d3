"""The files of any writer read as Spark reads them, and a column that cannot blocks no other."""

import base64
import struct
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow.parquet import encryption

import spark_de as de
from spark_de.format.arrow_types import VARIANT
from tests.support.samples import rows
from tests.support.sources import edit_footer, write_file
from tests.support.tables import assert_sound

#: Numbers of the fields of Parquet's footer.
SCHEMA, ROW_COUNT, ROW_GROUPS, WRITER = 2, 3, 4, 6


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


needs_newer_pyarrow = pytest.mark.skipif(
    pa.__version__.startswith("21."), reason="its Parquet has no list views and no VARIANT"
)


def adopt(path, source, **keywords):
    return de.Table.adopt(path, source, local=True, **keywords)


@needs_newer_pyarrow
def test_every_arrow_layout_can_be_read_by_row(path, source):
    texts = ["a", None, "longer than twelve bytes"]
    lists = [[1], None, [2, 3]]
    columns = {
        "view": pa.array(texts, pa.string_view()),
        "bytes": pa.array(texts, pa.binary_view()),
        "inside": pa.array(
            [{"v": [each]} for each in texts], pa.struct({"v": pa.large_list(pa.string_view())})
        ),
        "list_view": pa.array(lists, pa.list_view(pa.int32())),
        "coded": pa.array(texts).dictionary_encode(),
        "small": pa.array([1, None, 3], pa.decimal32(5, 2)),
        "json": pa.array(["1", None, "{}"], pa.json_()),
        "ARROW:schema": ["ARROW:schema"] * 3,
    }
    write_file(source / "0.parquet", columns)
    table = adopt(path, source)
    expected = pa.table(columns).to_pylist()
    assert table.to_arrow().to_pylist() == expected
    assert table.take([2, 0]).to_pylist() == [expected[2], expected[0]]
    table.delete("view = 'a'")
    assert table.to_arrow().to_pylist() == expected[1:]


def test_every_file_that_spark_reads_is_read(path, source, tmp_path):
    names = ["000000_0", "part-0.c000", "df.parquet.gzip", "x.snappy"]
    for name in [*names, "_hidden.parquet", ".x.crc", "half.parquet._COPYING_"]:
        write_file(source / "day=1" / name, {"name": [name]})
    (source / "README.md").write_text("No rows here.")
    write_file(tmp_path / "elsewhere/0.parquet", {"name": ["linked"]})
    (source / "day=2").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/loop").symlink_to(source)
    table = adopt(path, source)
    assert sorted(table.to_arrow()["name"].to_pylist()) == sorted([*names, "linked"])
    assert table.sync().files_adopted == 0
    assert adopt(f"{path}-one", source / "day=1/part-0.c000").count() == 1


@pytest.mark.parametrize("names", [("1.1", "1.10"), ("007", "7"), ("2024-01-01", "2024-01-01 00:00:00")])
def test_folder_names_that_differ_only_as_text_stay_apart(path, source, names):
    write_file(source / f"model={names[0]}/0.parquet", {"id": [0]})
    earlier = adopt(f"{path}-earlier", source)
    write_file(source / f"model={names[1]}/0.parquet", {"id": [1]})
    assert sorted(rows(adopt(path, source))) == list(enumerate(names))
    with pytest.raises(de.InvalidInput, match="would be one value"):
        earlier.sync()


@needs_newer_pyarrow
def test_a_group_that_parquet_marks_as_variant_is_one(path, source):
    def marked(footer):
        for element in footer[SCHEMA][1][1]:
            if element[4][1] in (b"v", b"element"):
                element[10] = (12, {16: (12, {})})

    of = pa.struct([pa.field(name, pa.binary(), nullable=False) for name in ("metadata", "value")])
    seven = pa.array([{"metadata": b"\1\0\0", "value": b"\x0c\x07"}], of)
    write_file(
        source / "0.parquet", {"v": seven, "many": pa.ListArray.from_arrays([0, 1], seven), "plain": seven}
    )
    edit_footer(source / "0.parquet", marked)
    assert adopt(path, source).to_arrow().schema.types == [
        VARIANT,
        pa.list_(VARIANT),
        pa.struct(dict.fromkeys(of.names, pa.binary())),
    ]


def test_the_rows_are_those_of_the_row_groups(path, source):
    write_file(source / "0.parquet", {"id": [1, 2, 3]})
    edit_footer(source / "0.parquet", lambda footer: footer.update({ROW_COUNT: (6, 0)}))
    assert rows(adopt(path, source), where="id > 1") == [(2,), (3,)]


@pytest.mark.parametrize(
    ("writer", "is_trusted"),
    [
        ("parquet-mr version 1.8.2 (build 0)", False),
        ("parquet-cpp version 1.5.1-SNAPSHOT", False),
        ("somebody's own", False),
        ("parquet-mr version 1.15.2 (build 0)", True),
        ("delta-rs version py-1.7.0", True),
    ],
)
def test_statistics_count_only_if_their_writer_gets_them_right(path, source, writer, is_trusted):
    def with_wrong_minimum(footer):
        footer[WRITER] = (8, writer.encode())
        chunk = footer[ROW_GROUPS][1][1][0][1][1][1][0]
        statistics = chunk[3][1][12][1]
        statistics[2] = statistics[6] = (8, (200).to_bytes(11, "big"))

    prices = pa.array([Decimal(1), Decimal(2), Decimal(24)], pa.decimal128(25, 2))
    write_file(source / "0.parquet", {"price": prices}, compression="none")
    edit_footer(source / "0.parquet", with_wrong_minimum)
    assert adopt(path, source).count("price < 2") == (0 if is_trusted else 1)


def test_an_int96_that_overflows_is_not_read_as_another_time(path, source):
    plain = {"compression": "none", "use_dictionary": False, "use_deprecated_int96_timestamps": True}
    file = source / "0.parquet"
    write_file(file, {"id": [1], "at": pa.array([[0]], pa.list_(pa.timestamp("us")))}, **plain)
    file.write_bytes(
        file.read_bytes().replace(struct.pack("<qi", 0, 2_440_588), struct.pack("<qi", -5, -(10**8)))
    )
    table = adopt(path, source)
    assert rows(table, ["id"]) == [(1,)]
    with pytest.raises(de.Unsupported, match="`at` has an INT96"):
        table.to_arrow()


class Keys(encryption.KmsClient):
    def __init__(self, _):
        super().__init__()

    def wrap_key(self, key, _):
        return base64.b64encode(key)


def encrypted(file):
    wanted = encryption.EncryptionConfiguration("f", column_keys={"k": ["odd"]}, plaintext_footer=True)
    keys = encryption.CryptoFactory(Keys).file_encryption_properties(encryption.KmsConnectionConfig(), wanted)
    write_file(file, {"odd": ["x"], "id": [1]}, encryption_properties=keys)


def by_spark_2(file, value):
    data = pa.table({"odd": [value], "id": [1]})
    with pq.ParquetWriter(file, data.schema, use_deprecated_int96_timestamps=True) as out:
        out.write_table(data)
        out.add_key_value_metadata({"org.apache.spark.version": "2.4.8"})


def holding(values, **keywords):
    return lambda file: write_file(file, {"odd": values, "id": [1]}, **keywords)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (encrypted, "encrypted"),
        (holding(pa.array([2**63], pa.uint64())), "unsigned"),
        (holding(pa.array([[2**31]], pa.list_(pa.uint32())), write_statistics=["id"]), "unsigned"),
        (holding(pa.array([1], pa.float16())), "Spark cannot read"),
        (holding(pa.array([{"at": 1}], pa.struct({"at": pa.time64("us")}))), "Spark cannot read"),
        (holding(pa.array([1], pa.decimal256(50, 0))), "Spark cannot read"),
        (lambda file: by_spark_2(file, date(1200, 1, 1)), "legacy calendar"),
        (lambda file: by_spark_2(file, [datetime(1200, 1, 1)]), "legacy calendar"),
    ],
)
def test_a_column_that_cannot_be_read_blocks_no_other(path, source, write, cause):
    write(source / "0.parquet")
    write_file(source / "1.parquet", {"id": [2]})
    with pytest.warns(UserWarning, match=f"`odd`.*{cause}"):
        table = adopt(path, source, key="id")
    table.backfill("same", lambda batch: batch["id"], inputs=["id"], dtype="bigint")
    assert rows(table, ["same"]) == [(1,), (2,)]
    assert rows(table, ["odd"], where="id = 2") == [(None,)]
    table.verify(deep=True)
    for call in (table.to_arrow, lambda: table.take([0]), lambda: table.count("odd IS NULL"), table.detach):
        with pytest.raises(de.Unsupported, match=f"`odd` in .*0.parquet.*{cause}"):
            call()
    table.drop_column("odd")
    table.detach()
    assert rows(table) == [(1, 1), (2, 2)]


@pytest.mark.parametrize("value", [date(1990, 1, 1), [datetime(1990, 1, 1)]])
def test_a_legacy_calendar_blocks_nothing_where_it_shifts_no_value(path, source, value):
    by_spark_2(source / "0.parquet", value)
    assert "1990" in str(rows(adopt(path, source)))


def test_a_column_without_values_takes_the_type_that_comes_later(path, source):
    write_file(source / "0.parquet", {"n": [None], "s": [None], "items": [[]]})
    table = adopt(path, source)
    write_file(source / "1.parquet", {"n": [5], "s": [{"a": 1}], "items": [[1.5]]})
    table.sync()
    assert rows(table) == [(None, None, []), (5, {"a": 1}, [1.5])]
    assert_sound(table)
