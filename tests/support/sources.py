"""Parquet folders and Delta tables to adopt."""

import base64
import contextlib
import hashlib
import json
import struct
import uuid
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyroaring import BitMap64

from spark_de.commit import history
from spark_de.format.data import thrift


def write_file(path, columns, **keywords):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **keywords)


def contents(folder):
    """The hash of every file under a folder."""
    return {
        file: hashlib.sha256(file.read_bytes()).digest() for file in Path(folder).rglob("*") if file.is_file()
    }


@contextlib.contextmanager
def as_release_0_1():
    """Commits leave out the guard against Java's deletions. The kept table of that release lies in memory alone."""
    memory = history.memory
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("spark_de.format.metadata.manifest_file.is_adopted", lambda file: False)
        patch.setattr(history, "memory", lambda *given: memory(*given) | {"guarded": None})
        patch.setattr("spark_de.commit.source_guard.is_due", lambda state: False)
        patch.setattr("spark_de.commit.source_guard.lock_old_tags", lambda log, schema: None)
        yield


def edit_footer(path, edit):
    """`edit` changes the footer's Thrift fields in place."""
    data = Path(path).read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    fields, _ = thrift.decode(data, start, depth=9)
    edit(fields)
    footer = thrift.encode(fields)
    Path(path).write_bytes(data[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")


def column(name, of, **metadata):
    """A field of a Delta schema."""
    return {"name": name, "type": of, "nullable": True, "metadata": metadata}


def z85(data):
    own = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"
    zero_mq = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    return base64.b85encode(data, pad=True).decode().translate(str.maketrans(own, zero_mq))


class DeltaLog:
    """Writes a Delta table action by action, for what the package deltalake does not write."""

    def __init__(self, folder, columns, *, features=(), **settings):
        self.folder = Path(folder)
        self.version = -1
        (self.folder / "_delta_log").mkdir(parents=True)
        protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": list(features)}
        self.commit({"protocol": protocol}, self.metadata(columns, **settings))

    def commit(self, *actions):
        self.version += 1
        (self.folder / f"_delta_log/{self.version:020}.json").write_text("\n".join(map(json.dumps, actions)))

    def metadata(self, columns, partition_by=(), mapping="none"):
        schema = json.dumps({"type": "struct", "fields": columns})
        settings = {"delta.columnMapping.mode": mapping}
        return {
            "metaData": {"schemaString": schema, "partitionColumns": partition_by, "configuration": settings}
        }

    def add(self, name, columns, partition=None, **members):
        write_file(self.folder / name, columns)
        size = (self.folder / name).stat().st_size
        return {
            "add": {"path": name, "size": size, "modificationTime": 1, "partitionValues": partition or {}}
            | members
        }

    def vector(self, kind, positions):
        body = struct.pack("<i", 1681511377) + BitMap64(positions).serialize()
        vector = {"storageType": kind, "sizeInBytes": len(body), "cardinality": len(positions)}
        if kind == "i":
            return vector | {"pathOrInlineDv": z85(body)}
        name = uuid.uuid4()
        file = self.folder / f"ab/deletion_vector_{name}.bin"
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(struct.pack(">bi", 1, len(body)) + body + struct.pack(">I", zlib.crc32(body)))
        return vector | {
            "offset": 1,
            "pathOrInlineDv": file.as_uri() if kind == "p" else "ab" + z85(name.bytes),
        }


def is_in_step(table):
    """Whether a sync finds nothing to commit."""
    return table.version == table.sync().snapshot_id
