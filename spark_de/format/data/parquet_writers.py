"""Which writers of Parquet get their statistics right. A wrong bound would lose rows."""

from __future__ import annotations

import re
from typing import Any

#: The first release of each whose bounds hold for every type. Earlier ones compared bytes as signed.
_SOUND_SINCE = {
    "parquet-mr": (1, 10),
    "parquet-mr compatible Photon": (0, 0),
    "parquet-cpp-arrow": (4, 0),
    "parquet-rs": (40, 0),
    "delta-rs": (0, 15),
}
#: Every release of these orders signed integers rightly.
_SOUND_FOR_INTEGERS = ("parquet-mr", "parquet-cpp")
_WRITER = re.compile(r"(.+?) version (?:py-|rs-)?(\d+)\.(\d+)")


def has_sound_statistics(created_by: str | None, column: Any) -> bool:
    """`column` is one of a file's `ColumnSchema`s."""
    writer = _WRITER.match(created_by or "")
    if writer is None:
        return False
    since = _SOUND_SINCE.get(writer[1])
    if since is not None and (int(writer[2]), int(writer[3])) >= since:
        return True
    is_signed = column.physical_type in ("INT32", "INT64") and not column.converted_type.startswith("UINT")
    return is_signed and writer[1] in _SOUND_FOR_INTEGERS
