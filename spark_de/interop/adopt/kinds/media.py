"""The files of a media folder, compared with the indexes that the table has of them.

A file that is gone or replaced is hidden in its index, and a new or replaced one comes into a new index. So a sync
writes only what has changed. The folder is cut into *stretches* of paths. In an exchange, each index sends its rows to
their stretches, and each stretch lists its files and compares.
"""

from __future__ import annotations

import posixpath
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap, FrozenBitMap

from spark_de.columns.hashable import carry_digests
from spark_de.errors import NotFound
from spark_de.exchange import Mail, Stage, by_value
from spark_de.format.metadata import adopted
from spark_de.interop import media_files
from spark_de.interop.adopt.kinds import indexes
from spark_de.interop.adopt.kinds.request import Request
from spark_de.interop.adopt.listing import Listing, SourceFile
from spark_de.interop.media_files import CLUTTER, CONTENT, PATH
from spark_de.layout.splits import pack
from spark_de.maintenance.scope import run_packed
from spark_de.storage import FileInfo, Store
from spark_de.storage.backend import Level
from spark_de.storage.damage import reading
from spark_de.tasks import task_count

_STAMP = adopted.STAMP_COLUMN
#: An index is a range group, and so the unit of a backfill's work.
_MOST_ROWS = 2**14
_MOST_LINKED_BYTES = 2**30
#: The driver lists level by level until it has so many prefixes for the tasks.
_ENOUGH_PREFIXES = 64
#: A prefix that is yet to be listed may hold any number of files, and counts as so many.
_FILES_WORTH_A_TASK = 2**16
_MOST_FILES_A_TASK = 2**20
_MOST_FILES_GUESSED = 2**24


class _Place(NamedTuple):
    store: Store
    source: str
    index_folder: str


class _Compared(NamedTuple):
    file_count: int
    written: list[SourceFile]
    #: New files that are too few for an index of their own.
    rest: list[FileInfo]
    #: By the number of an index, the positions of the files that are gone or replaced.
    hidden: dict[int, FrozenBitMap]


def list_media(request: Request) -> Listing:
    place = _Place(request.store, request.origin.url, request.index_folder)
    compared = _compare_all(place, request)
    if not any(each.file_count for each in compared):
        raise NotFound(
            f"There are no files in {place.source}. Check the credentials, and that it is a folder."
        )
    hidden: dict[int, BitMap] = defaultdict(BitMap)
    for number, positions in chain(*(each.hidden.items() for each in compared)):
        hidden[number] |= positions
    files = [
        seen.file._replace(hidden=FrozenBitMap(now))
        for number, seen in enumerate(request.known)
        if len(now := hidden[number] | seen.file.hidden) < seen.row_count
    ]
    files += chain(*(each.written for each in compared))
    files += [_write(place, some) for some in _cut([file for each in compared for file in each.rest])]
    return Listing(files, has_indexes=True, as_read=indexes.as_read)


def without_hidden_rows(request: Request) -> Listing:
    """The same files as the table has, with new indexes in the place of those that still name a file that is gone."""
    due = [seen.file for seen in request.known if seen.file.hidden]
    (content,) = (field for field in request.origin.fields if field.name == CONTENT)
    steps = [partial(_repacked, request.store, request.index_folder, content.id, file) for file in due]
    files = [seen.file for seen in request.known if not seen.file.hidden]
    files += run_packed(request.runner, steps, [file.size for file in due])
    return Listing(files, has_indexes=True, as_read=indexes.as_read, only_rearranged=set)


def _compare_all(place: _Place, request: Request) -> list[_Compared]:
    entries = _top(place)
    weights = [_FILES_WORTH_A_TASK if file is None else 1 for _, file in entries]
    old_sizes = [seen.row_count for seen in request.known]
    file_count = max(min(sum(weights), _MOST_FILES_GUESSED), sum(old_sizes))
    tasks = task_count(request.runner, file_count, _FILES_WORTH_A_TASK, _MOST_FILES_A_TASK)
    shares = pack(entries, weights, tasks) or [[]]
    firsts = [share[0] for share in shares[1:]]
    starts = [path if file else f"{path}\0" for path, file in firsts]  # a prefix holds only longer paths
    stretches = [
        Level([file for _, file in share if file], [path for path, file in share if file is None])
        for share in shares
    ]
    senders = [partial(_send, place.store, starts, n, seen.file) for n, seen in enumerate(request.known)]
    comparers = [partial(_compare, place, stretch) for stretch in stretches]
    runner = request.runner if tasks > 1 else request.runner.local
    if not senders:
        return runner.run([partial(compare, ()) for compare in comparers])
    return runner.exchange([Stage(senders, tasks, old_sizes), Stage(comparers, tasks)])


