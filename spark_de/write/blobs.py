"""Write a BLOB column into files that roll on their own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_de.errors import CorruptTable, InvalidInput
from spark_de.format import options
from spark_de.format.arrow_types import BLOB_DESCRIPTOR, holds_descriptors
from spark_de.format.data import blob, blob_lists
from spark_de.format.data.descriptors import as_view, decode_reference, is_reference
from spark_de.format.metadata.manifest import DataFile, Partition
from spark_de.format.metadata.schema import Schema
from spark_de.format.nested import split_items
from spark_de.format.options import external_paths
from spark_de.format.options.overrides import overrides_in
from spark_de.format.types import Field
from spark_de.read.blobs import list_records
from spark_de.read.payloads import open_payload
from spark_de.read.views import resolved
from spark_de.storage.damage import reading
from spark_de.write.target import Target

_CHUNK = 8 * 2**20

#: A value's bytes, whole or in pieces. None is NULL.
_Payload = Any


class _Place(NamedTuple):
    uri: str
    offset: int
    length: int


class BlobWriter:
    """Takes bytes, or descriptors whose bytes it streams, so that a BLOB may exceed memory."""

    def __init__(self, target: Target, partition: Partition, field: Field, first_row_id: int) -> None:
        self.field = field
        self.next_row_id = first_row_id
        self._target = target
        self._partition = partition
        self._limit = target.option(options.BLOB_FILE_SIZE) or target.option(options.TARGET_FILE_SIZE)
        schema = target.schema
        outside = [target.store.url(root) for root, _ in external_paths.weighted_roots(schema.options)]
        self._own_folders = (target.store.root, *outside)
        self._may_meet_lists = any(schema.by_id[key].type.kind != "BLOB" for key in schema.blob_ids)
        self._takes_serialized = _takes_serialized(schema)
        self._files: list[DataFile] = []
        self._sink: Any = None

    def write(self, values: pa.Array) -> None:
        if values.null_count == len(values):
            self.skip(len(values), keep_older=False)
            return
        payloads_of = self._payloads if self.field.type.kind == "BLOB" else self._list_payloads
        for payload in (each for part in _in_steps(values) for each in payloads_of(part)):
            out = self._writer(1)
            if payload is None:
                out.add_nulls(1)
            elif isinstance(payload, Iterator):
                out.add_stream(payload)
            else:
                out.add(payload)
            if out.size >= self._limit:
                self._finish_file()

    def skip(self, count: int, *, keep_older: bool) -> None:
        """Placeholders, which keep what an older file holds, or else NULLs."""
        if count:
            out = self._writer(count)
            (out.add_placeholders if keep_older else out.add_nulls)(count)

    def close(self) -> list[DataFile]:
        if self._sink:
            self._finish_file()
        return self._files

    def abort(self) -> None:
        with suppress(Exception):
            if self._sink:
                self._sink.close()
        self._target.discard(self._files)

    def _writer(self, rows: int) -> blob.BlobFileWriter:
        if not self._sink:
            file = self._target.new_file(self._partition, "blob", self.next_row_id)
            self._files.append(file.changed(write_cols=(self.field.name,)))
            self._sink = self._target.store.open_output(self._target.paths(file)[0])
            self._out = blob.BlobFileWriter(self._sink)
        self.next_row_id += rows
        return self._out

    def _finish_file(self) -> None:
        self._files[-1] = self._files[-1].changed(size=self._out.finish(), row_count=self._out.rows)
        self._sink.close()
        self._sink = None

    def _payloads(self, values: pa.Array) -> Iterator[_Payload]:
        if values.type == BLOB_DESCRIPTOR:
            descriptors = resolved(self._target.store, values).to_pylist()
            yield from self._copies([each and _Place(**each) for each in descriptors])
            return
        for value in values:
            if not value.is_valid:
                yield None
            elif self._takes_serialized and is_reference(memoryview(value.as_buffer())):
                yield from self._payloads(_references([value.as_buffer()], self.field.name))
            else:
                yield value.as_buffer()

    def _list_payloads(self, values: pa.Array) -> Iterator[_Payload]:
        counts, keys, items = split_items(values)
        encoded = None if keys is None else blob_lists.encode_keys(keys)
        stored = self._stored_records(counts, keys, items)
        copies = self._copies(list(stored.values()))
        for row, (start, stop) in enumerate(pairwise([0, *np.cumsum(counts).tolist()])):
            own_keys = None if encoded is None else encoded[start:stop]
            if own_keys and len(set(own_keys)) < len(own_keys):
                raise InvalidInput(
                    f"A map of `{self.field.name}` has the same key twice. Drop one of the two."
                )
            if not values[row].is_valid:
                yield None
            elif row in stored:
                yield next(copies)
            else:
                yield self._framed(own_keys, items[start:stop])

    def _stored_records(
        self, counts: np.ndarray, keys: pa.Array | None, items: pa.Array
    ) -> dict[int, _Place]:
        """The rows that a BLOB file of the table holds just so. Copied whole, their checksums are checked."""
        if items.type != BLOB_DESCRIPTOR or pc.less(items.flatten()[2], 0).true_count:
            return {}
        records = list(list_records(counts, keys, items))
        places = [each.place and _Place(*each.place) for each in records]
        found = {}
        for uri, own in self._in_own_files(places).items():
            heads = [(place.offset, len(records[row].head)) for row, place in own.items()]
            tails = [
                (p.offset + p.length - len(records[row].tail), len(records[row].tail))
                for row, p in own.items()
            ]
            with reading(self._target.store, uri):
                edges = self._target.store.read_ranges(uri, heads + tails)
            for (row, place), head, tail in zip(own.items(), edges, edges[len(own) :], strict=False):
                if head == records[row].head and tail == records[row].tail:
                    found[row] = place
        return dict(sorted(found.items()))

    def _framed(self, keys: list[bytes] | None, items: pa.Array) -> Iterator[bytes]:
        lengths = np.zeros(len(items), np.int64)
        yield blob_lists.frame(keys, lengths)[0]
        for index, payload in enumerate(each for part in _in_steps(items) for each in self._payloads(part)):
            if payload is None:
                lengths[index] = blob.NULL
                continue
            for chunk in payload if isinstance(payload, Iterator) else [payload]:
                lengths[index] += len(chunk)
                yield chunk
        yield blob_lists.frame(keys, lengths)[1]

    def _in_own_files(self, places: Sequence[_Place | None]) -> dict[str, dict[int, _Place]]:
        """The places of known length in the table's BLOB files: by file, then by their number."""
        found: dict[str, dict[int, _Place]] = {}
        for number, place in enumerate(places):
            if place and place.offset > 0 and place.length >= 0:
                found.setdefault(place.uri, {})[number] = place
        return {
            uri: own
            for uri, own in found.items()
            if uri.endswith(".blob") and uri.startswith(self._own_folders)
        }

    def _copies(self, places: Sequence[_Place | None]) -> Iterator[_Payload]:
        """Small records of one file are read together, since a request for each would take long."""
        store = self._target.store
        records: dict[int, _Payload] = {}
        for uri, own in self._in_own_files(places).items():
            with reading(store, uri):
                if self._may_meet_lists:  # an element of a list is no record, and has no checksum
                    starts = blob.start_records(store, uri, [place.offset for place in own.values()])
                    own = dict(compress(own.items(), starts))
                small = {number: place for number, place in own.items() if place.length <= _CHUNK}
                offsets = [place.offset for place in small.values()]
                payloads = blob.read_blobs(store, uri, offsets, [place.length for place in small.values()])
            records.update(zip(small, payloads, strict=True))
            records.update(
                {number: self._checked(place) for number, place in own.items() if number not in small}
            )
        for number, place in enumerate(places):
            if number in records:
                yield records[number]
            else:
                yield None if place is None else self._streamed(place)

    def _checked(self, place: _Place) -> Iterator[bytes]:
        with reading(self._target.store, place.uri):
            yield from blob.iter_blob(self._target.store, *place)

    def _streamed(self, place: _Place) -> Iterator[bytes]:
        with open_payload(self._target.store.unconfined(), *place) as stream:
            while chunk := stream.read(_CHUNK):
                yield chunk


