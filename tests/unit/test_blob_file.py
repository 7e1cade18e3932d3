import io
import struct
import zlib

import numpy as np
import pyarrow as pa
import pytest

from spark_de.errors import CorruptTable
from spark_de.format.data import blob, descriptors
from spark_de.format.varint import decode_deltas, encode_deltas
from spark_de.storage import Store


def read_all(tmp_path, data, rows, size=None):
    (tmp_path / "f.blob").write_bytes(data)
    store = Store(tmp_path)
    index = blob.read_blob_index(store, "f.blob", len(data) if size is None else size, rows)
    stored = index.lengths >= 0
    payloads = iter(blob.read_blobs(store, "f.blob", index.offsets[stored], index.lengths[stored]))
    return [bytes(next(payloads)) if length >= 0 else length for length in index.lengths]


def small_file():
    sink = io.BytesIO()
    writer = blob.BlobFileWriter(sink)
    writer.add(b"hi")
    writer.add_nulls(2)
    writer.add_placeholders(1)
    writer.add_stream([])
    assert (writer.rows, writer.size) == (5, 34)
    assert writer.finish() == sink.tell()
    return sink.getvalue()


def test_file_has_paimons_bytes(tmp_path):
    def record(payload):
        body = struct.pack("<i", 1481511375) + payload + struct.pack("<q", len(payload) + 16)
        return body + struct.pack("<I", zlib.crc32(body))

    assert small_file() == record(b"hi") + record(b"") + bytes([36, 37, 0, 1, 36, 5, 0, 0, 0, 1])
    assert read_all(tmp_path, small_file(), 5) == [b"hi", blob.NULL, blob.NULL, blob.PLACEHOLDER, b""]


def test_damage_is_named_and_never_gives_other_values(tmp_path):
    data = small_file()
    for at in range(len(data)):
        flipped = data[:at] + bytes([data[at] ^ 0x90]) + data[at + 1 :]
        for damaged in (flipped, data[:at]):
            with pytest.raises(CorruptTable, match="f.blob"):
                read_all(tmp_path, damaged, 5, len(data))
    for rows in (0, 4, 6, 2**50):
        with pytest.raises(CorruptTable, match="f.blob"):
            read_all(tmp_path, data, rows)
    with pytest.raises(CorruptTable, match="gone.blob is missing"):
        blob.read_blob_index(Store(tmp_path), "gone.blob", 50, 1)


def test_large_value_streams_in_chunks_and_is_checked(tmp_path):
    store, payload = Store(tmp_path), bytes(range(256)) * 40_000
    with store.open_output("f.blob") as sink:
        writer = blob.BlobFileWriter(sink)
        writer.add(pa.py_buffer(payload))
        writer.finish()
    chunks = list(blob.iter_blob(store, "f.blob", 4, len(payload)))
    assert (len(chunks[0]), b"".join(chunks)) == (8 << 20, payload)
    with open(tmp_path / "f.blob", "r+b") as file:
        file.seek(100)
        file.write(b"!")
    with pytest.raises(CorruptTable, match="checksum"):
        list(blob.iter_blob(store, "f.blob", 4, len(payload)))


def test_descriptors_of_both_versions_decode():
    body = b"\4\0\0\0/\xe5\x9b\xbe" + struct.pack("<qq", 7, -1)
    assert descriptors.encode_descriptor("/图", 7, -1) == b"\2CSEDBOLB" + body
    assert (
        descriptors.decode_descriptor(b"\2CSEDBOLB" + body)
        == descriptors.decode_descriptor(b"\1" + body)
        == ("/图", 7, -1)
    )
    for bad in (b"", b"\x89PNG", b"\1" + body[:-1], b"\2" + body):
        with pytest.raises(CorruptTable, match="not a BLOB descriptor"):
            descriptors.decode_descriptor(bad)


@pytest.mark.parametrize("values", [[], [0], [63, 64, -65, 2**40, -(2**63), 2**63 - 1]])
def test_deltas_survive_extreme_values(values):
    assert decode_deltas(encode_deltas(np.array(values, np.int64))).tolist() == values
