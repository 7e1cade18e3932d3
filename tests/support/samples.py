"""Small tables for tests, and what is in them."""

import hashlib
from pathlib import Path

import pyarrow as pa

import spark_de as de


def make(path, schema, *appends, spark=None, **keywords):
    """A table with one append for each list of row tuples. Its tasks run on `spark`, or in this process."""
    table = de.Table.create(path, schema, spark=spark, local=spark is None, **keywords)
    for each in appends:
        table.append(arrow(table, each))
    return table


def arrow(table, tuples):
    schema = table.schema
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in tuples], schema)


def rows(source, columns=None, **keywords):
    """The rows of a Table, an Arrow table or a DataFrame as tuples; a DataFrame's are sorted."""
    if isinstance(source, de.Table):
        source = source.to_arrow(columns, **keywords)
    if isinstance(source, pa.Table):
        return list(zip(*(column.to_pylist() for column in source.columns), strict=True))
    return sorted(map(tuple, source.collect()), key=lambda row: [(value is None, value) for value in row[:2]])


def written(table, snapshot_id):
    """The column lists of the live files that a snapshot wrote."""
    files = table.files().to_pylist()
    return [file["write_cols"] for file in files if file["max_sequence_number"] == snapshot_id]


def digests(path):
    """The content hash of each data file under a table."""
    return {file: hashlib.sha256(file.read_bytes()).digest() for file in Path(path).rglob("data-*")}
