"""Opens a text file to import."""

from __future__ import annotations

import io
import json
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import filetype
import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.storage import Store

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".lz4", ".zip")
_BUFFER_SIZE = 4 << 20
#: As in a browser, a byte-order mark outranks the encoding that was named.
_WITH_BYTE_ORDER_MARK = ("utf-8-sig", "utf-16", "utf-32")
#: What a line end of UTF-16 becomes in UTF-8, or in the other byte order.
_MISREAD_LINE_END = re.compile("[\r\n]\0|\0[\r\n]|\u0a00")


def quoted(value: str) -> str:
    """A value as a message shows it: short, with control characters escaped."""
    return repr(value if len(value) <= 60 else value[:57] + "...")


@contextmanager
def open_text(store: Store, path: str, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    """The file's text, with its line ends as they are."""
    url = store.url(path)
    try:
        with _decompressed(store, path) as stream:
            encoding = _encoding(stream.peek(4096)[:4096], encoding, url)
            yield io.TextIOWrapper(stream, encoding, newline="")
    except UnicodeError:
        raise _encoding_error(store, path, encoding or "utf-8") from None
    except (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InvalidInput(f"Cannot read {url} to its end ({error}). Copy or export it again.") from None


@contextmanager
def _decompressed(store: Store, path: str) -> Iterator[io.BufferedReader]:
    url = store.url(path)
    openers: dict[str | None, Callable[[Any], Any]] = {
        "gz": partial(pa.CompressedInputStream, compression="gzip"),
        "bz2": partial(pa.CompressedInputStream, compression="bz2"),
        "zst": partial(pa.CompressedInputStream, compression="zstd"),
        "lz4": partial(pa.CompressedInputStream, compression="lz4"),
        "xz": lzma.LZMAFile,
        "zip": partial(_only_member, url),
    }
    with store.open_input(path) as file:
        kind = filetype.guess_extension(file.read_at(8192, 0) if file.size() else b"")
        if kind in ("xls", "xlsx", "ods"):
            raise InvalidInput(f"{url} is a spreadsheet workbook. Save the sheet as CSV first.")
        file.seek(0)
        yield io.BufferedReader(openers[kind](file) if kind in openers else file, _BUFFER_SIZE)


def _only_member(url: str, file: Any) -> Any:
    archive = zipfile.ZipFile(file)
    members = [m for m in archive.infolist() if not m.is_dir() and not m.filename.startswith("__MACOSX/")]
    if len(members) != 1 or members[0].flag_bits & 1:
        raise InvalidInput(
            f"{url} does not hold exactly one unencrypted file. Unpack it first, or if it is a spreadsheet "
            "workbook, save the sheet as CSV."
        )
    return archive.open(members[0])


def _encoding(head: bytes, given: str | None, url: str) -> str:
    try:
        "".encode(given or "utf-8")
    except LookupError:
        raise InvalidInput(f"--encoding {given} is not known. Try utf-8, cp1252 or gb18030.") from None
    found = json.detect_encoding(head)
    if found in _WITH_BYTE_ORDER_MARK:
        return found
    if given is None and _MISREAD_LINE_END.search(head.decode(found, "ignore")):
        raise InvalidInput(
            f"{url} looks like UTF-16 without a byte-order mark. Pass --encoding utf-16-le (Windows) or "
            "--encoding utf-16-be, or --encoding utf-8 if its NUL characters are data."
        )
    return given or found


def _encoding_error(store: Store, path: str, encoding: str) -> InvalidInput:
    where = store.url(path)
    with _decompressed(store, path) as stream, suppress(UnicodeError):
        for number, line in enumerate(io.TextIOWrapper(stream, encoding, errors="replace"), 1):
            if (at := line.find("\ufffd")) >= 0:
                where += f", line {number}: {quoted(line[max(0, at - 25) : at + 25].strip())}"
                break
    return InvalidInput(
        f"{where} is not valid {encoding}. Name the file's encoding, such as --encoding cp1252 (Western "
        "Excel), cp1251 (Cyrillic), gb18030 (Chinese), cp932 (Japanese), cp949 (Korean) or utf-16-le."
    )
