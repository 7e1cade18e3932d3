"""Media folders and WebDataset shards to adopt, and what their own readers make of them."""

import io
import itertools
import os
import tarfile
from pathlib import Path

import webdataset

#: A disk's clock may not tick between two writes.
_times = itertools.count(1_700_000_000)


def write(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data)
    os.utime(path, (next(_times),) * 2)


def tar_bytes(members, format=tarfile.PAX_FORMAT):
    """`members` are pairs of a name and bytes."""
    sink = io.BytesIO()
    with tarfile.open(fileobj=sink, mode="w", format=format) as archive:
        for name, data in members:
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return sink.getvalue()


def write_shard(path, samples):
    """`samples` has, by key, the bytes of each ending."""
    write(
        path,
        tar_bytes((f"{key}.{ending}", data) for key, own in samples.items() for ending, data in own.items()),
    )


def read_by_webdataset(folder):
    """Rows without their NULLs."""
    shards = sorted(map(str, Path(folder).rglob("*.tar")))
    return [
        {"key": sample["__key__"], "shard": os.path.relpath(sample["__url__"], folder)}
        | {ending: data for ending, data in sample.items() if not ending.startswith("__")}
        for sample in webdataset.WebDataset(shards, shardshuffle=False)
    ]


def without_nulls(rows):
    return [{name: value for name, value in row.items() if value is not None} for row in rows.to_pylist()]