def _top(place: _Place) -> list[tuple[str, FileInfo | None]]:
    """The files and the unlisted prefixes that make up the source, in the order of their paths."""
    files: list[FileInfo] = []
    prefixes = [""]
    while 0 < len(prefixes) < _ENOUGH_PREFIXES:
        levels = place.store.together([partial(_level, place, prefix) for prefix in prefixes], place.source)
        files += chain(*(level.files for level in levels))
        prefixes = list(chain(*(level.prefixes for level in levels)))
    entries = [*((file.path, file) for file in files), *((prefix, None) for prefix in prefixes)]
    return sorted(entries, key=lambda entry: entry[0])


def _level(place: _Place, prefix: str) -> Level:
    files, prefixes = place.store.level(place.source, prefix)
    media_files.check_no_linked_folders(f"{place.source}/{prefix}", is_deep=False)
    return Level(
        [file for file in files if not CLUTTER.search(file.path)],
        [each for each in prefixes if not (each.endswith("/") and CLUTTER.search(each))],
    )


def _below(place: _Place, prefix: str) -> list[FileInfo]:
    media_files.check_no_linked_folders(f"{place.source}/{prefix}")
    return [file for file in place.store.below(place.source, prefix) if not CLUTTER.search(file.path)]


def _live_rows(store: Store, index: SourceFile, columns: list[str] | None) -> tuple[pa.Table, np.ndarray]:
    """With their positions."""
    with reading(store, index.url), store.open_input(index.url, index.size) as stream:
        rows = pq.ParquetFile(stream, page_checksum_verification=True).read(columns)
    positions = np.array(index.hidden.flip(0, len(rows)).to_array(), np.int64)
    return rows.take(positions), positions


def _send(store: Store, starts: Sequence[str], number: int, index: SourceFile) -> Mail:
    rows, positions = _live_rows(store, index, [PATH, _STAMP])
    rows = rows.append_column("index", pa.repeat(number, len(rows))).append_column("position", [positions])
    stretches = np.array([bisect_right(starts, path) for path in rows[PATH].to_pylist()])
    for stretch, places in by_value(stretches):
        yield stretch, rows.take(places)


def _compare(place: _Place, stretch: Level, messages: Sequence[pa.Table]) -> _Compared:
    below = place.store.together(
        [partial(_below, place, prefix) for prefix in stretch.prefixes], place.source
    )
    files = sorted(chain(stretch.files, *below), key=lambda file: file.path)
    new = files
    hidden = {}
    if messages:
        paths = [file.path for file in files]
        media_files.check_names(paths)
        now = pa.table(
            {PATH: pa.array(paths, pa.string()), _STAMP: _stamps(files), "place": np.arange(len(files))}
        )
        old = pa.concat_tables(messages)
        new = [files[at] for at in np.sort(now.join(old, [PATH, _STAMP], join_type="left anti")["place"])]
        gone = old.join(now, [PATH, _STAMP], join_type="left anti")
        for number, places in by_value(gone["index"].to_numpy()):
            hidden[number] = FrozenBitMap(gone["position"].take(places).to_pylist())
    *full, rest = list(_cut(new)) or [[]]
    return _Compared(len(files), [_write(place, some) for some in full], rest, hidden)


def _stamps(files: Sequence[FileInfo]) -> pa.Array:
    return pa.array([adopted.linked_stamp(file) for file in files], pa.string())


def _cut(files: Sequence[FileInfo]) -> Iterator[list[FileInfo]]:
    some: list[FileInfo] = []
    size = 0
    for file in files:
        some.append(file)
        size += file.size
        if len(some) == _MOST_ROWS or size >= _MOST_LINKED_BYTES:
            yield some
            some = []
            size = 0
    if some:
        yield some


def _write(place: _Place, files: Sequence[FileInfo]) -> SourceFile:
    rows = pa.table(media_files.facts(files))
    links = indexes.links(media_files.place_of(f"{place.source}/{file.path}") for file in files)
    rows = rows.append_column(CONTENT, links).append_column(_STAMP, _stamps(files))
    return indexes.write_index(place.store, place.index_folder, rows)


def _repacked(store: Store, index_folder: str, content_id: int, index: SourceFile) -> SourceFile:
    rows, positions = _live_rows(store, index, None)
    new = indexes.write_index(store, index_folder, rows)
    carry_digests(store, content_id, posixpath.basename(index.url), positions, posixpath.basename(new.url))
    return new
