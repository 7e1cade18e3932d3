"""A value as a line of text for a person, and rows of them as a grid."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from spark_de.format.arrow_types import BLOB_DESCRIPTOR, VARIANT, is_bytes, is_list
from spark_de.interop.display.grid import shortened

_SHOWN_ITEMS = 8
_SHOWN_NUMBERS = 3
_CELL_WIDTH = 60


def described(value: pa.Scalar, width: int) -> str:
    """Bytes are counted, and a long list of numbers is summarised."""
    of = value.type
    if not value.is_valid:
        return "NULL"
    if of == BLOB_DESCRIPTOR:
        length = value["length"].as_py()
        return f"<{length:,} bytes>" if length >= 0 else shortened(f"<{value['uri'].as_py()}>", width)
    if of == VARIANT:
        return f"<variant, {value['value'].as_buffer().size:,} bytes>"
    if is_bytes(of):
        return f"<{value.as_buffer().size:,} bytes>"
    if pa.types.is_struct(of):
        return shortened(
            "{" + ", ".join(f"{key}: {described(value[key], width)}" for key in value) + "}", width
        )
    if pa.types.is_map(of):
        entries = (f"{described(e[0], width)}: {described(e[1], width)}" for e in value.values[:_SHOWN_ITEMS])
        return shortened("{" + _listed(entries, len(value)) + "}", width)
    if is_list(of) and pa.types.is_floating(of.value_type) and len(value) > _SHOWN_ITEMS:
        return _embedding(value.values)
    if is_list(of):
        items = (described(each, width) for each in value.values[:_SHOWN_ITEMS])
        return shortened(f"[{_listed(items, len(value))}]", width)
    if pa.types.is_decimal(of):
        return f"{value.as_py():f}"
    return shortened(value.cast(pa.string()).as_py(), width)


def _listed(texts: Iterator[str], count: int) -> str:
    return ", ".join(texts) + (f", … {count:,} in all" if count > _SHOWN_ITEMS else "")


def _embedding(numbers: pa.Array) -> str:
    values = numbers.to_numpy(zero_copy_only=False).tolist()
    first = ", ".join(f"{each:.3g}" for each in values[:_SHOWN_NUMBERS])
    return f"[{first}, …] {len(values):,} values, norm {math.hypot(*values):.3g}"


def is_number(of: pa.DataType) -> bool:
    return bool(pa.types.is_integer(of) or pa.types.is_floating(of) or pa.types.is_decimal(of))


def as_text(rows: pa.Table) -> str:
    cells = [[described(value, _CELL_WIDTH) for value in column] for column in rows.columns]
    header = [shortened(name, _CELL_WIDTH) for name in rows.column_names]
    return "\n".join(aligned([header, *zip(*cells, strict=True)], list(map(is_number, rows.schema.types))))


def aligned(lines: Sequence[Sequence[str]], to_right: Sequence[Any]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, widths, to_right, strict=True)
        yield "  ".join(text.rjust(n) if right else text.ljust(n) for text, n, right in cells).rstrip()
