"""Find where each row's BLOB lies, and fetch the bytes of descriptors."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from spark_de.errors import CorruptTable, Error, StorageError, Unsupported
from spark_de.exchange import by_value
from spark_de.format import options
from spark_de.format.arrow_types import BLOB_DESCRIPTOR, as_descriptors
from spark_de.format.data import blob, blob_lists
from spark_de.format.data.descriptors import encode_reference, split_stamp
from spark_de.format.features import check_file
from spark_de.format.metadata import adopted
from spark_de.format.metadata.schema import Schema
from spark_de.format.nested import join_items, join_struct, null_mask, split_items
from spark_de.format.paths import data_path
from spark_de.layout import ranges
from spark_de.layout.contents import GroupFile
from spark_de.read.parquet import BATCH_BYTES
from spark_de.read.stamps import check_stamp
from spark_de.read.views import check_may_open, resolved
from spark_de.storage import Store
from spark_de.storage.backend import in_parallel
from spark_de.storage.damage import reading
from spark_de.tasks import LocalRunner

if TYPE_CHECKING:
    from spark_de.format.data.deletion_vector import Positions

#: What is read, checked and copied in one step from a disk, so that it stays in the processor's cache.
_CACHED_BYTES = 2**20
FIX_FOR_LINK = (
    "The table only points at this file. Put it back, or update the rows that name it. If the table has adopted it, "
    "call sync(), on each branch that is read. In an earlier version or the change feed, leave it out of `columns`."
)


class BlobColumn:
    """One column's BLOB files in a group, newest first. Reads their indexes, never their payloads."""

    def __init__(self, store: Store, schema: Schema, files: Sequence[GroupFile]) -> None:
        self._store = store
        self._files = [each.file for each in files]
        self._paths = [data_path(schema, file) for file in self._files]
        self._types = [field.type for each in files for field in each.contents.fields.values()]
        self._indexes: dict[int, blob.BlobIndex] = {}
        for file in self._files:
            check_file(file)
        ordered = sorted(self._files, key=lambda file: (file.max_sequence, file.rows.start))
        for a, b in pairwise(ordered):
            if a.max_sequence == b.max_sequence and ranges.common(a.rows, b.rows):
                raise CorruptTable(
                    f"{a.name} and {b.name} hold the same rows under the same sequence number, so neither is "
                    "the newer. Restore the table to a snapshot from before the later one."
                )

    def locate(self, row_ids: Positions) -> tuple[pa.Array, np.ndarray]:
        """The rows' descriptors, and which rows some file decides. Undecided rows are NULL."""
        which = np.zeros(len(row_ids), np.int32)
        offsets = np.zeros(len(row_ids), np.int64)
        lengths = np.full(len(row_ids), blob.PLACEHOLDER, np.int64)
        for number, file in enumerate(self._files):
            span = ranges.inside(row_ids, file.rows)
            pending = span.start + np.flatnonzero(lengths[span] == blob.PLACEHOLDER)
            if len(pending):
                index = self._index(number)
                positions = row_ids[pending] - file.rows.start
                which[pending] = number
                offsets[pending] = index.offsets[positions]
                lengths[pending] = index.lengths[positions]
        uris = pa.array([self._store.url(path) for path in self._paths], pa.string()).take(which)
        decided = lengths != blob.PLACEHOLDER
        if self._types[0].kind == "BLOB":
            return _descriptors(uris, offsets, lengths), decided
        parts = [pa.nulls(1, as_descriptors(self._types[0]))]
        order = np.zeros(len(row_ids), np.int64)
        for number in np.unique(which[lengths >= 0]):
            rows = np.flatnonzero((which == number) & (lengths >= 0))
            order[rows] = sum(map(len, parts)) + np.arange(len(rows))
            # An object store sends the bytes between close ranges too, so not all are asked for at once.
            shares = np.cumsum(np.minimum(lengths[rows], _CACHED_BYTES)) // BATCH_BYTES
            for some in np.split(rows, np.flatnonzero(np.diff(shares)) + 1):
                parts.append(self._lists(number, offsets[some], lengths[some]))
        return pa.concat_arrays(parts).take(order), decided

    def _lists(self, number: int, offsets: np.ndarray, lengths: np.ndarray) -> pa.Array:
        """The arrays or maps at these places of one file, with a descriptor for each element."""
        of = self._types[number]
        path = self._paths[number]
        with reading(self._store, path):
            found = blob_lists.read_elements(self._store, path, of.kind, offsets.tolist(), lengths.tolist())
            keys = of.key and blob_lists.decode_keys(found.keys, of.key)
        uris = pa.repeat(self._store.url(path), len(found.lengths))
        return join_items(found.counts, keys, _descriptors(uris, found.offsets, found.lengths), None)

    def _index(self, number: int) -> blob.BlobIndex:
        if number not in self._indexes:
            file = self._files[number]
            path = self._paths[number]
            with reading(self._store, path):
                self._indexes[number] = blob.read_blob_index(self._store, path, file.size, file.row_count)
        return self._indexes[number]


