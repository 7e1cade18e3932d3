"""What spark-de uses of paimon-ftindex beyond its documentation."""

from __future__ import annotations


def safe_to_collect(native: type) -> type:
    """A subclass of its reader or writer. Without `_ptr`, one that failed to open fails again when collected."""
    return type(native.__name__, (native,), {"_ptr": None})
