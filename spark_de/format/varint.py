"""Base-128 varints and Paimon's delta-zigzag lists: one at a time, or a whole array at once.

Damaged input raises ValueError; the caller knows which file to name.
"""

from __future__ import annotations

import numpy as np


def varint(value: int) -> bytes:
    """Of a non-negative value."""
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def signed_varint(value: int) -> bytes:
    """In zigzag form, as Avro and Thrift store integers."""
    return varint((value << 1) ^ (value >> 63))


def read_varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """The value, and the position after it."""
    value = 0
    shift = 0
    while (byte := data[at]) > 0x7F:
        value |= (byte & 0x7F) << shift
        shift += 7
        at += 1
    return value | byte << shift, at + 1


def varint_sizes(values: np.ndarray) -> np.ndarray:
    """How many bytes each non-negative value takes."""
    sizes = np.ones(len(values), np.int64)
    for shift in range(7, int(values.max(initial=0)).bit_length(), 7):
        sizes += values >= 1 << shift
    return sizes


def put_varints(out: np.ndarray, at: np.ndarray, values: np.ndarray) -> None:
    """Write each non-negative value into the byte array `out` at its position."""
    while len(values):
        more = values > 0x7F
        out[at] = (values & 0x7F).astype(np.uint8) | (more.view(np.uint8) << 7)
        at = at[more] + 1
        values = values[more] >> 7


def get_varints(data: np.ndarray, at: np.ndarray, bits: int = 32) -> tuple[np.ndarray, np.ndarray]:
    """The varint at each position of a byte array, and the position after it. A 64th bit becomes the sign."""
    byte = data[at]
    values = (byte & 0x7F).astype(np.int64)
    after = at + 1
    longer = np.flatnonzero(byte > 0x7F)
    shift = 7
    while len(longer):
        if shift >= bits:
            raise ValueError(f"a number has more than {bits} bits")
        byte = data[after[longer]]
        values[longer] |= (byte & 0x7F).astype(np.int64) << shift
        after[longer] += 1
        longer = longer[byte > 0x7F]
        shift += 7
    return values, after


def encode_varints(values: np.ndarray) -> bytes:
    sizes = varint_sizes(values)
    out = np.empty(sizes.sum(), np.uint8)
    put_varints(out, np.cumsum(sizes) - sizes, values)
    return out.tobytes()


def encode_deltas(values: np.ndarray) -> bytes:
    """The first value and then the differences, each as a zigzag varint."""
    deltas: np.ndarray = np.diff(values.astype(np.int64, copy=False), prepend=0)
    return encode_varints(((deltas << 1) ^ (deltas >> 63)).view(np.uint64))


def decode_varints(data: bytes | memoryview | np.ndarray) -> np.ndarray:
    """The uint64 values that `encode_varints` wrote."""
    raw = np.frombuffer(data, np.uint8)
    if len(raw) and raw[-1] > 0x7F:
        raise ValueError("the last number is cut short")
    last = np.flatnonzero(raw < 0x80)
    sizes = np.diff(last, prepend=-1)
    longest = int(sizes.max(initial=0))
    if longest > 10:
        raise ValueError("a number is longer than ten bytes")
    values = raw[last].astype(np.uint64)
    for back in range(1, longest):
        longer = np.flatnonzero(sizes > back)
        values[longer] = (values[longer] << 7) | (raw[last[longer] - back] & 0x7F)
    return values


def decode_deltas(data: bytes | memoryview | np.ndarray) -> np.ndarray:
    """The int64 values that `encode_deltas` wrote."""
    return np.cumsum(from_zigzag(decode_varints(data)))


def from_zigzag(values: np.ndarray) -> np.ndarray:
    bits = values.view(np.uint64)
    signed: np.ndarray = (bits >> np.uint64(1)).view(np.int64) ^ -(bits & np.uint64(1)).view(np.int64)
    return signed