def _descriptors(uris: pa.Array, offsets: np.ndarray, lengths: np.ndarray) -> pa.Array:
    return join_struct(BLOB_DESCRIPTOR, [uris, pa.array(offsets), pa.array(lengths)], pa.array(lengths < 0))


def descriptor_lengths(store: Store, descriptors: pa.Array) -> np.ndarray:
    """The size of each BLOB, or of each list's together; 0 for NULL. Views must be resolved already."""
    if descriptors.type != BLOB_DESCRIPTOR:
        counts, _, items = split_items(descriptors)
        before = np.concatenate(([0], np.cumsum(descriptor_lengths(store, items))))
        ends = np.cumsum(counts)
        return np.asarray(before[ends] - before[ends - counts])
    uris, offsets, lengths = descriptors.flatten()
    sizes = lengths.fill_null(0).to_numpy().copy()
    rows = np.flatnonzero(sizes < 0)
    whole = _linked_sizes(store, uris.take(rows).to_pylist())
    sizes[rows] = np.maximum(np.array(whole, np.int64) - offsets.take(rows).to_numpy(), 0)
    return np.asarray(sizes)


def _linked_sizes(store: Store, uris: Sequence[str]) -> list[int]:
    def size(uri: str) -> int:
        uri = split_stamp(uri)[0]
        with reading(store, uri, FIX_FOR_LINK):
            return store.size(uri)

    return list(map(size, uris)) if all(map(store.is_on_disk, uris)) else in_parallel(size, uris)


def check_links(store: Store, schema: Schema, batch: pa.RecordBatch) -> None:
    """A descriptor that the table may not open is not handed out either, since a write would copy that file."""
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if column.type == BLOB_DESCRIPTOR and schema.by_name[name].id not in schema.blob_ids:
            check_may_open(store, column)


def check_linked_files(store: Store, descriptors: pa.Array) -> None:
    """Raise unless each descriptor or view leads to bytes that are there."""
    links = resolved(store, descriptors).drop_null().to_pylist()
    uris = list({link["uri"] for link in links})
    sizes = dict(zip(uris, _linked_sizes(store, uris), strict=True))
    for uri, checksum in map(split_stamp, uris):
        with reading(store, uri, FIX_FOR_LINK):
            check_stamp(store, uri, checksum)
    for link in links:
        with reading(store, link["uri"], FIX_FOR_LINK):
            if link["offset"] + max(link["length"], 0) > sizes[link["uri"]]:
                raise ValueError("it ends inside a BLOB")


def read_all(store: Store, descriptors: pa.Array) -> pa.Array:
    """The bytes of a column of descriptors that a caller gave, at once."""
    if descriptors.type != BLOB_DESCRIPTOR:
        counts, keys, items = split_items(descriptors)
        return join_items(counts, keys, read_all(store, items), null_mask(descriptors))
    descriptors = resolved(store, descriptors)
    store = store.unconfined()
    return _fetch(store, descriptors, descriptor_lengths(store, descriptors), managed=False)


class ListRecord(NamedTuple):
    """What a BLOB file holds for one array or map, and where, if its elements lie in one such record."""

    head: bytes
    tail: bytes
    place: tuple[str, int, int] | None


