"""Show some rows: as HTML with thumbnails in a notebook, and as text anywhere else."""

from __future__ import annotations

import io
import sys
from functools import partial
from html import escape

import pyarrow as pa

from spark_de.errors import Error
from spark_de.format.arrow_types import BLOB_DESCRIPTOR, holds_descriptors, is_bytes
from spark_de.format.nested import split_items
from spark_de.interop.display import cells, thumbnails
from spark_de.read.payloads import open_payload
from spark_de.storage import Store

_CELL_WIDTH = 300
_SHOWN_ELEMENTS = 4
_CELL = "padding:3px 10px;vertical-align:top;max-width:28em;overflow-wrap:break-word;text-align:"
_NOTE = '<span style="opacity:.65;font-size:85%">{}</span>'


def show(store: Store, rows: pa.Table) -> None:
    """`rows` has its BLOBs as descriptors."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is None or not hasattr(shell, "kernel"):
        encoding = sys.stdout.encoding or "utf-8"
        print(cells.as_text(rows).encode(encoding, "backslashreplace").decode(encoding))
        return
    from IPython.display import display

    display({"text/html": as_html(store, rows), "text/plain": cells.as_text(rows)}, raw=True)


def as_html(store: Store, rows: pa.Table) -> str:
    sides = ["right" if cells.is_number(of) else "left" for of in rows.schema.types]

    def line(tag: str, contents: list[str]) -> str:
        pairs = zip(sides, contents, strict=True)
        return (
            "<tr>" + "".join(f'<{tag} style="{_CELL}{side}">{each}</{tag}>' for side, each in pairs) + "</tr>"
        )

    def row(number: int) -> str:
        return line("td", [_cell(store, column[number]) for column in rows.columns])

    header = line("th", list(map(escape, rows.column_names)))
    body = "".join(store.together([partial(row, number) for number in range(len(rows))]))
    # Without these classes, a notebook reads text between dollar signs as mathematics.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">'
        f"<table><thead>{header}</thead><tbody>{body}</tbody></table></div>"
    )


def _cell(store: Store, value: pa.Scalar) -> str:
    if not value.is_valid:
        return _NOTE.format("NULL")
    if value.type == BLOB_DESCRIPTOR or is_bytes(value.type):
        return _media(store, value)
    if not holds_descriptors(value.type) or not len(value):
        return escape(cells.described(value, _CELL_WIDTH))
    _, keys, items = split_items(pa.repeat(value, 1))
    shown = [_cell(store, each) for each in items[:_SHOWN_ELEMENTS]]
    for at, key in enumerate([] if keys is None else keys[:_SHOWN_ELEMENTS]):
        shown[at] = f"{escape(cells.described(key, _CELL_WIDTH))}<br>{shown[at]}"
    if len(items) > _SHOWN_ELEMENTS:
        shown.append(_NOTE.format(f"… {len(items):,} in all"))
    return '<div style="display:flex;gap:8px">' + "".join(f"<div>{each}</div>" for each in shown) + "</div>"


def _media(store: Store, value: pa.Scalar) -> str:
    try:
        with (
            io.BytesIO(value.as_py())
            if is_bytes(value.type)
            else open_payload(store, **value.as_py()) as file
        ):
            size = file.seek(0, io.SEEK_END)
            file.seek(0)
            caption, uri = thumbnails.glance(file, size)
    except Error as error:  # such as a descriptor of a file that is gone, which is worth seeing too
        return _NOTE.format(escape(str(error)))
    note = _NOTE.format(escape(caption))
    if uri is None:
        return note
    limits = f"max-width:{thumbnails.SIDE}px;max-height:{thumbnails.SIDE}px"
    return f'<img src="{uri}" alt="{escape(caption)}" style="{limits};display:block;margin:0">{note}'
