import os
import random
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

import spark_de as de
from tests.support.samples import make, rows, written


def files(table, kind):
    return [file for file in table.files().to_pylist() if kind in os.path.basename(file["file_path"])]


def test_null_placeholder_and_empty_bytes_stay_apart(path):
    table = make(
        path,
        "id int, a blob, b blob",
        [(0, b"zero", b"0"), (1, None, b"1"), (2, b"", None), (3, b"3" * 999, b"")],
    )
    result = table.update_by_row_id({"_ROW_ID": [0, 1], "a": [None, b""]})
    assert rows(table) == [(0, None, b"0"), (1, b"", b"1"), (2, b"", None), (3, b"3" * 999, b"")]
    assert written(table, 2) == [["a"]]
    assert result.bytes_written < 50
    assert rows(table, ["id"], where="a = X''") == [(1,), (2,)]


def test_blob_files_roll_inside_one_group(path):
    data = [(n, bytes([n]) * 100) for n in range(10)]
    table = make(
        path, "id int, image binary", data, options={"blob-field": "image", "blob.target-file-size": "300 b"}
    )
    assert [file["record_count"] for file in files(table, ".blob")] == [3, 3, 3, 1]
    assert len(files(table, ".parquet")) == 1
    assert rows(table.take([9, 2])) == [data[9], data[2]]


def test_changing_a_caption_touches_no_blob(path):
    table = make(path, "caption string, image blob", [("a", b"x" * 1000), ("b", None)])
    for file in files(table, ".blob"):
        os.remove(file["file_path"])
    table.update({"caption": "concat(caption, '!')"})
    assert rows(table, ["caption"]) == [("a!",), ("b!",)]
    assert written(table, 2) == [["caption"]]


def test_batches_are_bounded_by_bytes(path):
    table = make(path, "id int, image blob", [(n, bytes(5 * 2**20)) for n in range(8)])
    assert [batch.num_rows for batch in table.to_batches()] == [3, 3, 2]


def test_a_blob_streams_in_and_out_without_being_held(path, tmp_path):
    source, size = tmp_path / "video.bin", 96 * 2**20
    with source.open("wb") as file:
        file.seek(size - 3)
        file.write(b"end")
    table = make(path, "id int, video blob")
    tracemalloc.start()
    table.append({"id": [1], "video": [{"uri": str(source), "offset": 0, "length": -1}]})
    source.unlink()
    with table.open_blob(table.to_arrow(blobs="descriptor")["video"][0]) as file:
        assert file.seek(-3, os.SEEK_END) == size - 3
        assert file.read() == b"end"
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size / 2


def test_descriptor_blobs_point_at_outside_files(path, tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"0123456789")
    table = make(path, "id int, image binary", options={"blob-descriptor-field": "image"})
    whole, part = ({"uri": str(tmp_path / "a.jpg"), "offset": at, "length": n} for at, n in ((0, -1), (2, 3)))
    table.append({"id": [1, 2], "image": [whole, None]})
    table.update_by_row_id({"_ROW_ID": [1], "image": [part]})
    assert rows(table) == [(1, b"0123456789"), (2, b"234")]
    assert not files(table, ".blob")
    with pytest.raises(de.InvalidInput, match="takes no bytes"):
        table.append({"id": [3], "image": [b"bytes"]})


@pytest.mark.parametrize("format", [None, "parquet", "vortex", "lance"])
def test_vectors_come_back_as_fixed_size_lists_and_as_a_matrix(path, format):
    options = {"vector.file.format": format} if format else {}
    table = make(path, "id int, e vector<float, 2>", [(1, [1, 2]), (2, None), (3, [5, 6])], options=options)
    assert rows(table.take([2, 1])) == [(3, [5, 6]), (2, None)]
    table.update_by_row_id({"_ROW_ID": [1], "e": [[3, 4]]})
    assert table.to_arrow().schema.field("e").type == pa.list_(pa.float32(), 2)
    matrix = table.to_numpy("e")
    assert np.array_equal(matrix, np.array([[1, 2], [3, 4], [5, 6]], np.float32))
    assert not matrix.flags.owndata
    # Java reads a column's oldest vector file, so only the newest may stay.
    assert [file["max_sequence_number"] for file in files(table, ".vector.")] == ([2] if format else [])


def test_updating_one_of_two_vector_columns_keeps_the_other(path):
    schema = "id int, a vector<float, 1>, b vector<tinyint, 1>"
    table = make(path, schema, [(1, [1], [2])], options={"vector.file.format": "parquet"})
    table.update_by_row_id({"_ROW_ID": [0], "a": [[9]]})
    assert rows(table) == [(1, [9], [2])]
    assert [file["write_cols"] for file in files(table, ".vector.")] == [["a", "b"]]


def test_random_takes_equal_the_scan(path):
    table = make(
        path,
        "id long, s string, image blob",
        options={"target-file-row-num": 3000, "parquet.block.size": "4 kb"},
    )
    table.append(
        {"id": range(9000), "s": list(map(str, range(9000))), "image": [b"%d" % n for n in range(9000)]}
    )
    for count in (5, 8000):
        picks = random.Random(count).choices(range(9000), k=count)
        assert rows(table.take(picks)) == [(n, str(n), b"%d" % n) for n in picks]
