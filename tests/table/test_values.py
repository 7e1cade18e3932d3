"""Whatever holds the values and whichever call writes them, they are read back equal or refused."""

import datetime as dt
import random
import sys
from decimal import Decimal
from types import ModuleType

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spark_de as de
from spark_de.cli.main import main
from spark_de.format.arrow_types import to_arrow
from spark_de.format.ddl import parse_type
from spark_de.values import large
from tests.support.samples import make, rows
from tests.support.tables import create

NAN = float("nan")
NANOS = pd.Timestamp("2025-03-01 10:00:00.123456789")
LEAVES = {
    "boolean": [True, False],
    "tinyint": [-128, 127, 0],
    "bigint": [2**63 - 1, -(2**63) + 1, 2**53 + 1, 0],
    "float": [0.5, -0.0, NAN, float("inf")],
    "double": [0.1, -0.0, NAN, 1.7e308],
    "decimal(38, 2)": [Decimal("1.05"), Decimal("-" + "9" * 36 + ".99")],
    "string": ["", "a\0b", "é😀", "long enough to leave a view's own bytes"],
    "binary": [b"", b"\0\xff", b"a\0b"],
    "date": [dt.date(1, 1, 1), dt.date(9999, 12, 31), dt.date(2024, 2, 29)],
    "timestamp_ntz": [dt.datetime(1, 1, 1), dt.datetime(1969, 12, 31, 23, 59, 59, 999999)],
    "timestamp_ntz(9)": [NANOS, pd.Timestamp("1969-12-31 23:59:59.999999999")],
    "timestamp": [dt.datetime(2024, 11, 3, 6, 30, tzinfo=dt.timezone.utc)],
}
SHAPES = [
    "{}",
    "array<{}>",
    "array<array<{}>>",
    "struct<a: {}, m: map<string, array<{}>>>",
    "map<int, struct<a: {}>>",
]


def draw(rng, of, leaf):
    if rng.random() < 0.2:
        return None
    if of.kind == "ROW":
        return {member.name: draw(rng, member.type, leaf) for member in of.fields}
    if of.kind == "MAP":
        key = str if of.key.kind == "STRING" else int
        return {key(number): draw(rng, of.item, leaf) for number in range(rng.randrange(3))}
    if of.kind == "ARRAY":
        return [draw(rng, of.item, leaf) for _ in range(rng.randrange(4))]
    return rng.choice(LEAVES[leaf])


def as_numpy(value):
    """Every list as an array: of its own dtype if it has one, and else of objects."""
    if isinstance(value, dict):
        return {key: as_numpy(each) for key, each in value.items()}
    if not isinstance(value, list):
        return value
    if value and all(isinstance(each, int | float | str) for each in value):
        return np.array(value)
    return np.fromiter(map(as_numpy, value), object, len(value))


def as_views(of):
    if pa.types.is_list(of):
        return pa.list_view(as_views(of.value_type))
    if pa.types.is_struct(of):
        return pa.struct([(member.name, as_views(member.type)) for member in of])
    return {pa.string(): pa.string_view(), pa.binary(): pa.binary_view()}.get(of, of)


def as_extension(array):
    return pa.ExtensionArray.from_storage(pa.opaque(array.type, "wrapped", "tests"), array)


#: Each gets the Python values, and the same as an Arrow array.
HOLDERS = {
    "list": lambda rows, array: rows,
    "generator": lambda rows, array: iter(rows),
    "scalars": lambda rows, array: list(array),
    "numpy": lambda rows, array: as_numpy(rows),
    "pandas": lambda rows, array: pd.Series(array, dtype=pd.ArrowDtype(array.type)),
    "polars": lambda rows, array: pl.Series(array),
    "slices": lambda rows, array: pa.chunked_array([array[:3], array[3:]]),
    "views": lambda rows, array: pa.array(rows, as_views(array.type)),
    "dictionary": lambda rows, array: pa.DictionaryArray.from_arrays(pa.array(range(len(rows))), array),
    "runs": lambda rows, array: pa.RunEndEncodedArray.from_arrays(range(1, len(rows) + 1), array),
    "extension": lambda rows, array: as_extension(array),
}


