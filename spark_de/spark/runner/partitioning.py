"""Send rows to a chosen partition through Spark's hash partitioning."""

from __future__ import annotations

from functools import cache
from itertools import count


@cache
def keys_by_partition(partitions: int) -> list[int]:
    """An INT for each partition that Spark hashes to it. Plain numbers would collide and idle tasks."""
    found: dict[int, int] = {}
    for key in count():
        found.setdefault(_murmur3(key) % partitions, key)
        if len(found) == partitions:
            break
    return [found[index] for index in range(partitions)]


def _murmur3(value: int) -> int:
    """Spark's `hash` of an INT."""

    def rotated(word: int, by: int) -> int:
        word &= 0xFFFFFFFF
        return (word << by | word >> (32 - by)) & 0xFFFFFFFF

    state = (rotated(42 ^ rotated(value * 0xCC9E2D51, 15) * 0x1B873593, 13) * 5 + 0xE6546B64 & 0xFFFFFFFF) ^ 4
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * factor & 0xFFFFFFFF
    return state - 2**32 if state >= 2**31 else state