def list_records(counts: np.ndarray, keys: pa.Array | None, items: pa.Array) -> Iterator[ListRecord]:
    """For each row of a column of lists of descriptors, all of known length, as `split_items` gives it."""
    encoded = None if keys is None else blob_lists.encode_keys(keys)
    uris, offsets, lengths = items.flatten()
    names = uris.to_pylist()
    starts = offsets.fill_null(0).to_numpy()
    sizes = lengths.fill_null(blob.NULL).to_numpy()
    for start, stop in pairwise([0, *np.cumsum(counts).tolist()]):
        head, tail = blob_lists.frame(None if encoded is None else encoded[start:stop], sizes[start:stop])
        stored = start + np.flatnonzero(sizes[start:stop] >= 0)
        place = None
        if len({names[at] for at in stored}) == 1 and (np.diff(starts[stored]) == sizes[stored][:-1]).all():
            size = len(head) + int(sizes[stored].sum()) + len(tail)
            place = names[stored[0]], int(starts[stored[0]]) - len(head), size
        yield ListRecord(head, tail, place)


def _fetch_lists(store: Store, descriptors: pa.Array) -> pa.Array:
    """Lists as they were located. Only a whole record has a checksum, so each is read whole."""
    counts, keys, items = split_items(descriptors)
    records = [each for each in list_records(counts, keys, items) if each.place]
    places = pa.array([each.place for each in records], BLOB_DESCRIPTOR)
    payloads = _fetch(store, places, descriptor_lengths(store, places), managed=True)
    bodies = (
        memoryview(payload.as_buffer())[len(each.head) : -len(each.tail)]
        for each, payload in zip(records, payloads, strict=True)
    )
    values = _binary(items, descriptor_lengths(store, items), pa.py_buffer(b"".join(bodies)))
    return join_items(counts, keys, values, null_mask(descriptors))


def _binary(descriptors: pa.Array, sizes: np.ndarray, data: pa.Buffer) -> pa.Array:
    ends = pa.py_buffer(np.concatenate(([0], np.cumsum(sizes))))
    validity = descriptors.is_valid().buffers()[1]
    return pa.Array.from_buffers(pa.large_binary(), len(descriptors), [validity, ends, data])


def _fetch(
    store: Store, descriptors: pa.Array, sizes: np.ndarray, *, managed: bool, threads: int = 1
) -> pa.Array:
    return _fetch_together(store, [descriptors], [sizes], managed=managed, threads=threads)[0]


def _fetch_together(
    store: Store, columns: Sequence[pa.Array], sizes: Sequence[np.ndarray], *, managed: bool, threads: int
) -> list[pa.Array]:
    """The bytes of some columns of descriptors. Those in the table's own BLOB files have a checksum."""
    if columns[0].type != BLOB_DESCRIPTOR:
        return [_fetch_lists(store, each) for each in columns]
    uris, offsets, _ = pa.concat_arrays(columns).flatten()
    files = uris.dictionary_encode()
    starts = offsets.fill_null(0).to_numpy()
    lengths = np.concatenate(sizes)
    buffers = [pa.allocate_buffer(int(own.sum())) for own in sizes]
    views = [np.frombuffer(each, np.uint8) for each in buffers]  # NumPy copies without the interpreter lock
    places = np.concatenate([np.cumsum(own) - own for own in sizes])
    row_count = len(columns[0])

    def copy(uri: str, cells: np.ndarray) -> None:
        uri, checksum = split_stamp(uri)
        spans = list(zip(starts[cells].tolist(), lengths[cells].tolist(), strict=True))
        with reading(store, uri, None if managed else FIX_FOR_LINK):
            if managed:
                payloads = blob.read_blobs(store, uri, starts[cells], lengths[cells])
            else:
                payloads = store.read_ranges(uri, spans, is_sparing=True)
                check_stamp(store, uri, checksum)
            for cell, place, (_, length), payload in zip(
                cells.tolist(), places[cells].tolist(), spans, payloads, strict=True
            ):
                if len(payload) != length:
                    raise ValueError("it ends inside a BLOB")
                views[cell // row_count][place : place + length] = np.frombuffer(payload, np.uint8)

    steps = []
    names = files.dictionary.to_pylist()
    for number, cells in by_value(files.indices.fill_null(-1).to_numpy()):
        if number >= 0:
            cells = cells[np.argsort(starts[cells], kind="stable")]
            shares = np.cumsum(lengths[cells]) // (
                _CACHED_BYTES if store.is_on_disk(names[number]) else BATCH_BYTES
            )
            parts = np.split(cells, np.flatnonzero(np.diff(shares)) + 1) if shares[-1] else [cells]
            steps += [partial(copy, names[number], part) for part in parts]
    if not managed and not all(map(store.is_on_disk, names)):
        in_parallel(lambda step: step(), steps)
    elif threads > 1 and len(steps) > 1 and (lengths.sum() > _CACHED_BYTES or not store.is_local):
        LocalRunner(threads).run(steps)
    else:
        for step in steps:
            step()
    return list(map(_binary, columns, sizes, buffers))


