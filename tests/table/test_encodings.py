import numpy as np
import pyarrow as pa

from tests.support.integers import encodings, integer_table
from tests.support.samples import make, rows


def test_each_column_gets_the_encoding_that_suits_its_values(path):
    random, count = np.random.default_rng(0), 5000
    suits = {
        "sorted_keys": (np.arange(count) // 4, "DELTA_BINARY_PACKED"),
        "foreign_keys": (random.integers(0, 10**6, count), "DELTA_BINARY_PACKED"),
        "classes": (random.integers(0, 10, count), "RLE_DICTIONARY"),
        "hashes": (random.integers(0, 2**63, count), "PLAIN"),
        "scores": (random.random(count), "PLAIN"),
        "labels": (random.choice(["a", "b"], count), "RLE_DICTIONARY"),
    }
    data = pa.table({name: values for name, (values, _) in suits.items()})
    table = make(path, data.schema)
    table.append(data)
    assert encodings(table.files()["file_path"][0].as_py()) == {name: to for name, (_, to) in suits.items()}
    assert table.to_arrow().equals(data)


def test_packed_deltas_keep_nulls_and_extremes(path):
    table, data = integer_table(path)
    assert table.to_arrow().equals(data)
    assert table.take([44_999, 7]).equals(data.take([44_999, 7]))


def test_a_dotted_name_and_a_member_of_another_type_can_share_a_file(path):
    data = [(f"text {n}", {"b": n}) for n in range(50)]
    assert rows(make(path, "`a.b` string, a struct<b: int>", data)) == data