def shown(values):
    """Unlike ==, this tells the two zeros apart and takes NaN for itself."""
    return repr(values.to_pylist())


@pytest.mark.parametrize("leaf", LEAVES)
def test_every_kind_of_input_is_read_back_equal(tmp_path, leaf):
    rng = random.Random(leaf)
    types = {f"c{number}": shape.replace("{}", leaf) for number, shape in enumerate(SHAPES)}
    rows = {name: [draw(rng, parse_type(ddl), leaf) for _ in range(16)] for name, ddl in types.items()}
    arrays = {name: pa.array(rows[name], to_arrow(parse_type(ddl))) for name, ddl in types.items()}
    table = create(str(tmp_path / "t"), ", ".join(f"{name} {ddl}" for name, ddl in types.items()))

    def check(step):
        found = table.to_arrow()
        assert {n: shown(found[n]) for n in types} == {n: shown(arrays[n]) for n in types}, step

    for kind, holder in HOLDERS.items():
        if kind == "polars" and pl.__version__.startswith("1."):
            continue  # it cannot export a map that lies in a struct

        def data(batch=None, holder=holder):
            return {name: holder(rows[name], arrays[name]) for name in types}

        table.overwrite(data())
        check(f"overwrite from {kind}")
        table.update_by_row_id(data() | {"_ROW_ID": table.to_arrow(["_ROW_ID"])[0]})
        check(f"update from {kind}")
        table.backfill(list(types), data, inputs=["c0"], version="1")
        check(f"backfill from {kind}")
    table.backfill(list(types), lambda frame: frame, inputs=list(types), batch_format="pandas")
    check("a pandas batch")
    table.overwrite(table.to_pandas())
    check("to_pandas")


@pytest.mark.parametrize("ddl", ["tinyint", "bigint", "double", "decimal(20, 1)", "boolean", "binary"])
def test_a_mixture_of_python_values_is_kept_exactly_or_refused(path, ddl):
    pool = [1, 300, 2**53 + 1, 2**64 + 1, 2.0, 0.25, np.float16(3), np.uint64(2**63), True, "1", b"1", None]
    rng = random.Random(ddl)
    table = create(path, f"v map<string, array<{ddl}>>")
    outcomes = set()
    for values in [*([each] for each in pool), *(rng.sample(pool, 2) for _ in range(40))]:
        try:
            table.overwrite({"v": [{"k": values}]})
        except de.InvalidInput as error:
            assert "`v" in str(error)
            outcomes.add("refused")
        else:
            exact = [each.item() if isinstance(each, np.generic) else each for each in values]
            assert table.to_arrow()["v"].to_pylist() == [[("k", exact)]]
            outcomes.add("kept")
    assert outcomes == {"kept", "refused"}


def tensors(permutation):
    of = pa.fixed_shape_tensor(pa.int32(), [2, 3], permutation=permutation)
    return pa.ExtensionArray.from_storage(of, pa.array([None, range(6)], of.storage_type))


@pytest.mark.parametrize(
    ("ddl", "values", "expected"),
    [
        ("array<array<float>>", [np.ones((1, 2)), None, np.ones((0, 2))], [[[1, 1]], None, []]),
        ("array<array<int>>", np.ones((1, 2, 0), int), [[[], []]]),
        ("array<array<int>>", tensors(None), [None, [[0, 1, 2], [3, 4, 5]]]),
        ("array<array<int>>", tensors([1, 0]), [None, [[0, 3], [1, 4], [2, 5]]]),
        ("vector<int, 6>", tensors(None), [None, list(range(6))]),
        ("array<int>", np.ma.array([[1, 2]], mask=[[False, True]]), [[1, None]]),
        ("array<int>", [np.array([2**31 - 1]), np.array([1], np.float16)], [[2**31 - 1], [1]]),
        ("array<double>", [pd.Series([1, None], dtype="Float64")], [[1.0, None]]),
        ("int", np.array([1], ">i4"), [1]),
        ("struct<a: int, b: string>", [(1, "x")], [{"a": 1, "b": "x"}]),
        ("string", pl.Series(["red", None], dtype=pl.Categorical), ["red", None]),
        ("string", pl.Series(["red"], dtype=pl.Object), ["red"]),
        ("string", pd.Series(["a", NAN], dtype="category"), ["a", None]),
        ("double", pd.Series([1.0, NAN]), [1.0, None]),
        ("bigint", [pd.NA, 2**53 + 1], [None, 2**53 + 1]),
        ("timestamp_ntz(9)", [NANOS.to_datetime64(), pd.NaT], [NANOS, None]),
        (
            "timestamp_ntz",
            [dt.date(2025, 1, 1), dt.datetime(2025, 1, 1, 5)],
            [dt.datetime(2025, 1, 1, h) for h in (0, 5)],
        ),
    ],
)
def test_what_models_return_is_taken(path, ddl, values, expected):
    table = create(path, f"v {ddl}")
    table.append({"v": values})
    assert table.to_arrow()["v"].to_pylist() == expected


