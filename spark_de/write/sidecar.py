"""Files of our own under `_spark_de/`, a folder that Paimon never looks into."""

from __future__ import annotations

import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from spark_de.catalog.log import Log
from spark_de.storage import Store

ROOT = "_spark_de"


def folder(log: Log, name: str) -> str:
    return f"{ROOT}/{log.prefix}{name}"


def write_table(store: Store, path: str, table: pa.Table) -> None:
    """An Arrow IPC stream, then its CRC-32."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    data = sink.getvalue()
    store.replace(path, b"".join((data, crc32(data).to_bytes(4, "little"))))


def read_table(store: Store, path: str) -> pa.Table | None:
    """None if it is missing or damaged: whatever is kept here can be computed again."""
    try:
        data = memoryview(store.read(path))
        if crc32(data[:-4]).to_bytes(4, "little") != data[-4:]:
            return None
        table = pa.ipc.open_stream(data[:-4]).read_all()
        table.validate(full=True)
    except (FileNotFoundError, pa.ArrowException):
        return None
    return table
