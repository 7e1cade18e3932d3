import datetime as dt
import io
import struct
from decimal import Decimal
from random import Random

import numpy as np
import pyarrow as pa
import pytest

from spark_de.errors import CorruptTable, InvalidInput, Unsupported
from spark_de.format.data.row_sidecar import RowFileWriter, read_rows, supports
from spark_de.storage import Store

SCALARS = [
    *(pa.bool_(), pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.float32(), pa.float64()),
    *(pa.decimal128(18, 2), pa.decimal128(38, 5), pa.string(), pa.binary(), pa.date32(), pa.time32("ms")),
    *(pa.timestamp("ms"), pa.timestamp("us", "UTC"), pa.timestamp("ns")),
]
NESTED = [
    *(pa.list_(type_) for type_ in SCALARS),
    pa.list_(pa.float32(), 3),
    pa.list_(pa.bool_(), 2),
    pa.map_(pa.string(), pa.list_(pa.int32())),
    pa.list_(pa.struct([("a", pa.list_(pa.string())), ("b", pa.struct([("c", pa.int8())]))])),
]
SCHEMA = pa.schema([(f"c{i}", type_) for i, type_ in enumerate(SCALARS + NESTED)])


def value(type_, random, nulls):
    if random.random() < nulls:
        return None
    count = random.choice([0, 1, 2, 9])
    if pa.types.is_map(type_):
        return [(str(i), value(type_.item_type, random, nulls)) for i in range(count)]
    if pa.types.is_list(type_):
        return [value(type_.value_type, random, nulls) for _ in range(count)]
    if pa.types.is_fixed_size_list(type_):
        return [value(type_.value_type, random, 0) for _ in range(type_.list_size)]
    if pa.types.is_struct(type_):
        return {field.name: value(field.type, random, nulls) for field in type_}
    if pa.types.is_decimal(type_):
        limit = 10 ** random.randint(1, type_.precision)
        return Decimal(f"{random.randrange(1 - limit, limit)}e-{type_.scale}")
    if type_ in (pa.string(), pa.binary()):
        return "é行x" * count**2
    if type_ == pa.bool_():
        return count > 1
    if pa.types.is_floating(type_):
        return random.uniform(-9, 9)
    if pa.types.is_integer(type_):
        return random.getrandbits(type_.bit_width) - 2 ** (type_.bit_width - 1)
    return random.randrange(-(10**12), 10**12) if pa.types.is_timestamp(type_) else random.randrange(90_000)


def sample(rows, nulls, schema=SCHEMA):
    random = Random(rows)
    columns = [pa.array([value(t, random, nulls) for _ in range(rows)], t) for t in schema.types]
    return pa.record_batch(columns, schema=schema)


def encode(batch, step=97):
    sink = io.BytesIO()
    writer = RowFileWriter(sink, batch.schema)
    for start in range(0, len(batch), step):
        writer.write(batch.slice(start, step))
    assert writer.finish() == sink.tell()
    return sink.getvalue()


def read(tmp_path, data, batch, positions=None, columns=None):
    (tmp_path / "f.row").write_bytes(data)
    positions = np.arange(len(batch)) if positions is None else np.array(positions)
    columns = range(batch.num_columns) if columns is None else columns
    return read_rows(Store(tmp_path), "f.row", batch.schema, len(batch), positions, columns)


@pytest.mark.parametrize("nulls", [0, 0.3, 1])
def test_every_type_comes_back(tmp_path, nulls, monkeypatch):
    batch = sample(300, nulls)
    data = encode(batch)
    assert read(tmp_path, data, batch) == batch
    for positions, columns in ([[0, 5, 150, 299], [35, 9, 0]], [[7], range(36)], [[1, 2], []]):
        found = read(tmp_path, data, batch, positions, columns)
        found.validate(full=True)
        assert found == batch.take(positions).select(list(columns))
    assert len(read(tmp_path, data, batch, [])) == 0
    monkeypatch.setattr("spark_de.format.data.row_sidecar._WORKING_SET", 100_000)
    assert read(tmp_path, encode(batch, 300), batch) == batch


def test_row_has_paimons_bytes():
    batch = pa.record_batch(
        {
            "i": pa.array([-2], pa.int16()),
            "null": pa.array([None], pa.int64()),
            "s": ["hé"],
            "d": pa.array([Decimal("-1.28")], pa.decimal128(20, 2)),
            "t": [dt.datetime(1969, 12, 31, 23, 59, 59, 999_001)],
            "l": pa.array([[1, None, 3]], pa.list_(pa.int8())),
            "v": pa.array([[4, 5]], pa.list_(pa.int8(), 2)),
        }
    )
    block = bytes.fromhex("02 feff 0368c3a9 0180 ffffffffffffffffe807 03020103 020405 00000000 01000000")
    data = encode(batch)
    rows, blocks, index_offset, index_size, end = struct.unpack("<qiqi8s", data[-32:])
    assert (rows, blocks, index_size, end) == (1, 1, 6, b"\1\0\0\0SWOR")
    assert pa.decompress(data[:index_offset], len(block), "zstd", asbytes=True) == block


def test_only_the_needed_blocks_are_read(tmp_path, monkeypatch):
    batch = pa.record_batch({"a": np.random.default_rng(0).random(100_000)})
    asked = []
    read_ranges = Store.read_ranges
    monkeypatch.setattr(Store, "read_ranges", lambda s, p, r: asked.extend(r) or read_ranges(s, p, r))
    assert read(tmp_path, encode(batch, 30_000), batch, [3, 4, 99_999]) == batch.take([3, 4, 99_999])
    assert len(asked) == 2
    assert sum(length for _, length in asked) < 10_000


def test_damage_is_named_and_never_gives_other_rows(tmp_path):
    batch = sample(4, 0.2, pa.schema([("s", pa.string()), ("l", pa.list_(pa.int8()))]))
    data = encode(batch)
    for at in range(len(data)):
        with pytest.raises(CorruptTable, match="f.row"):
            read(tmp_path, data[:at], batch)
        try:
            assert read(tmp_path, data[:at] + bytes([data[at] ^ 0x91]) + data[at + 1 :], batch) == batch
        except CorruptTable as error:
            assert "f.row" in str(error)
    with pytest.raises(CorruptTable, match="4 rows, not 3"):
        read(tmp_path, data, batch.slice(1))
    with pytest.raises(CorruptTable, match="gone.row is missing"):
        read_rows(Store(tmp_path), "gone.row", batch.schema, 4, np.arange(1), [0])


@pytest.mark.parametrize("type_", [pa.int32(), pa.string(), *NESTED[-4:], pa.decimal128(30, 0)])
def test_file_of_another_schema_is_refused(tmp_path, type_):
    data = encode(pa.record_batch({"a": np.random.default_rng(0).random(50)}))
    with pytest.raises(CorruptTable, match="f.row"):
        read(tmp_path, data, pa.record_batch({"a": pa.nulls(50, type_)}))


def test_bad_arguments_are_refused(tmp_path):
    assert not supports(pa.schema([("u", pa.list_(pa.uint8()))]))
    with pytest.raises(Unsupported, match="`u`"):
        RowFileWriter(io.BytesIO(), pa.schema([("u", pa.uint8())]))
    with pytest.raises(InvalidInput, match="NULL element"):
        encode(pa.record_batch({"v": pa.array([[1, None]], pa.list_(pa.int8(), 2))}))
    batch = pa.record_batch({"a": [1, 2]})
    for positions in ([1, 0], [0, 0], [2], [-1]):
        with pytest.raises(InvalidInput, match="sorted"):
            read(tmp_path, encode(batch), batch, positions)
