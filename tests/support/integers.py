"""Every type that Parquet stores as integers, with values that are written as packed deltas."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.samples import make

SCHEMA = (
    "id long, tiny tinyint, small smallint, whole int, big long, money decimal(9, 2), mid decimal(18, 4), "
    "day date, wall timestamp_ntz, instant timestamp, tokens array<int>, point struct<x: long>, gone long"
)


def integer_table(path, count=45_000, **keywords):
    """The table and its rows. They rise at first; then come NULLs, random values and the type's extremes."""
    table, random = make(path, SCHEMA, **keywords), np.random.default_rng(0)
    types, later = dict(zip(table.schema.names, table.schema.types, strict=True)), np.arange(count) >= 5000

    def values(low, high, of):
        drawn = random.integers(low, high, count, endpoint=True)
        drawn[-4:] = low, high, low, high
        rising = low + np.minimum(np.arange(count) // 20, min(high - low, count))
        return pa.array(np.where(later, drawn, rising), of, mask=later & (random.random(count) < 0.1))

    def decimals(name):
        most = 10 ** types[name].precision - 1
        return values(-most, most, pa.int64()).cast(pa.decimal128(19, 0)).view(types[name])

    micros = (0, 4 * 10**15, pa.int64())
    columns = {
        "id": np.arange(count),
        "tiny": values(-(2**7), 2**7 - 1, pa.int8()),
        "small": values(-(2**15), 2**15 - 1, pa.int16()),
        "whole": values(-(2**31), 2**31 - 1, pa.int32()),
        "big": values(-(2**63), 2**63 - 1, pa.int64()),
        "money": decimals("money"),
        "mid": decimals("mid"),
        "day": values(-50_000, 50_000, pa.int32()).view(pa.date32()),
        "wall": values(*micros).view(types["wall"]),
        "instant": values(*micros).view(types["instant"]),
        "tokens": pa.ListArray.from_arrays(np.arange(count + 1) // 2 * 2, values(0, 50_000, pa.int32())),
        "point": pa.StructArray.from_arrays([values(-(2**40), 2**40, pa.int64())], ["x"]),
        "gone": pa.array(np.arange(count), mask=later),  # whole pages without a value
    }
    data = pa.table(columns).cast(table.schema)
    table.append(data)
    (file,) = table.files()["file_path"].to_pylist()
    assert set(encodings(file).values()) == {"DELTA_BINARY_PACKED"}
    return table, data


def encodings(file):
    """How each leaf's values are encoded in the first row group."""
    block = pq.read_metadata(file).row_group(0)
    chunks = map(block.column, range(block.num_columns))
    ranked = ("RLE_DICTIONARY", "DELTA_BINARY_PACKED", "PLAIN")
    return {each.path_in_schema: next(e for e in ranked if e in each.encodings) for each in chunks}