def _in_steps(values: pa.Array) -> Iterator[pa.Array]:
    """Slices whose descriptors point at few enough bytes to hold at once, not counting those that are streamed."""
    if not holds_descriptors(values.type):
        yield values
        return
    counts = np.ones(len(values), np.int64)
    items = values
    if values.type != BLOB_DESCRIPTOR:
        counts, _, items = split_items(values)
    before = np.cumsum([0, *np.maximum(items.flatten()[2].fill_null(0).to_numpy(), 0)])
    steps = before[np.cumsum(counts) - counts] // _CHUNK
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(steps)) + 1), len(values)]):
        yield values[start:stop]


def _takes_serialized(schema: Schema) -> bool:
    """Bytes may be anyone's upload, so only the caller's own setting makes them stand for a file."""
    return options.BLOB_AS_DESCRIPTOR(overrides_in(schema))


def _references(values: Iterable[Any], name: str) -> pa.Array:
    try:
        return pa.array(
            [None if each is None else decode_reference(each) for each in values], BLOB_DESCRIPTOR
        )
    except CorruptTable:
        raise InvalidInput(
            f"A value for `{name}` is not a whole serialized descriptor or view. To point at a file, give a struct "
            "of uri, offset and length (-1 for all of it)."
        ) from None


def inline_references(values: pa.Array, field: Field, schema: Schema) -> pa.Array:
    """The descriptors for a column that stores only where its BLOBs lie, from descriptors or their encoding."""
    is_view = field.id in schema.view_ids
    takes = "BLOB views, such as sys.blob_view makes" if is_view else "a struct of uri, offset and length"
    wrong = InvalidInput(
        f"`{field.name}` points at {'other tables' if is_view else 'outside files'}, so it takes no bytes or other "
        f"references. Give it {takes}."
    )
    if values.type != BLOB_DESCRIPTOR:
        if values.null_count < len(values) and not is_view and not _takes_serialized(schema):
            raise wrong
        try:
            values = _references(values.to_pylist(), field.name)
        except InvalidInput:
            raise wrong from None
    uris = values.flatten()[0].unique().drop_null().to_pylist()
    if any(bool(as_view(uri, 0)) != is_view for uri in uris):
        raise wrong
    return values