@pytest.mark.parametrize(
    ("ddl", "values"),
    [
        ("map<string, int>", [{"cat": 0.93}]),
        ("map<string, int>", [{None: 1}]),
        ("timestamp_ntz", [NANOS]),
        ("date", [dt.date(2025, 1, 1), dt.datetime(2025, 1, 1, 5)]),
        ("timestamp", [NANOS, NANOS.tz_localize("UTC")]),
        ("string", pd.period_range("2025-01", periods=1, freq="M")),
        ("float", [2**24 + 1, 0.5]),
        ("date", np.array([2**40], "datetime64[D]")),
        ("array<string>", ["text"]),
        ("struct<a: int>", [{"a": 1}, {"b": 1}]),
    ],
)
def test_a_value_that_would_change_is_refused_by_name(path, ddl, values):
    table = create(path, f"id int, v {ddl}")
    table.append({"id": range(len(values))})
    with pytest.raises(de.InvalidInput, match="`v"):
        table.append({"v": values})
    with pytest.raises(de.InvalidInput, match="`v"):
        table.backfill("v", lambda batch: values, inputs=["id"])


def test_a_buffer_that_is_filled_again_does_not_change_earlier_rows(path):
    class Model:
        def __init__(self):
            self.buffer = np.empty((4, 2), np.int64)

        def __call__(self, batch):
            used = self.buffer[: len(batch["id"])]
            used[:] = np.asarray(batch["id"])[:, None]
            return pa.FixedSizeListArray.from_arrays(pa.array(used.ravel()), 2)

    fill = Model()
    table = create(path, "id int, a vector<bigint, 2>, b vector<bigint, 2>")
    parts = (range(start, start + 4) for start in (0, 4, 8))
    batches = (pa.record_batch({"id": ids, "a": fill({"id": ids})}) for ids in parts)
    schema = pa.schema({"id": pa.int64(), "a": pa.list_(pa.int64(), 2)})
    table.append(pa.RecordBatchReader.from_batches(schema, batches))
    table.backfill("b", Model, inputs=["id"], batch_size=2)
    assert table.to_numpy("a").tolist() == table.to_numpy("b").tolist() == [[n, n] for n in range(12)]


def test_a_reordered_series_is_aligned_by_the_index_of_its_batch(path):
    table = create(path, "shop string, v int, out int")
    table.append({"shop": list("baba"), "v": [3, 2, 1, 0]})

    def after(function):
        table.backfill("out", function, inputs=["shop", "v"], batch_format="pandas")
        return table.to_arrow()["out"].to_pylist()

    assert after(lambda frame: frame["v"].sort_values()) == [3, 2, 1, 0]
    assert after(lambda frame: frame.groupby("shop")["v"].expanding().sum()) == [3, 2, 4, 2]
    assert after(lambda frame: frame.set_index("v", drop=False)["v"]) == [3, 2, 1, 0]
    with pytest.raises(de.InvalidInput, match="sort_index"):
        table.backfill("out", lambda batch: batch.to_pandas()["v"].sort_values(), inputs=["v"])


