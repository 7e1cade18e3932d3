"""One table of edge values. Each type has columns `<name>` and `<name>2` that hold every pair of them."""

import math
import random
from datetime import datetime, timedelta
from decimal import Decimal

import pyarrow as pa

SIDE = 16
ROWS = SIDE * SIDE
ZONE = "America/Los_Angeles"


def _integers(bits):
    top = 2 ** (bits - 1)
    return [0, 1, -1, 2, 5, -7, 100, top - 1, -top, top - 2, top // 2 + 1]


def _decimals(text):
    return [Decimal(each) for each in text.split()]


def _strings(text):
    return text.split("|")


def _micros(text):
    return [
        (datetime.fromisoformat(each) - datetime(1970, 1, 1)) // timedelta(microseconds=1) for each in text
    ]


FLOATS = [0.0, -0.0, 1.0, -1.0, 0.1, 2.5, -2.5, 5.0, math.nan, math.inf, -math.inf, 2.0**31, 2.0**63]
MOMENTS = _micros(
    [
        "1970-01-01",
        "1969-12-31 23:59:59.999999",
        "2024-03-10 02:30:00",
        "2024-03-10 10:00:00",
        "2024-11-03 01:30:00",
        "2024-11-03 08:30:00",
        "2024-11-03 09:30:00",
        "2024-02-29 00:00:00",
        "2024-02-29 08:00:00",
        "2024-02-29 12:34:56.120",
        "2100-07-01 12:00:00",
        "1800-01-01 00:00:10",
        "0001-01-02",
        "9999-12-31 23:59:59.999999",
    ]
)
PAIRED = {
    "b": (pa.bool_(), [True, False]),
    "y": (pa.int8(), _integers(8)),
    "h": (pa.int16(), _integers(16)),
    "i": (pa.int32(), [*_integers(32), 2**24 + 1]),
    "l": (pa.int64(), [*_integers(64), 2**53 + 1, 2**31]),
    "f": (pa.float32(), [*FLOATS, 3e38, 2.0**24]),
    "d": (pa.float64(), [*FLOATS, 1e308, 2.0**53]),
    "m": (pa.decimal128(10, 2), _decimals("0 1 -1 .1 2.5 -2.5 5 .05 99999999.99 -99999999.99 127.99 3")),
    "w": (pa.decimal128(38, 18), _decimals(f"0 1 -3 .1 2.5 1e-18 -5e-7 {'9' * 20}.{'9' * 18} {2**63} 7.7")),
    "z": (pa.decimal128(38, 0), _decimals(f"0 1 -1 3 {'9' * 38} -{'9' * 38} {2**63} {2**64} {2**53 + 1}")),
    "s": (
        pa.string(),
        [
            "",
            "a",
            "A",
            "ab",
            " a b ",
            "a%b",
            "a_b",
            "a\\b",
            "a\nb",
            "ßİΣ ΑΣ",
            "😀é",
            "\uffff",
            "1",
            "2.5",
            "\t5",
        ],
    ),
    "x": (pa.binary(), [b"", b"a", b"ab", b"\x00", b"\x7f", "é".encode()]),
    "dt": (pa.date32(), [0, -1, 19782, 19792, 20030, 47663, -719162, 2932896, 2932897, -141428, -719600]),
    "ts": (pa.timestamp("us", "UTC"), MOMENTS),
    "nt": (pa.timestamp("us"), MOMENTS),
}

_random = random.Random(0)
SINGLE = {
    "number_text": (
        pa.string(),
        _strings(
            "0|-0|+7|007|128|-129|2147483648|9223372036854775807|9223372036854775808|1.|.5|.|1.5|-1.005"
            "|1e2|1E-2|1e|1e400|1e-400|1d|1.5F|1L|1BD| 1 |\t1\n|1\x7f|1 1|1,000|1_0||+|-|--1|+-1|NaN|nan"
            "|-NaN|-nan|inf|+INF|-Infinity|infinit|true|T|yes|No|n|on| false |0.1|16777217"
            "|1.00000017881393432617187499|1e39"
        ),
    ),
    "date_text": (
        pa.string(),
        _strings(
            "2024|2024-2|2024-02-29|2023-02-29|2024-2-9| 2024-02-29 |2024-02-29T|2024-02-29 x|2024-02-29x"
            "|24-02-29|2024-13-01|2024-00-01|2024-|2024-02-|2024/02/29|20240229|+2024-01-01|-0044-03-15"
            "|0000-01-01|12345-01-01|2024-02-29 1|2024-02-29 1:2|2024-02-29T01:02:03|2024-02-29 01:02:03."
            "|2024-02-29 01:02:03.1234567|2024-02-29 24:00:00|2024-02-29 23:59:60|2024-02-29 01:02:03Z"
            "|2024-02-29 01:02:03+08:00|2024-02-29 01:02:03.5 -1:30|2024-02-29 01:02:03 Asia/Tokyo"
            "|2024-02-29 01:02:03 UTC+3|2024-02-29 01:02Z|2024-02-29 01:02:03 Nowhere"
            "|2024-02-29 01:02:03+0530|2024-02-29 01:02:03+19:00|2024-03-10 02:30:00|2024-11-03 01:30:00"
            "|2100-07-01 00:00:00|1500-01-01 00:00:00||abc|2024-02-29  01:02:03"
        ),
    ),
    "iso_text": (pa.string(), ["2024-03-10 02:30:00", "2024-11-03T01:30:00.25", "2100-07-01", "0001-01-01"]),
    "fraction": (
        pa.float64(),
        [
            1.005,
            2.675,
            0.285,
            0.49999999999999994,
            -0.4,
            1e-3,
            9.99e-4,
            1e7,
            9999999.0,
            5e-324,
            1e15 + 0.5,
            1e21,
        ]
        + [round(_random.uniform(-50, 50), _random.randrange(5)) for _ in range(150)]
        + [_random.uniform(-1, 1) * 10 ** _random.randrange(-12, 15) for _ in range(80)],
    ),
    "arr": (pa.list_(pa.int32()), [[], [1, None], [3]]),
    "mp": (pa.map_(pa.string(), pa.int32()), [[], [("k", 1), ("j", None)]]),
    "st": (
        pa.struct({"Num": pa.int32(), "sub": pa.struct({"a b": pa.string()})}),
        [{"Num": 1, "sub": {"a b": "p"}}, {"Num": None, "sub": None}],
    ),
    "odd `name`.x": (pa.int32(), [1, 2]),
    "end": (pa.int32(), [1, 3]),
    "date": (pa.int32(), [2, 3, 4]),
}


def edge_table():
    columns = {}
    for name, (type_, values) in PAIRED.items():
        assert len(values) < SIDE
        side = [*values, *[None] * SIDE]
        columns[name] = pa.array([side[row // SIDE] for row in range(ROWS)], type_)
        columns[name + "2"] = pa.array([side[row % SIDE] for row in range(ROWS)], type_)
    for name, (type_, values) in SINGLE.items():
        assert len(values) < ROWS
        columns[name] = pa.array(([*values, None] * ROWS)[:ROWS], type_)
    return pa.table(columns)
