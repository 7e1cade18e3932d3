import random
import struct

import numpy as np
import pyarrow as pa
import pytest

from spark_de.errors import Unsupported
from spark_de.format.arrow_types import to_arrow
from spark_de.format.ddl import parse_type
from spark_de.format.index import btree, btree_keys


def encoded(values, kind):
    of = parse_type(kind)
    return btree.encode_btree(pa.array(values, to_arrow(of)), np.arange(len(values)), of)


def find(data, kind, spans, nulls=False, limit=10**9, reads=None):
    def read(ranges):
        (reads if reads is not None else []).extend(size for _, size in ranges)
        return [data[at : at + size] for at, size in ranges]

    found = btree.find_rows(read, len(data), parse_type(kind), spans, nulls, limit)
    return found if found is None else sorted(found.tolist())


@pytest.mark.parametrize("distinct", [3, 40_000])
def test_lookups_across_blocks_equal_a_filter(distinct):
    rng = random.Random(distinct)
    values = [None if rng.random() < 0.01 else rng.randrange(distinct) - 2 for _ in range(60_000)]
    data, _ = encoded(values, "bigint")
    numbers = np.array(values, float)
    for _ in range(40):
        low = rng.randrange(-4, distinct)
        high, flags = low + rng.choice([0, 1, 5000]), (rng.random() < 0.6, rng.random() < 0.6)
        above, below = (
            (numbers >= low if flags[0] else numbers > low),
            (numbers <= high if flags[1] else numbers < high),
        )
        assert find(data, "bigint", [(low, high, *flags)]) == np.flatnonzero(above & below).tolist()
    assert find(data, "bigint", [(None, None, False, False)], nulls=True) == list(range(60_000))
    assert find(data, "bigint", [(None, None, False, False)], limit=4096) is None


def test_a_point_lookup_reads_one_block():
    (data, _), reads = encoded(list(range(200_000)), "int"), []
    assert find(data, "int", [(123_456, 123_456, True, True)], reads=reads) == [123_456]
    assert len(reads) == 3 and sum(reads) < 40_000


@pytest.mark.parametrize(
    ("values", "summary"),
    [([None], (None, None, True)), (["", None], (b"", b"", True)), (["é", "z"], (b"z", "é".encode(), False))],
)
def test_the_summary_tells_an_empty_key_from_none(values, summary):
    assert btree.decode_summary(btree.encode_summary(encoded(values, "string")[1])) == summary


def test_keys_are_spelt_as_in_java():
    def key(value, kind):
        return btree_keys.encode_keys(pa.array([value], to_arrow(parse_type(kind))), parse_type(kind))[
            0
        ].as_py()

    assert key(-2, "smallint") == b"\xfe\xff"
    assert [key(n, "decimal(20, 0)") for n in (0, 128, -128, -129)] == [
        b"\0",
        b"\0\x80",
        b"\x80",
        b"\xff\x7f",
    ]
    assert key(-1, "timestamp") == struct.pack("<q", -1) + b"\xd8\xfc\x3c"


def test_damage_and_newer_versions_are_not_misread():
    data, _ = encoded([1, 2, None], "int")
    everything = [(None, None, False, False)]
    for at in range(len(data) - 52):
        with pytest.raises(ValueError, match="checksum"):
            find(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], "int", everything, nulls=True)
    with pytest.raises(Unsupported, match="version 2"):
        find(data[:-8] + struct.pack("<I", 2) + data[-4:], "int", everything)