def with_bytes(
    store: Store,
    schema: Schema,
    batch: pa.RecordBatch,
    names: Sequence[str],
    *,
    most_bytes: int | None = BATCH_BYTES,
    threads: int = 1,
) -> Iterator[pa.RecordBatch]:
    """Replace the descriptors in the columns `names`, cutting the batch into parts of about `most_bytes`."""
    views = [name for name in names if schema.by_name[name].id in schema.view_ids]
    follows_views = options.RESOLVE_VIEWS(schema.options)
    for name in views:
        values = resolved(store, batch[name]) if follows_views else serialized(batch[name])
        batch = batch.set_column(batch.schema.get_field_index(name), name, values)
    if not follows_views:
        names = [name for name in names if name not in views]
    if not names:
        yield batch
        return
    sizes = {name: descriptor_lengths(store, batch[name]) for name in names}
    ends = np.cumsum(sum(sizes.values()))
    # Links of several columns may be neighbours in one file, as the members of a shard are.
    linked = [name for name in names if schema.by_name[name].id not in schema.blob_ids]
    fetched_together = [(True, [name]) for name in names if name not in linked]
    fetched_together += [(False, linked)] if linked else []
    start = 0
    while start < len(batch):
        before = ends[start - 1] if start else 0
        stop = max(start + 1, int(ends.searchsorted(before + (most_bytes or ends[-1]), side="right")))
        part = batch.slice(start, stop - start)
        for managed, own in fetched_together:
            own_sizes = [sizes[name][start:stop] for name in own]
            found = _fetch_together(
                store, [part[name] for name in own], own_sizes, managed=managed, threads=threads
            )
            for name, values in zip(own, found, strict=True):
                part = part.set_column(part.schema.get_field_index(name), name, values)
        yield part
        start = stop


def with_bytes_or_error(
    store: Store, schema: Schema, rows: pa.RecordBatch, names: Sequence[str]
) -> Iterator[tuple[pa.RecordBatch, Error | None]]:
    """As `with_bytes`, but a row whose linked file cannot be read comes alone, as it is, with the error.

    Damage in the table itself raises, and so does a shard that cannot be read, since it concerns many rows.
    """
    try:
        for batch in with_bytes(store, schema, rows, names):
            rows = rows[len(batch) :]
            yield batch, None
        return
    except (CorruptTable, StorageError, Unsupported) as error:
        if adopted.source_format(schema) == adopted.SHARDS:
            raise
        if len(rows) == 1:
            own = [name for name in names if schema.by_name[name].id in schema.blob_ids | schema.view_ids]
            deque(with_bytes(store, schema, rows, own), 0)
            yield rows, error
            return
    for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]):
        yield from with_bytes_or_error(store, schema, half, names)


def serialized(descriptors: pa.Array) -> pa.Array:
    """Descriptors and views in Paimon's encoding."""
    encoded = [each and encode_reference(*each.values()) for each in descriptors.to_pylist()]
    return pa.array(encoded, pa.large_binary())
