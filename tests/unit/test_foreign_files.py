import sys

import pyarrow as pa
import pytest

from spark_de.errors import CorruptTable, Unsupported
from spark_de.format.data.foreign_files import count_rows, open_writer, read_file
from spark_de.storage import Store
from tests.support.servers.s3 import s3  # noqa: F401

ROWS = 20_000
TABLE = pa.table(
    {
        "a": pa.array([None if i % 7 == 0 else [i, -i] for i in range(ROWS)], pa.list_(pa.float32(), 2)),
        "b c": pa.array([[i % 100] * 3 for i in range(ROWS)], pa.list_(pa.int8(), 3)),
        "d": pa.array([None if i > 5 else [True, i > 2] for i in range(ROWS)], pa.list_(pa.bool_(), 2)),
    }
)

pytestmark = pytest.mark.parametrize("format", ["vortex", "lance"])


def write(store, path, format, table=TABLE):
    writer = open_writer(store, path, format, table.schema)
    for batch in table.to_batches(3000):
        writer.write(batch)
    writer.close()


@pytest.mark.parametrize("path", ["bucket-0/f", "k=a%2Fb 图#?/f"])
@pytest.mark.parametrize("remote", [False, True])
def test_any_rows_and_columns_come_back(tmp_path, s3, format, remote, path):  # noqa: F811
    store = Store(s3.new_location(), s3.storage_options) if remote else Store(tmp_path)
    write(store, path, format)
    assert count_rows(store, path, format) == ROWS
    for columns, start, stop in [(["d", "b c", "a"], 0, ROWS), (["a"], 8001, 8200), (["b c"], 9, 10)]:
        found = pa.Table.from_batches(read_file(store, path, format, columns, start, stop))
        assert found.to_pydict() == TABLE.select(columns).slice(start, stop - start).to_pydict()
    assert list(read_file(store, path, format, ["a"], 5, 5)) == []


def test_wrong_file_is_named(tmp_path, format):
    store = Store(tmp_path)
    write(store, "f", format, TABLE.slice(0, 10))
    store.write("cut", store.read("f")[:-9])
    store.write("empty", b"")
    for path, column, stop in [
        ("f", "a", 11),
        ("f", "x", 1),
        ("cut", "a", 1),
        ("empty", "a", 1),
        ("no", "a", 1),
    ]:
        with pytest.raises(CorruptTable, match=store.url(path)):
            list(read_file(store, path, format, [column], 0, stop))


def test_missing_package_names_the_extra(tmp_path, format, monkeypatch):
    monkeypatch.setitem(sys.modules, "lance.file" if format == "lance" else format, None)
    with pytest.raises(Unsupported, match=rf"spark-de\[{format}\]"):
        count_rows(Store(tmp_path), "f", format)
