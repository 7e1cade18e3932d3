"""The data files of an Iceberg snapshot, and their deleted rows. Manifests and delete files are read as tasks."""

from __future__ import annotations

import io
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import fastavro
import pyarrow.parquet as pq
from pyroaring import BitMap, FrozenBitMap

from spark_de.errors import Unsupported
from spark_de.format.data import delta_vectors
from spark_de.interop.adopt.kinds.request import Request
from spark_de.interop.adopt.listing import TIMELESS, SourceFile
from spark_de.layout.splits import pack
from spark_de.storage import Store
from spark_de.storage.location import parse_root
from spark_de.tasks import task_count

T = TypeVar("T")
Json = Mapping[str, Any]

_REMOVED = 2
_DATA, _POSITION_DELETES, _EQUALITY_DELETES = range(3)
_BYTES_WORTH_A_TASK = 2**21
_MOST_BYTES_A_TASK = 2**26


class LiveFiles(NamedTuple):
    files: list[SourceFile]
    #: By URL, the ids of the columns whose value the file's partition gives.
    partition_ids: dict[str, frozenset[int]]


class _Entry(NamedTuple):
    content: int
    url: str
    format: str
    size: int
    #: A delete applies to no file that came later.
    sequence: int
    spec_id: int
    partition: tuple[Any, ...]
    #: For a deletion vector: its data file, and its offset and length.
    vector: tuple[str, int, int] | None


def live_files(request: Request, metadata: Json, snapshot: Json) -> LiveFiles:
    store = request.store
    source = request.origin.url
    # Whoever writes a remote table's metadata chooses its paths.
    confined = Store(source, store.options)
    confined.confine([])
    manifests = _manifests(store, confined, snapshot)
    reads = [partial(_entries, store, confined, each) for each in manifests]
    entries = list(chain(*_in_tasks(request, reads, [each["manifest_length"] for each in manifests])))
    data = sorted((each for each in entries if each.content == _DATA), key=lambda e: (e.sequence, e.url))
    _check_readable(source, data, entries)
    hidden = _hidden_rows(request, data, [each for each in entries if each.content == _POSITION_DELETES])
    specs = _partition_fields(metadata)
    return LiveFiles(
        [SourceFile(each.url, each.size, TIMELESS, FrozenBitMap(hidden.get(each.url, ()))) for each in data],
        {each.url: _identity_ids(specs[each.spec_id], each.partition) for each in data},
    )


def _hidden_rows(request: Request, data: Sequence[_Entry], deletes: Sequence[_Entry]) -> dict[str, BitMap]:
    reads = [partial(_positions, request.store, each) for each in deletes]
    sizes = [each.vector[2] if each.vector else each.size for each in deletes]
    sequences = {each.url: each.sequence for each in data}
    hidden: dict[str, BitMap] = defaultdict(BitMap)
    for delete, found in zip(deletes, _in_tasks(request, reads, sizes), strict=True):
        for url, positions in found.items():
            if url in sequences and sequences[url] <= delete.sequence:
                hidden[url] |= positions
    return hidden


def _in_tasks(request: Request, reads: Sequence[Callable[[], T]], sizes: Sequence[int]) -> list[T]:
    count = task_count(request.runner, sum(sizes), _BYTES_WORTH_A_TASK, _MOST_BYTES_A_TASK)
    if count < 2:
        return request.store.together(reads, request.origin.url)
    tasks = [
        partial(request.store.together, share, request.origin.url) for share in pack(reads, sizes, count)
    ]
    return list(chain(*request.runner.run(tasks)))


def _url(path: str) -> str:
    """One spelling of the several that writers have for a local file."""
    return parse_root(path)[0].url


def _records(store: Store, confined: Store, path: str) -> Any:
    confined.check_may_open(_url(path))
    return fastavro.reader(io.BytesIO(store.read(_url(path))))


