"""What Spark prints for its pushed filters becomes SQL that keeps every row that they keep."""

from datetime import timezone
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

import spark_de as de
from spark_de.spark.frames.pushed_filters import as_sql
from spark_de.table.context import context_of

DDL = "n int, s string, x double, at timestamp, day date, r struct<k: int>"
ROWS = {
    "n": [1, 2, 3, None],
    "s": ["a,b", "a)", "b", None],
    "x": [float("nan"), -0.0, 1e20, None],
    "at": pa.array([0, 3600, 10**9, None], pa.timestamp("s", "UTC")),
    "day": pa.array([0, 1, -200_000, None], pa.date32()),
    "r": [{"k": 1}, {"k": 2}, None, None],
}
EVERY_ROW = [0, 1, 2, 3]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    table = de.Table.create(tmp_path_factory.mktemp("pushed") / "table", DDL, local=True)
    table.append(ROWS)
    return table


def kept(table, printed, zone=timezone.utc):
    columns = {f"M{field.name}": field for field in context_of(table).state().schema.fields}
    where = as_sql(printed, "M", columns, lambda: zone)
    return table.to_arrow(["_ROW_ID"], where=where)["_ROW_ID"].to_pylist()


@pytest.mark.parametrize(
    ("printed", "right"),
    [
        ("IsNotNull(Mn), GreaterThan(Mn,1)", [1, 2]),
        ("Or(EqualTo(Ms,a)),And(LessThan(Mn,2),EqualTo(Ms,a,b)))", [0, 1]),
        ("Not(Or(EqualTo(Mn,1),In(Mn, [2,7])))", [2]),
        ("Not(EqualNullSafe(Mn,1))", [1, 2, 3]),
        ("In(Ms, [a,b,c])", [0, 2]),
        ("StringEndsWith(Ms,))", [1]),
        ("EqualTo(Mx,NaN)", [0]),
        ("EqualTo(Mx,0.0)", [1]),
        ("GreaterThanOrEqual(Mx,1.0E20)", [0, 2]),
        ("EqualTo(Mat,1970-01-01 01:00:00.0)", [1]),
        ("LessThan(Mat,1970-01-01T01:00:00Z)", [0]),
        ("EqualTo(Mday,1970-01-02)", [1]),
        ("EqualTo(Mr.k,2)", [1]),
        ("Unknown(Mn,1), EqualTo(Ms,b)", [2]),
    ],
)
def test_a_filter_keeps_its_rows(table, printed, right):
    assert kept(table, printed) == right


@pytest.mark.parametrize(
    "printed",
    [
        "EqualTo(Mn,ScalarSubquery#12)",
        "EqualTo(Ms,ScalarSubquery#12)",
        "EqualTo(Ms,*********(redacted))",
        "Not(In(Ms, [a,b]))",
        "Not(And(EqualTo(Mn,1),Unknown(Ms,b)))",
        "Or(EqualTo(Mn,1),Unknown(Ms,b))",
        "EqualTo(Mday,1422-05-27)",
        "EqualTo(Mn,1",
        "EqualTo(Mr.`k k`,1)",
    ],
)
def test_what_is_in_doubt_keeps_every_row(table, printed):
    assert kept(table, printed) == EVERY_ROW


def test_a_time_that_is_printed_in_the_servers_zone_is_found_in_any(table):
    printed = "EqualTo(Mat,2001-09-08 21:46:40.0)"
    assert kept(table, printed, ZoneInfo("America/New_York")) == kept(table, printed, None) == [2]
