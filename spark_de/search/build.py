"""Build the index files that a table lacks, in place of those that are out of date."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from spark_de.commit.change import IndexChange, Read
from spark_de.expr import Expression
from spark_de.format import options
from spark_de.format.index import btree
from spark_de.format.metadata.index_manifest import Coverage, IndexFile
from spark_de.format.metadata.schema import Schema
from spark_de.format.paths import index_path
from spark_de.format.types import ROW_ID, TEXTS, Field
from spark_de.layout import ranges
from spark_de.layout.splits import Piece, pack
from spark_de.read.scan import coverage
from spark_de.read.scan.coverage import BTREE, FULL_TEXT, VECTOR, Stretch, rows_of
from spark_de.read.scan.partitions import PartitionFilter
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState
from spark_de.search import fulltext, vector
from spark_de.search.definition import Index
from spark_de.storage import Store
from spark_de.tasks import Runner, task_count
from spark_de.write.target import discard_paths

_BTREE_FILE_ROWS = 1_000_000
_WORTH_A_TASK = 10_000
_MOST_ROWS_A_TASK = 10**7


@dataclass(frozen=True)
class Shard:
    """The rows of one index file: consecutive, and in one partition."""

    index: Index
    stretches: list[Stretch]

    @property
    def rows(self) -> range:
        return range(self.stretches[0].rows.start, self.stretches[-1].rows.stop)


def piece_of(stretch: Stretch) -> Piece:
    group, rows = stretch
    return Piece(group, part=rows)


def read_column(
    store: Store, schema: Schema, column: Field, pieces: Iterable[Piece]
) -> Iterator[pa.RecordBatch]:
    """The row ids and values of live rows."""
    return Scan(store, schema, (ROW_ID, column)).batches(pieces)


def stage(
    state: TableState,
    indexes: Sequence[Index],
    runner: Runner,
    *,
    rebuild: bool,
    where: Expression | None = None,
) -> IndexChange:
    """`where` chooses partitions."""
    is_chosen = PartitionFilter(state.schema, where)
    groups = [group for group in state.groups() if is_chosen(group.partition)]
    dropped: list[IndexFile] = []
    shards: list[Shard] = []
    for index in indexes:
        files = [f for f in coverage.index_files(state, index.column, index.kind) if is_chosen(f.partition)]
        outdated = files if rebuild else _outdated(state, index, files)
        lacking = coverage.assess(set(files) - set(outdated), groups, index.column).unindexed
        dropped += outdated
        shards += _shards(index, lacking, state.schema)
    sizes = [len(shard.rows) for shard in shards]
    parts = pack(shards, sizes, task_count(runner, sum(sizes), _WORTH_A_TASK, _MOST_ROWS_A_TASK))
    results = runner.run([_Build(state.store, state.schema, state.snapshot_id, part) for part in parts])
    added = [file for files in results for file in files]
    reads = (
        Read(g.partition, rows, (shard.index.column,)) for shard in shards for g, rows in shard.stretches
    )
    return IndexChange(state, "INDEX", reads=tuple(reads), added=tuple(added), dropped=tuple(dropped))


def rows_due(state: TableState, index: Index) -> int:
    """How many rows a refresh would index, deleted ones included."""
    files = coverage.index_files(state, index.column, index.kind)
    current = set(files) - set(_outdated(state, index, files))
    return sum(len(each.rows) for each in coverage.assess(current, state.groups(), index.column).unindexed)


def _outdated(state: TableState, index: Index, files: Sequence[IndexFile]) -> list[IndexFile]:
    """A file is rebuilt whole, and with it those that hold other keys of its rows."""
    seen = coverage.assess(files, state.groups(), index.column)
    changed = sorted(seen.changed, key=lambda stretch: stretch.rows.start)
    return [
        file
        for file in files
        if file not in seen.fresh
        or any(each.group.partition == file.partition for each in ranges.overlapping(changed, rows_of(file)))
        or not index.made(state, file)
    ]


def _shards(index: Index, stretches: Sequence[Stretch], schema: Schema) -> list[Shard]:
    """Runs of whole stretches where they fit, so that an update makes few files stale."""
    most = options.INDEX_SHARD_ROWS(schema.options)
    if index.kind == BTREE:
        most = options.BTREE_FILE_ROWS(schema.options) or _BTREE_FILE_ROWS
    shards: list[Shard] = []
    for group, whole in stretches:
        count = -(-len(whole) // most)
        for start, stop in pairwise(len(whole) * step // count for step in range(count + 1)):
            rows = whole[start:stop]
            last = shards[-1] if shards else None
            if (
                last
                and last.rows.stop == rows.start
                and last.stretches[0].group.partition == group.partition
                and len(last.rows) + len(rows) <= most
            ):
                last.stretches.append(Stretch(group, rows))
            else:
                shards.append(Shard(index, [Stretch(group, rows)]))
    return shards


@dataclass(frozen=True)
class _Build:
    store: Store
    schema: Schema
    snapshot_id: int
    shards: Sequence[Shard]

    def __call__(self) -> list[IndexFile]:
        files: list[IndexFile] = []
        try:
            for shard in self.shards:
                files += self._write(shard)
        except BaseException:
            discard_paths(self.store, (index_path(self.schema, file) for file in files))
            raise
        return files

    def _write(self, shard: Shard) -> list[IndexFile]:
        """Nothing if there is no row to index."""
        index = shard.index
        rows = shard.rows
        batches = list(read_column(self.store, self.schema, index.column, map(piece_of, shard.stretches)))
        if not batches or (built := _encode(index, batches, rows.start)) is None:
            return []
        data, meta = built
        prefix = f"vector-{index.type}" if index.kind == VECTOR else index.type
        file = IndexFile(
            shard.stretches[0].group.partition,
            index.type,
            f"{prefix}-global-index-{uuid.uuid4()}.index",
            len(data),
            sum(map(len, batches)),
            covers=Coverage(rows, index.column.id, None, meta, coverage.source_meta(self.snapshot_id)),
        )
        self.store.write(index_path(self.schema, file), data)
        return [file]


def documents(batches: Iterable[pa.RecordBatch], start: int = 0) -> Iterator[tuple[int, str | None]]:
    for batch in batches:
        yield from zip(
            (batch.column(0).to_numpy() - start).tolist(), batch.column(1).to_pylist(), strict=True
        )


def _encode(index: Index, batches: Sequence[pa.RecordBatch], start: int) -> tuple[bytes, bytes] | None:
    if index.kind == FULL_TEXT:
        return fulltext.build(documents(batches, start), index.settings)
    of = index.column.type
    columns = [batch.column(1) for batch in batches]
    row_ids = np.concatenate([batch.column(0).to_numpy() for batch in batches])
    values = pa.concat_arrays([c.cast(pa.large_string()) for c in columns] if of.kind in TEXTS else columns)
    if index.kind == BTREE:
        data, summary = btree.encode_btree(values, row_ids - start, of)
        return data, btree.encode_summary(summary)
    row_ids, matrix = vector.as_matrix(row_ids, values, None, index.column.name)
    return vector.build(index.type, index.settings, row_ids - start, matrix) if len(row_ids) else None