def _manifests(store: Store, confined: Store, snapshot: Json) -> list[Json]:
    if snapshot.get("key-id"):
        raise Unsupported(
            f"The Iceberg table {confined.root} is encrypted. Read it with Spark and append the rows."
        )
    if snapshot.get("manifest-list"):
        return list(_records(store, confined, snapshot["manifest-list"]))
    return [{"manifest_path": path, "manifest_length": 0} for path in snapshot["manifests"]]


def _entries(store: Store, confined: Store, manifest: Json) -> list[_Entry]:
    records = _records(store, confined, manifest["manifest_path"])
    spec_id = manifest.get("partition_spec_id", int(records.metadata.get("partition-spec-id", 0)))
    entries = []
    for record in (each for each in records if each["status"] != _REMOVED):
        file = record["data_file"]
        sequence = record.get("sequence_number")
        vector = None
        if file.get("content_offset") is not None:
            vector = _url(file["referenced_data_file"]), file["content_offset"], file["content_size_in_bytes"]
        entry = _Entry(
            content=file.get("content") or _DATA,
            url=_url(file["file_path"]),
            format=file["file_format"].upper(),
            size=file["file_size_in_bytes"],
            sequence=manifest.get("sequence_number", 0) if sequence is None else sequence,
            spec_id=spec_id,
            partition=tuple(file["partition"].values()),
            vector=vector,
        )
        confined.check_may_open(entry.url)
        entries.append(entry)
    return entries


def _check_readable(source: str, data: Sequence[_Entry], entries: Sequence[_Entry]) -> None:
    rewrite = "Have the source write them again, as with rewrite_data_files, or read it with Spark and append the rows."
    for file in _with_equality_deletes(data, entries):
        raise Unsupported(
            f"The Iceberg table {source} has equality deletes for files such as {file.url}. {rewrite}"
        )
    for file in entries:
        if file.format != "PARQUET" and not file.vector and file.content != _EQUALITY_DELETES:
            raise Unsupported(
                f"The Iceberg table {source} has {file.format} files such as {file.url}, but only Parquet can be "
                f"adopted. {rewrite}"
            )
    for url in (url for url, count in Counter(file.url for file in data).items() if count > 1):
        raise Unsupported(f"The Iceberg table {source} lists {url} twice. Remove one of them there.")


def _with_equality_deletes(data: Sequence[_Entry], entries: Sequence[_Entry]) -> Iterator[_Entry]:
    """A compaction may leave such deletes behind that apply to no file."""
    newest: dict[str | None, int] = defaultdict(int)
    for delete in (each for each in entries if each.content == _EQUALITY_DELETES):
        is_global = all(value is None for value in delete.partition)
        scope = None if is_global else repr((delete.spec_id, delete.partition))
        newest[scope] = max(newest[scope], delete.sequence)
    for file in data if newest else ():
        if file.sequence < max(newest[None], newest[repr((file.spec_id, file.partition))]):
            yield file


def _positions(store: Store, delete: _Entry) -> dict[str, FrozenBitMap]:
    """By the data file's URL. A deletion vector is laid out as in Delta."""
    if delete.vector:
        url, offset, length = delete.vector
        return {url: delta_vectors.stored_positions(store.read_range(delete.url, offset, length))}
    with store.open_input(delete.url, delete.size) as stream:
        rows = pq.ParquetFile(stream).read(["file_path", "pos"])
    by_file = rows.group_by("file_path").aggregate([("pos", "list")])
    paths, positions = by_file["file_path"].to_pylist(), by_file["pos_list"].to_pylist()
    return dict(zip(map(_url, paths), map(FrozenBitMap, positions), strict=True))


def _partition_fields(metadata: Json) -> dict[int, Sequence[Json]]:
    specs = metadata.get("partition-specs") or [{"spec-id": 0, "fields": metadata["partition-spec"]}]
    return {spec["spec-id"]: spec["fields"] for spec in specs}


def _identity_ids(fields: Sequence[Json], values: Sequence[Any]) -> frozenset[int]:
    pairs = zip(fields, values, strict=True)
    return frozenset(
        f["source-id"] for f, value in pairs if f["transform"] == "identity" and value is not None
    )
