"""Print rows and results, for a person or as JSON."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, time
from typing import Any

from spark_de.interop.display.cells import aligned
from spark_de.interop.display.grid import shortened

_CELL_WIDTH = 60


def as_json(value: Any) -> str:
    """Bytes become Base64, times ISO 8601, and decimals and non-finite numbers text."""
    return json.dumps(_plain(value), ensure_ascii=False)


def _plain(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if isinstance(value, date | time) else str(value)


def print_rows(names: Sequence[str], rows: Iterable[Sequence[Any]], in_json: bool) -> None:
    if in_json:
        for row in rows:
            print(as_json(dict(zip(names, row, strict=True))))
        return
    rows = list(rows)
    numeric = [any(type(row[at]) in (int, float) for row in rows) for at in range(len(names))]
    texts = [[_cell(value) for value in row] for row in (names, *rows)]
    for line in aligned(texts, numeric):
        print(line)


def print_facts(facts: Mapping[str, Any], in_json: bool) -> None:
    if in_json:
        print(as_json(facts))
        return
    width = max(map(len, facts))
    for name, value in facts.items():
        for at, each in enumerate((value or ["none"]) if isinstance(value, list | tuple) else [value]):
            is_count = type(each) is int and not name.endswith(("_id", "version"))
            text = f"{each:,}" if is_count else f"{each:.2f}" if type(each) is float else str(each)
            print(f"{'' if at else name.replace('_', ' '):{width}}  {shortened(text, 1000)}")


def _cell(value: Any) -> str:
    if isinstance(value, bytes):
        return f"<{len(value):,} bytes>"
    if isinstance(value, bool | list | dict):
        return shortened(as_json(value), _CELL_WIDTH)
    return "NULL" if value is None else shortened(str(value), _CELL_WIDTH)
