"""Write a BLOB column into files that roll on their own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_de.errors import CorruptTable, InvalidInput
from spark_de.format import blob, blob_lists, external_paths, options
from spark_de.format.arrow_types import BLOB_DESCRIPTOR
from spark_de.format.descriptors import as_view, decode_reference, is_reference
from spark_de.format.manifest import DataFile, Partition
from spark_de.format.nested import split_items
from spark_de.format.schema import Schema
from spark_de.format.types import Field
from spark_de.read.blobs import list_records, open_payload
from spark_de.read.views import resolved
from spark_de.storage.damage import reading
from spark_de.write.target import Target

_CHUNK = 8 * 2**20


class BlobWriter:
    """Takes bytes, or descriptors whose bytes it streams, so that a BLOB may exceed memory.

    As in Paimon, bytes that are a serialized descriptor or view stand for what they point at.
    """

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
        self._files: list[DataFile] = []
        self._sink: Any = None

    def write(self, values: pa.Array) -> None:
        if values.null_count == len(values):
            self.skip(len(values), keep_older=False)
            return
        if self.field.type.kind == "BLOB":
            payloads = self._payloads(self._resolved(values))
        else:
            payloads = self._list_payloads(values)
        for payload in payloads:
            out = self._writer(1)
            if payload is None:
                out.add_nulls(1)
            elif isinstance(payload, pa.Buffer):
                out.add(payload)
            else:
                out.add_stream(payload)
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
            self._files.append(file._replace(write_cols=(self.field.name,)))
            self._sink = self._target.store.open_output(self._target.paths(file)[0])
            self._out = blob.BlobFileWriter(self._sink)
        self.next_row_id += rows
        return self._out

    def _finish_file(self) -> None:
        self._files[-1] = self._files[-1]._replace(size=self._out.finish(), row_count=self._out.rows)
        self._sink.close()
        self._sink = None

    def _resolved(self, values: pa.Array) -> pa.Array:
        return resolved(self._target.store, values) if values.type == BLOB_DESCRIPTOR else values

    def _payloads(self, values: pa.Array) -> Iterator[pa.Buffer | Iterator[bytes] | None]:
        for value in values:
            if not value.is_valid:
                yield None
            elif isinstance(value, pa.StructScalar):
                yield self._chunks(**value.as_py())
            elif is_reference(memoryview(data := value.as_buffer())):
                yield from self._payloads(self._resolved(_references([data], self.field.name)))
            else:
                yield data

    def _list_payloads(self, values: pa.Array) -> Iterator[Iterator[bytes] | None]:
        counts, keys, items = split_items(values)
        encoded = None if keys is None else blob_lists.encode_keys(keys)
        items = self._resolved(items)
        stored = self._stored_records(counts, keys, items)
        for row, (start, stop) in enumerate(pairwise([0, *np.cumsum(counts).tolist()])):
            own_keys = None if encoded is None else encoded[start:stop]
            if own_keys and len(set(own_keys)) < len(own_keys):
                raise InvalidInput(
                    f"A map of `{self.field.name}` has the same key twice. Drop one of the two."
                )
            if not values[row].is_valid:
                yield None
            elif row in stored:
                yield self._chunks(*stored[row])
            else:
                yield self._framed(own_keys, items[start:stop])

    def _stored_records(
        self, counts: np.ndarray, keys: pa.Array | None, items: pa.Array
    ) -> dict[int, tuple[str, int, int]]:
        """The rows that a BLOB file of the table holds just so. Copied whole, their checksums are checked."""
        if items.type != BLOB_DESCRIPTOR or pc.less(items.flatten()[2], 0).true_count:
            return {}
        found = {}
        for row, (head, tail, place) in enumerate(list_records(counts, keys, items)):
            if place and place[1] > 0 and self._is_own(place[0]):
                uri, offset, size = place
                with reading(self._target.store, uri):
                    edges = [(offset, len(head)), (offset + size - len(tail), len(tail))]
                    if self._target.store.read_ranges(uri, edges) == [head, tail]:
                        found[row] = place
        return found

    def _framed(self, keys: list[bytes] | None, items: pa.Array) -> Iterator[bytes]:
        lengths = np.zeros(len(items), np.int64)
        yield blob_lists.frame(keys, lengths)[0]
        for index, payload in enumerate(self._payloads(items)):
            if payload is None:
                lengths[index] = blob.NULL
                continue
            for chunk in [payload] if isinstance(payload, pa.Buffer) else payload:
                lengths[index] += len(chunk)
                yield chunk
        yield blob_lists.frame(keys, lengths)[1]

    def _is_own(self, uri: str) -> bool:
        return uri.endswith(".blob") and uri.startswith(self._own_folders)

    def _is_record(self, uri: str, offset: int, length: int) -> bool:
        """Whether it is a payload with a checksum, which an element of a list is not."""
        if length < 0 or not self._is_own(uri):
            return False
        if not self._may_meet_lists:
            return True
        with reading(self._target.store, uri):
            return blob.starts_record(self._target.store, uri, offset)

    def _chunks(self, uri: str, offset: int, length: int) -> Iterator[bytes]:
        store = self._target.store
        if self._is_record(uri, offset, length):
            with reading(store, uri):
                yield from blob.iter_blob(store, uri, offset, length)
            return
        with open_payload(store, uri, offset, length) as stream:
            while chunk := stream.read(_CHUNK):
                yield chunk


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
        try:
            values = _references(values.to_pylist(), field.name)
        except InvalidInput:
            raise wrong from None
    uris = values.flatten()[0].unique().drop_null().to_pylist()
    if any(bool(as_view(uri, 0)) != is_view for uri in uris):
        raise wrong
    return values
