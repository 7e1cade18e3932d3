"""Opens a text file to import, whatever its compression and encoding."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.storage import Store

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".lz4", ".zip")
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_BUFFER_SIZE = 4 << 20


def quoted(value: str) -> str:
    """A value as a message shows it: short, with control characters escaped."""
    return repr(value if len(value) <= 60 else value[:57] + "...")


@contextmanager
def open_text(store: Store, path: str, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    """The file's text, with its line ends as they are."""
    url = store.url(path)
    try:
        with ExitStack() as stack:
            stream = _decompressed(store, path, stack)
            encoding = _encoding(stream.peek(256)[:256], encoding, url)
            yield io.TextIOWrapper(stream, encoding, newline="")
    except UnicodeDecodeError:
        raise _encoding_error(store, path, encoding or "utf-8") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InvalidInput(f"Cannot read {url} to its end ({error}). Copy or export it again.") from None


def _decompressed(store: Store, path: str, stack: ExitStack) -> io.BufferedReader:
    file = stack.enter_context(store.open_input(path))
    magic = file.read(10)
    file.seek(0)
    stream: Any = file
    if magic.startswith(b"\x1f\x8b"):
        stream = gzip.GzipFile(fileobj=io.BufferedReader(file, _BUFFER_SIZE))
    elif re.match(rb"BZh\d1AY&SY", magic):
        stream = bz2.BZ2File(io.BufferedReader(file, _BUFFER_SIZE))
    elif magic.startswith(b"\xfd7zXZ"):
        stream = lzma.LZMAFile(io.BufferedReader(file, _BUFFER_SIZE))  # noqa: SIM115
    elif codec := {b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}.get(magic[:4]):
        stream = pa.CompressedInputStream(file, codec)
    elif magic.startswith(b"PK\3\4"):
        stream = _only_member(zipfile.ZipFile(file), store.url(path))
    elif magic.startswith(b"\xd0\xcf\x11\xe0"):
        raise InvalidInput(f"{store.url(path)} is a spreadsheet workbook. Save the sheet as CSV first.")
    return io.BufferedReader(stream, _BUFFER_SIZE)


def _only_member(archive: zipfile.ZipFile, url: str) -> Any:
    members = [m for m in archive.infolist() if not m.is_dir() and not m.filename.startswith("__MACOSX/")]
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        raise InvalidInput(f"{url} is a spreadsheet workbook. Save the sheet as CSV first.")
    if len(members) != 1 or members[0].flag_bits & 1:
        raise InvalidInput(f"{url} does not hold exactly one unencrypted file. Unpack it first.")
    return archive.open(members[0])


def _encoding(head: bytes, given: str | None, url: str) -> str:
    for bom, name in _BOMS.items():
        if head.startswith(bom):
            return name
    if given is not None:
        try:
            name = codecs.lookup(given).name
            "".encode(name)
        except LookupError:
            raise InvalidInput(f"--encoding {given} is not known. Try utf-8, cp1252 or gb18030.") from None
        if name != "utf-16":
            return name
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if given is not None or (abs(odd - even) > len(head) // 8):
        return "utf-16-be" if even > odd else "utf-16-le"
    if even + odd > len(head) // 8:
        raise InvalidInput(f"{url} is not a text file. Name its kind with --format or its --encoding.")
    return "utf-8"


def _encoding_error(store: Store, path: str, encoding: str) -> InvalidInput:
    where = store.url(path)
    with ExitStack() as stack:
        lines = io.TextIOWrapper(_decompressed(store, path, stack), encoding, errors="replace")
        for number, line in enumerate(lines, 1):
            if (at := line.find("\ufffd")) >= 0:
                where += f", line {number}: {quoted(line[max(0, at - 25) : at + 25].strip())}"
                break
    return InvalidInput(
        f"{where} is not valid {encoding}. Name the file's encoding, such as --encoding cp1252 (Western "
        "Excel), cp1251 (Cyrillic), gb18030 (Chinese), cp932 (Japanese) or cp949 (Korean)."
    )