def test_the_deepest_type_that_can_be_created_can_be_read(tmp_path):
    table = create(str(tmp_path / "a"), "v " + "array<" * 49 + "int" + ">" * 49)
    table.append({"v": [[[]]]})
    assert table.to_arrow()["v"].to_pylist() == [[[]]]
    with pytest.raises(de.InvalidInput, match="nests deeper"):
        create(str(tmp_path / "b"), "v " + "array<" * 49 + "struct<a: int>" + ">" * 49)


def test_large_data_is_reordered_in_parts_of_bounded_size(path, monkeypatch):
    monkeypatch.setattr(large, "MOST_BYTES", 2000)
    rows = [{"s": f"{number:0200}", "m": [("k", ["x" * number])]} for number in range(100)]
    table = create(path, "s string, m map<string, array<string>>")
    table.append({"s": [""] * 100})
    table.update_by_row_id({"_ROW_ID": range(99, -1, -1)} | {k: [r[k] for r in rows[::-1]] for k in "sm"})
    asked = [*range(99, -1, -1), *[5] * 100]
    taken = table.take(asked)
    assert taken.to_pylist() == [rows[number] for number in asked]
    assert max(batch.nbytes for batch in taken.to_batches()) < 4000
    shuffled = [row for batch in table.to_dataset(batch_size=7, shuffle=True) for row in batch.to_pylist()]
    assert sorted(shuffled, key=str) == rows


@pytest.mark.parametrize("moment", [NANOS, dt.datetime(9999, 12, 31, 0, 0, 0, 1)])
def test_int96_timestamps_are_imported_whole(tmp_path, path, moment):
    of = pa.timestamp("ns" if moment is NANOS else "us")
    data = pa.table({"at": pa.array([[moment], None], pa.list_(of))})
    pq.write_table(data, tmp_path / "in.parquet", use_deprecated_int96_timestamps=True)
    assert not main(["import", str(tmp_path / "in.parquet"), path])
    assert de.Table(path, local=True).to_arrow()["at"].to_pylist() == [[moment], None]


def test_a_date_beyond_pythons_survives_pandas(path):
    table = create(path, "day date")
    table.append({"day": pa.array([2**30], pa.date32())})
    table.append(table.to_pandas())
    assert table.to_arrow()["day"].cast(pa.int32()).to_pylist() == [2**30] * 2


def test_a_library_that_another_thread_is_still_importing_is_no_error(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "polars", ModuleType("polars"))
    table = make(path, "id int")
    table.append({"id": [1]})
    assert rows(table) == [(1,)]


def test_nan_and_null_both_survive_pandas(path):
    table = make(
        path, "nan double, both float, absent double", [(float("nan"),) * 2 + (None,), (1.0, None, 1.0)]
    )
    before = repr(rows(table))
    table.overwrite(table.to_pandas())
    assert repr(rows(table)) == before


def test_a_large_constant_is_repeated_for_few_rows_at_a_time(path, monkeypatch):
    monkeypatch.setattr(large, "MOST_BYTES", 40_000)
    sizes = []
    repeat = pa.repeat
    monkeypatch.setattr(pa, "repeat", lambda value, count: sizes.append(count) or repeat(value, count))
    text = "x" * 1000
    table = make(path, f"id int, s string, d string default '{text}'")
    table.append({"id": range(100)})
    table.update({"s": f"'{text}'"})
    table.merge({"id": range(50, 150)}, "id").when_not_matched_insert(
        {"id": "s.id", "s": f"'{text}'"}
    ).execute()
    assert table.count(f"concat(s, '{text}') = concat(d, d)") == 150
    assert max(sizes) == 10


def test_a_variant_may_be_null_at_any_depth(path):
    one = {"value": b"\x0c\x01", "metadata": b"\x01\x00\x00"}
    ddl = "id int, v variant, s struct<v: variant>, a array<variant>, m map<string, variant>"
    table = de.Table.create(path, ddl, local=True)
    full = {"id": 1, "v": one, "s": {"v": None}, "a": [None, one], "m": [("k", None), ("l", one)]}
    table.append({"id": [0]})
    table.append(pa.Table.from_pylist([full], table.to_arrow().schema))
    table.compact()
    assert table.to_arrow().to_pylist() == [dict.fromkeys(full) | {"id": 0}, full]
