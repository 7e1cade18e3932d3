"""The type changes under which every stored value keeps its meaning."""

from __future__ import annotations

from spark_de.format.types import BINARIES, INTEGERS, TEXTS, DataType

_DIGITS = dict(zip(INTEGERS, (3, 5, 10, 19), strict=True))


def widens(old: DataType, new: DataType) -> bool:
    """Whether an atomic type `new` holds every value of `old`. Nullability is not compared."""
    if old.kind in INTEGERS and new.kind in INTEGERS:
        return INTEGERS.index(old.kind) <= INTEGERS.index(new.kind)
    if old.kind in INTEGERS and new.kind in ("FLOAT", "DOUBLE", "DECIMAL"):
        return _DIGITS[old.kind] <= {"FLOAT": 7, "DOUBLE": 15}.get(new.kind, new.size - new.scale)
    if old.kind == new.kind == "DECIMAL":
        return new.scale >= old.scale and new.size - new.scale >= old.size - old.scale
    if (old.kind, new.kind) == ("FLOAT", "DOUBLE"):
        return True
    for unbounded, bounded, _ in (TEXTS, BINARIES):
        if new.kind == unbounded:
            return old.kind in (TEXTS if unbounded in TEXTS else BINARIES)
        if new.kind == bounded:
            return old.kind in (bounded, bounded.removeprefix("VAR")) and old.size <= new.size
    if new.kind in ("CHAR", "BINARY"):
        return (old.kind, old.size) == (new.kind, new.size)
    return old.kind == new.kind and old.size <= new.size
