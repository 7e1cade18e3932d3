"""Sixty nights of a retrieval pipeline over another team's Delta table: documents, chunks, embeddings, an index."""

from __future__ import annotations

import sys
import time
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

import spark_de as de
from benchmarks.measure import Recorder
from benchmarks.targets import OURS

_DOCUMENTS = 100_000
_FILES = 20
_PARAGRAPHS = 4
_CHANGED = _DOCUMENTS // 1000
_NIGHTS = 60
_DIMENSIONS = 384
#: The rows that each function has seen.
_seen = {"split": 0, "embed": 0}


def split(row: dict[str, Any]) -> list[dict[str, str]]:
    _seen["split"] += 1
    return [{"text": part} for part in row["body"].split("\n")]


def embed(batch: pa.RecordBatch) -> np.ndarray:
    """It stands for a model, whose time is not what is measured."""
    _seen["embed"] += len(batch)
    random = np.random.default_rng(zlib.crc32(batch["text"][0].as_py().encode()))
    return random.standard_normal((len(batch), _DIMENSIONS), np.float32)


def _paragraph(random: np.random.Generator) -> str:
    return " ".join(f"word{each}" for each in random.integers(0, 5000, 30))


def _files(folder: str) -> dict[Path, int]:
    return {file: file.stat().st_size for file in Path(folder).rglob("*") if file.is_file()}


def main(out: str, scratch: str) -> None:
    """Each day, upstream edits one paragraph of the documents that it changes, which lie all over its files."""
    record = Recorder(out, OURS, "nightly")
    random = np.random.default_rng(0)
    source = f"{scratch}/source"
    bodies = [[_paragraph(random) for _ in range(_PARAGRAPHS)] for _ in range(_DOCUMENTS)]

    def documents(ids: Any) -> pa.Table:
        return pa.table({"id": ids, "body": ["\n".join(bodies[key]) for key in ids]})

    for ids in np.split(np.arange(_DOCUMENTS), _FILES):
        write_deltalake(source, documents(ids), mode="append")
    docs = de.Table.adopt(f"{scratch}/docs", source, key="id", local=True)
    chunks = docs.define_child(
        f"{scratch}/chunks", split, inputs="body", schema="text string", keep="id", version="1"
    )
    chunks.define_column("e", embed, inputs="text", dtype=f"vector<float, {_DIMENSIONS}>", version="1")
    chunks.create_index("e", "vector", metric="cosine")
    record.time("first night", lambda number: chunks.refresh([split, embed]), runs=1)
    record.note("chunk table's bytes", value=sum(_files(chunks.path).values()))
    seconds = []
    written = []
    for _ in range(_NIGHTS - 1):
        changed = random.choice(_DOCUMENTS, _CHANGED, replace=False)
        for key in changed:
            bodies[key][random.integers(_PARAGRAPHS)] = _paragraph(random)
        DeltaTable(source).merge(
            documents(changed), "t.id = s.id", "s", "t"
        ).when_matched_update_all().execute()
        before = _files(chunks.path)
        _seen.update(split=0, embed=0)
        started = time.perf_counter()
        table = de.Table(chunks.path, local=True)
        table.refresh([split, embed])
        table.maintain()
        seconds.append(time.perf_counter() - started)
        written.append(sum(size for file, size in _files(chunks.path).items() if file not in before))
        if _seen != {"split": _CHANGED, "embed": _CHANGED} or table.count() != _DOCUMENTS * _PARAGRAPHS:
            raise AssertionError(f"A night of {_CHANGED} changes made the calls {_seen}.")
    record.note("night 2", seconds=seconds[:1])
    record.note("night 60", seconds=seconds[-1:])
    record.note("nights 2 to 6", seconds=seconds[:5])
    record.note("nights 56 to 60", seconds=seconds[-5:])
    record.note("a night's bytes", value=written)
    record.note("the worst night's bytes", value=max(written))


if __name__ == "__main__":
    main(*sys.argv[1:])
