import shutil
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

import spark_de as de
from tests.support.samples import digests, make, rows
from tests.support.traffic import bytes_read


def test_renamed_and_added_columns_filter_by_field_id(path):
    table = make(path, "a int", [(1,), (2,), (3,)])
    before = digests(path)
    table.rename_column("a", "b")
    table.add_column("c", "int")
    assert (table.count("b < 3"), table.count("c IS NULL")) == (2, 3)
    assert rows(table, ["c"]) == [(None,)] * 3
    assert (table.version, digests(path)) == (1, before)
    assert table.to_arrow(version=1).column_names == ["a"]


def test_readded_column_does_not_show_old_values(path):
    table = make(path, "id int", [(1,), (2,)])
    table.backfill("p", lambda batch: [7] * len(batch), inputs=["id"], dtype="int")
    table.drop_column("p")
    table.add_column("q", "int")
    table.add_column("p", "int")
    assert table.delete("p = 7").rows_deleted == 0
    assert rows(table) == [(1, None, None), (2, None, None)]


def test_swapped_names_keep_their_values_and_statistics(path):
    table = make(path, "a int, b int", [(1, 100)])
    table.update({"a": 2})
    for old, new in (("a", "x"), ("b", "a"), ("x", "b")):
        table.rename_column(old, new)
    table.alter_column("a", first=True, comment="moved")
    assert rows(table, where="a = 100 AND b = 2") == [(100, 2)]


def test_widened_columns_read_old_files(path):
    schema = "i int, f float, d decimal(4, 2), n smallint, s varchar(2), l array<struct<x: int>>"
    table = make(path, schema, [(1, 0.1, Decimal("1.25"), 3, "ab", [{"x": 1}])])
    wider = {"i": "long", "f": "double", "d": "decimal(30, 5)", "n": "decimal(7, 2)", "s": "string"}
    for name, dtype in (wider | {"l": "array<struct<x: double>>"}).items():
        table.alter_column(name, dtype=dtype)
    table.append({"i": [2**40], "s": ["longer"]})
    expected = (1, 0.10000000149011612, Decimal("1.25"), 3, "ab", [{"x": 1.0}])
    assert rows(table, where="i < 5 AND f > 0.1D AND d = 1.25 AND n = 3") == [expected]


def test_struct_members_evolve_by_field_id(path):
    table = make(path, "s struct<a: int, b: int>", [({"a": 1, "b": 2},), (None,)])
    table.rename_column("s.a", "z")
    table.drop_column("s.b")
    table.add_column("s.b", "string", first=True)
    assert rows(table) == [({"b": None, "z": 1},), (None,)]


def test_changes_that_could_lose_or_misread_data_are_refused(path):
    table = make(path, "id long, p int, image blob", [(1, 1, b""), (2, 1, b"")], partition_by=["p"])
    table.delete("id = 1")
    for change, message in (
        (lambda: table.alter_column("id", dtype="int"), "could lose values"),
        (lambda: table.alter_column("id", dtype="double"), "could lose values"),
        (lambda: table.alter_column("id", nullable=False), "NOT NULL"),
        (lambda: table.add_column("ID", "int"), "already a column"),
        (lambda: table.add_column("_ROW_ID", "int"), "reserves"),
        (lambda: table.add_column("x", "int not null"), "NOT NULL"),
        (lambda: table.add_column("x", "flaot"), "Did you mean `FLOAT`"),
        (lambda: table.drop_column("p"), "partition column"),
        (lambda: table.rename_column("image", "picture"), "BLOB"),
        (lambda: table.set_options({"row-tracking.enabled": False}), "fixed"),
        (lambda: table.set_options({"partition.legacy-name": False}), "fixed"),
        (lambda: table.set_options({"deletion-vectors.enabled": None}), "bring rows back"),
    ):
        with pytest.raises(de.InvalidInput, match=message):
            change()
    assert table.system_table("schemas").num_rows == 1


def test_members_change_inside_arrays_and_maps(path):
    table = make(
        path,
        "a array<struct<x: int, y: int>>, m map<string, struct<x: int>>",
        [([{"x": 1, "y": 2}], [("k", {"x": 3})])],
    )
    table.add_column("a.element.z", "string")
    table.drop_column("a.element.y")
    table.rename_column("m.value.x", "w")
    table.alter_column("m.value.w", dtype="bigint")
    assert rows(table) == [([{"x": 1, "z": None}], [("k", {"w": 3})])]
    assert table.schema.field("m").type.item_type.field("w").type == pa.int64()
    with pytest.raises(de.InvalidInput, match="not a column or a member"):
        table.drop_column("a.element")


def test_a_statement_does_not_read_the_schemas_of_earlier_columns_again(path):
    table = make(path, "a int", [(1,), (2,)])
    for name in "bcdefg":
        table.with_column(name, "a + 1")
    with bytes_read() as counts:
        table.with_column("h", "b + g")
    assert {Path(file).name for file in counts if "schema-" in file} == {"schema-6", "schema-7"}
    assert rows(table, ["h"]) == [(4,), (6,)]


def test_a_table_made_anew_is_not_read_through_the_old_schemas(path):
    def made(schema, row):
        table = make(path, schema, [row])
        table.with_column("c", "a + b")
        return table

    kept = made("a int, b int", (1, 2))
    assert rows(kept) == [(1, 2, 3)]
    shutil.rmtree(path)
    made("b int, a int", (10, 20)).update({"c": "-c"})
    assert rows(kept, ["a", "b", "c"]) == [(20, 10, -30)]
