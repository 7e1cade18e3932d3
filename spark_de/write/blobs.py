"""Write a BLOB column into files that roll on their own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.format import blob, descriptors, options
from spark_de.format.manifest import DataFile, Partition
from spark_de.format.types import Field
from spark_de.read.blobs import open_payload
from spark_de.storage.damage import reading
from spark_de.write.target import Target

_CHUNK = 8 * 2**20


class BlobWriter:
    """Takes bytes, or descriptors whose bytes it streams, so that a BLOB may exceed memory."""

    def __init__(self, target: Target, partition: Partition, field: Field, first_row_id: int) -> None:
        self.field = field
        self.next_row_id = first_row_id
        self._target = target
        self._partition = partition
        self._limit = target.option(options.BLOB_FILE_SIZE) or target.option(options.TARGET_FILE_SIZE)
        self._files: list[DataFile] = []
        self._sink: Any = None

    def write(self, values: pa.Array) -> None:
        if values.null_count == len(values):
            self.skip(len(values), keep_older=False)
            return
        for value in values:
            out = self._writer(1)
            if not value.is_valid:
                out.add_nulls(1)
            elif isinstance(value, pa.StructScalar):
                out.add_stream(self._chunks(**value.as_py()))
            else:
                out.add(value.as_buffer())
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

    def _chunks(self, uri: str, offset: int, length: int) -> Iterator[bytes]:
        store = self._target.store
        if length >= 0 and uri.endswith(".blob") and uri.startswith(store.root):
            with reading(store, uri):
                yield from blob.iter_blob(store, uri, offset, length)
            return
        with open_payload(store, uri, offset, length) as stream:
            while chunk := stream.read(_CHUNK):
                yield chunk


def inline_descriptors(values: pa.Array, name: str) -> pa.Array:
    """What a descriptor BLOB column stores: Paimon's encoding of where each value lies."""
    if pa.types.is_struct(values.type):
        encoded = [value and descriptors.encode_descriptor(*value.values()) for value in values.to_pylist()]
        return pa.array(encoded, pa.large_binary())
    try:
        for value in values.drop_null().to_pylist():
            descriptors.decode_descriptor(value)
    except Exception:
        raise InvalidInput(
            f"`{name}` points at outside files, so it takes no bytes. "
            "Give it a struct of uri, offset and length (-1 for the whole file)."
        ) from None
    return values
