"""A table with columns of every shape in several row groups, and a count of the rows that get encoded."""

import datetime
import decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from spark_de.write import chunk_source
from spark_de.write.parquet import ParquetFileWriter
from tests.support.samples import make

ROWS = 3000
SCHEMA = (
    "id long, label string, score double, price decimal(20, 2), day date, e array<float>, "
    "s struct<a: int, b: array<string>>, m map<string, int>, unset array<int>"
)


def row(n):
    return (
        n,
        None if n % 7 == 0 else f"class {n % 3}",
        n / 4,
        decimal.Decimal(n) / 4,
        datetime.date(2020, 1, 1) + datetime.timedelta(n),
        [n + k / 2 for k in range(16)],
        {"a": n, "b": ["x"] * (n % 3)},
        [("k", n)],
        None,
    )


def table(path, monkeypatch, **options):
    """Its chunks are copied, however small they are."""
    monkeypatch.setattr(chunk_source, "_WORTH_COPYING", 0)
    return make(
        path, SCHEMA, list(map(row, range(ROWS))), options={"parquet.block.size": "100 kb", **options}
    )


def paged_table(path, monkeypatch, of="array<float>", lengths=(0, 3, 40), page_version="2.0", **options):
    """Its column `e` is one row group of many pages. Also gives that column's values."""
    monkeypatch.setattr(chunk_source, "_WORTH_COPYING", 0)
    arrows_writer = pq.ParquetWriter

    def writer(*given, **keywords):
        small_pages = {"data_page_size": 2000, "write_batch_size": 64, "data_page_version": page_version}
        return arrows_writer(*given, **keywords | small_pages)

    monkeypatch.setattr(pq, "ParquetWriter", writer)
    draw = np.random.default_rng(0)
    values = [draw.random(length, np.float32).tolist() for length in draw.choice(lengths, ROWS)]
    return make(path, f"id long, e {of}", list(enumerate(values)), options=options), values


def count_encoded(monkeypatch):
    """From now on, the number of values by column that go through the encoder."""
    counts = {}
    stored = ParquetFileWriter._stored

    def counting(self, field, column):
        counts[field.name] = counts.get(field.name, 0) + len(column)
        return stored(self, field, column)

    monkeypatch.setattr(ParquetFileWriter, "_stored", counting)
    return counts


def set_embedding(t, row_ids):
    values = pa.array([[-1.0]] * len(row_ids), pa.list_(pa.float32()))
    t.update_by_row_id(pa.table({"_ROW_ID": row_ids, "e": values}))
