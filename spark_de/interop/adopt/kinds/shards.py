"""The samples of WebDataset shards. Each shard gets an index, for which its headers are read once."""

from __future__ import annotations

import io
import os
import re
import tarfile
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa

from spark_de.errors import InvalidInput, NotFound, Unsupported
from spark_de.format.metadata import adopted
from spark_de.interop.adopt.kinds import folder, indexes
from spark_de.interop.adopt.kinds.patterns import split_pattern
from spark_de.interop.adopt.kinds.request import Request
from spark_de.interop.adopt.listing import Listing, SourceFile
from spark_de.maintenance.scope import run_packed
from spark_de.read.payloads import open_payload
from spark_de.storage import FileInfo, Store

KEY, SHARD = "key", "shard"

_COMPRESSED = re.compile(r"\.(tgz|tar\.(gz|bz2|xz|zst|lz4))$", re.IGNORECASE)
#: What WebDataset takes for notes on the shard.
_NOTES = re.compile(r"__[^/]*__($|/)")
#: More endings than this mean that the keys have dots in them.
_MOST_ENDINGS = 128
#: A remote store sends this much faster than it answers a request for each header.
_REMOTE_BUFFER = 8 * 2**20


class _Member(NamedTuple):
    key: str
    ending: str
    offset: int
    size: int


def list_shards(request: Request) -> Listing:
    known = {each.file.stamp: each.file for each in request.known}
    shards = list(_shards(request.store, request.origin.url))
    stamps = [_identity(file) for _, file in shards]
    new = {stamp: shard for stamp, shard in zip(stamps, shards, strict=True) if stamp not in known}
    steps = [partial(_index, request.store, request.index_folder, *shard) for shard in new.values()]
    written = run_packed(request.runner, steps, [file.size for _, file in new.values()])
    known.update(zip(new, written, strict=True))
    return Listing(
        [known[stamp] for stamp in stamps], is_folder=True, has_indexes=True, as_read=indexes.as_read
    )


def _shards(store: Store, source: str) -> Iterator[tuple[str, FileInfo]]:
    """Each with its name in the source. Its `path` is its URL."""
    root, is_chosen = split_pattern(source)
    found = folder.files_in(store, root)
    if not found and folder.is_file(store, source):
        root, _, name = source.rpartition("/")
        found = {name: store.info(source)}
    names = sorted(name for name in found if is_chosen(name) and folder.is_visible(name))
    for name in filter(_COMPRESSED.search, names):
        raise Unsupported(
            f"{root}/{name} is compressed, so its members cannot be read in place. Decompress it, or choose the "
            "other shards with a pattern such as *.tar."
        )
    names = [name for name in names if name.lower().endswith(".tar")]
    if not names:
        raise NotFound(f"There are no .tar files in {source}. Check the path and the credentials.")
    for name in names:
        file = found[name]
        yield name, FileInfo(f"{root}/{name}", file.size, file.modified, file.etag)


def _index(store: Store, index_folder: str, name: str, shard: FileInfo) -> SourceFile:
    """Neighbouring members with one key are a sample."""
    url = shard.path
    keys = []
    samples: list[dict[str, tuple[str, int, int]]] = []
    for key, members in groupby(_members(store, url), lambda member: member.key):
        keys.append(key)
        samples.append({})
        for member in members:
            if member.ending in samples[-1]:
                raise InvalidInput(
                    f"{url} has {key}.{member.ending} twice. Write the shard again without one."
                )
            samples[-1][member.ending] = url, member.offset, member.size
    endings = list(dict.fromkeys(ending for sample in samples for ending in sample))
    _check_endings(url, endings)
    columns = {KEY: pa.array(keys, pa.string()), SHARD: pa.repeat(name, len(keys))}
    columns |= {ending: indexes.links(sample.get(ending) for sample in samples) for ending in endings}
    index = indexes.write_index(store, index_folder, pa.table(columns), adopted.linked_stamp(shard))
    return index._replace(stamp=_identity(shard))


def _identity(shard: FileInfo) -> str:
    return f"{adopted.linked_stamp(shard)} {shard.path}"


def _check_endings(url: str, endings: list[str]) -> None:
    if len(endings) > _MOST_ENDINGS:
        raise InvalidInput(
            f"The members of {url} have {len(endings):,} endings, such as .{endings[-1]}. An ending starts at a "
            "name's first dot, so take the dots out of the keys."
        )
    for ending in endings:
        if ending in ("", KEY, SHARD, adopted.STAMP_COLUMN) or "," in ending or ending != ending.strip():
            raise InvalidInput(
                f"{url} has members that end in '.{ending}', which cannot name a column. Rename them."
            )


def _members(store: Store, url: str) -> Iterator[_Member]:
    """As in WebDataset, an ending is in lower case, and what is no plain file with an ending is passed over."""
    for header in _headers(store, url):
        directory, slash, name = header.name.rpartition("/")
        stem, dot, ending = name.partition(".")
        if not header.isreg() or not stem or not dot or _NOTES.match(header.name):
            continue
        if header.issparse():
            raise Unsupported(
                f"{header.name} in {url} is stored sparsely. Write the shard again without that."
            )
        yield _Member(directory + slash + stem, ending.lower(), header.offset_data, header.size)


def _headers(store: Store, url: str) -> list[tarfile.TarInfo]:
    buffer_size = io.DEFAULT_BUFFER_SIZE if os.path.isabs(url) else _REMOTE_BUFFER
    try:
        with (
            open_payload(store, url, 0, -1, buffer_size) as stream,
            tarfile.open(fileobj=stream, mode="r:", encoding="utf-8", errors="strict") as archive,
        ):
            headers = archive.getmembers()
            stream.seek(archive.offset)
            if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # Python takes damage for the end
                raise tarfile.ReadError("it does not end as a tar file does")
            return headers
    except (tarfile.TarError, UnicodeError) as error:
        raise InvalidInput(
            f"Cannot read {url} as an uncompressed tar file ({error}). If it is being written, try again later. If "
            "not, move it out of the source."
        ) from None
