"""What spark-de uses of fastavro beyond its documentation."""

from __future__ import annotations

from io import BytesIO
from typing import Any


def encoded_rows(block: Any) -> BytesIO:
    """A block's decompressed bytes, at the position up to which its rows were read."""
    stream: BytesIO = block.bytes_
    return stream
