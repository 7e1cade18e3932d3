"""Make many named tuples at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any, TypeVar

T = TypeVar("T", bound=tuple[Any, ...])


def make_all(of: type[T], *fields: Iterable[Any]) -> Iterator[T]:
    """Like `map(of, *fields)` with every field given, but without the call into Python that doubles its time."""
    return map(tuple.__new__, repeat(of), zip(*fields, strict=True))
