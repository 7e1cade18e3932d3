"""Updates and compactions copy the Parquet column chunks that stay the same."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spark_de as de
from spark_de.format.data import thrift
from spark_de.read.footers import stored_footer
from spark_de.table.context import context_of
from spark_de.write import chunk_source
from tests.support import spliced
from tests.support.samples import make, rows
from tests.support.spliced import ROWS, count_encoded, set_embedding


def newest_file(table):
    return table.files().sort_by("max_sequence_number")["file_path"][-1].as_py()


def statistics(table):
    return sorted((file.max_sequence, file.stats) for file in context_of(table).state().files())


@pytest.mark.parametrize("row_ids", [[0], [1500, 1501], [ROWS - 1], [3, ROWS - 2]])
def test_an_update_encodes_only_the_row_groups_that_it_touches(path, monkeypatch, row_ids):
    table = spliced.table(path, monkeypatch)
    encoded = count_encoded(monkeypatch)
    set_embedding(table, row_ids)
    assert 0 < encoded["e"] < ROWS / 2
    assert rows(table, ["e"]) == [([-1.0] if n in row_ids else spliced.row(n)[5],) for n in range(ROWS)]


@pytest.mark.parametrize("codec", ["zstd", "none"])
@pytest.mark.parametrize("row_ids", [[0], [1500, 1501], [1400, 1600], [ROWS - 1]])
def test_an_update_of_lists_encodes_only_their_pages(path, monkeypatch, row_ids, codec):
    table, values = spliced.paged_table(path, monkeypatch, **{"file.compression": codec})
    encoded = count_encoded(monkeypatch)
    set_embedding(table, row_ids)
    assert 0 < encoded["e"] < ROWS / 8
    assert rows(table, ["e"]) == [([-1.0] if n in row_ids else each,) for n, each in enumerate(values)]
    assert pq.read_metadata(newest_file(table)).num_row_groups == 1


@pytest.mark.parametrize("page_version", ["1.0", "2.0"])
@pytest.mark.parametrize("block_size", ["60 kb", "1 mb"])
@pytest.mark.parametrize("of", ["array<float>", "vector<float, 8>"])
def test_pages_stay_right_through_many_updates(path, monkeypatch, of, block_size, page_version):
    options = {"parquet.block.size": block_size, "vector.file.format": "parquet"}
    table, values = spliced.paged_table(path, monkeypatch, of, [8], page_version, **options)
    draw = np.random.default_rng(1)
    for step in range(12):
        first = int(draw.integers(ROWS))
        row_ids = sorted({first, *((first + draw.integers(0, 4 ** draw.integers(6), 3)) % ROWS).tolist()})
        for row_id in row_ids:
            values[row_id] = None if step == 9 else draw.random(8, np.float32).tolist()
        new = pa.array([values[row_id] for row_id in row_ids], pa.list_(pa.float32()))
        table.update_by_row_id(pa.table({"_ROW_ID": row_ids, "e": new}))
        assert table.to_arrow(["e"])["e"].to_pylist() == values
        assert table.count("e IS NULL") == values.count(None)
    table.compact()
    assert table.to_arrow(["e"])["e"].to_pylist() == values
    table.verify(deep=True)


def test_a_page_whose_header_miscounts_its_rows_is_not_copied(path, monkeypatch):
    table, _ = spliced.paged_table(path, monkeypatch)
    file = Path(newest_file(table))
    data = bytearray(file.read_bytes())
    start = pq.read_metadata(file).row_group(0).column(1).data_page_offset
    header, stop = thrift.decode(data, start, depth=1)
    _, counts = header[8]
    counts[3] = (thrift.I32, counts[3][1] ^ 1)
    data[start:stop] = thrift.encode(header)
    file.write_bytes(data)
    with pytest.raises(de.CorruptTable, match=f"{file.name}.*do not hold the rows"):
        set_embedding(table, [1500])


def test_a_compaction_encodes_only_the_updated_columns(path, monkeypatch):
    table = spliced.table(path, monkeypatch)
    table.update({"score": "-score"})
    table.add_column("added", "int")
    table.rename_column("day", "renamed")
    before = table.to_arrow()
    encoded = count_encoded(monkeypatch)
    table.compact()
    assert encoded == dict.fromkeys(["score", "renamed", "added"], ROWS)
    assert table.files().num_rows == 1
    assert table.to_arrow().equals(before)
    assert rows(table, ["id"], where="id = 2999 OR score = -1") == [(4,), (2999,)]
    table.verify(deep=True)


def test_copied_and_encoded_files_have_the_same_rows_and_statistics(path, tmp_path, monkeypatch):
    copying = spliced.table(path, monkeypatch)
    encoding = de.Table(shutil.copytree(path, tmp_path / "twin"), local=True)
    seen = []
    for table, least in ((copying, 0), (encoding, 2**40)):
        monkeypatch.setattr(chunk_source, "_WORTH_COPYING", least)
        table.update({"label": "NULL", "s.a": "-1", "e": "NULL"}, where="id = 2000")
        table.update_by_row_id(pa.table({"_ROW_ID": [5], "score": [float("nan")]}))
        table.update({"score": "0"}, where="id = 2900")
        table.delete("id = 9")
        updated = statistics(table)
        table.compact()
        seen.append((updated, statistics(table), str(table.to_arrow().to_pylist())))
    assert seen[0] == seen[1]


@pytest.mark.parametrize("option", [{"file.compression": "snappy"}, {"parquet.block.size": "10 kb"}])
def test_a_compaction_follows_options_that_have_changed(path, monkeypatch, option):
    table = spliced.table(path, monkeypatch)
    table.update({"score": "1"})
    table.set_options(option)
    encoded = count_encoded(monkeypatch)
    table.compact()
    assert set(encoded) == set(table.schema.names)


def test_a_vector_file_is_copied_too(path, monkeypatch):
    monkeypatch.setattr(chunk_source, "_WORTH_COPYING", 0)
    options = {"vector.file.format": "parquet", "parquet.block.size": "20 kb"}
    table = make(path, "id long, v vector<float, 8>", options=options)
    vectors = np.random.default_rng(0).random((ROWS, 8), np.float32)
    table.append({"id": np.arange(ROWS), "v": vectors})
    encoded = count_encoded(monkeypatch)
    table.update({"v": "NULL"}, where="id = 1000")
    assert 0 < encoded["v"] < ROWS / 2
    assert rows(table, ["v"]) == [(None if n == 1000 else each,) for n, each in enumerate(vectors.tolist())]


def test_a_damaged_page_is_not_copied(path, monkeypatch):
    table = spliced.table(path, monkeypatch)
    file = Path(newest_file(table))
    table.update({"score": "1"})
    chunk = pq.read_metadata(file).row_group(1).column(5)
    data = bytearray(file.read_bytes())
    data[chunk.data_page_offset + chunk.total_compressed_size // 2] ^= 1
    file.write_bytes(data)
    before = set(Path(path).rglob("data-*"))
    with pytest.raises(de.CorruptTable, match=f"{file.name}.*checksum"):
        table.compact()
    assert set(Path(path).rglob("data-*")) == before


@pytest.mark.parametrize("depth", [0, 3, 9])
def test_a_footer_is_written_back_byte_for_byte(path, monkeypatch, depth):
    stored = stored_footer(pa.OSFile(newest_file(spliced.table(path, monkeypatch))))
    fields, end = thrift.decode(stored, depth=depth)
    assert end == len(stored) - 8
    assert thrift.encode(fields) == stored[:end]
