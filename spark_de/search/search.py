"""The best rows for a vector or a text: from fresh index files, and from the data everywhere else."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from spark_de.errors import InvalidInput
from spark_de.expr import Expression
from spark_de.format import options
from spark_de.format.arrow_types import arrow_schema
from spark_de.format.ddl import to_ddl
from spark_de.format.metadata.index_manifest import IndexFile
from spark_de.format.metadata.schema import Schema
from spark_de.format.paths import index_path
from spark_de.format.types import FLOATS, ROW_ID, TEXTS, Field
from spark_de.layout import ranges
from spark_de.layout.splits import Piece, pack, split
from spark_de.read.scan import coverage, planner, query
from spark_de.read.scan.coverage import FULL_TEXT, TYPES, VECTOR, Stretch, rows_of
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState
from spark_de.search import definition, exact, flat, fulltext, vector
from spark_de.search.build import documents, piece_of, read_column
from spark_de.search.definition import Index
from spark_de.search.libraries import Hits, best
from spark_de.storage import Store
from spark_de.tasks import Runner

SCORE = "_SCORE"
QUERY = "_QUERY"

_RESCORED = 8  # times k, from files whose distances are estimates
_BACKGROUND_ROWS = 4096
#: Fewer rows are searched in this process. An empty Spark job takes 190 ms, and searching 100,000 vectors 25 ms.
_WORTH_SPARK = 1_000_000


@dataclass(frozen=True)
class SearchPlan:
    """`pieces` may pass the filter. Each of their rows is under one of `files`, or `scanned`, or left out."""

    index: Index
    pieces: list[Piece]
    files: dict[IndexFile, list[Stretch]]
    scanned: list[Stretch]


def plan(
    state: TableState, name: str, where: Expression | None, metric: str | None = None, is_exact: bool = False
) -> SearchPlan:
    column = state.schema.column(name)
    if not options.DATA_EVOLUTION(state.schema.options):
        raise InvalidInput("Searching needs row ids: a table with `data-evolution.enabled`.")
    if column.type.kind not in TEXTS and not definition.is_vector(column, FLOATS):
        raise InvalidInput(
            f"`{column.name}` has the type {to_ddl(column.type)}. Search needs text or vectors of floats; "
            "for other columns use `where`."
        )
    kind = FULL_TEXT if column.type.kind in TEXTS else VECTOR
    if kind == FULL_TEXT and metric:
        raise InvalidInput("`metric` is for vector columns. Text is ranked by BM25.")
    defaults = {"metric": vector.DEFAULT_METRIC} if kind == VECTOR else {}
    index = definition.find(state, column, kind) or Index(column, kind, TYPES[kind][0], defaults)
    if metric:
        index = Index(column, kind, index.type, {"metric": vector.metric_named(metric)})
    present = [] if is_exact else coverage.usable_files(state, column, kind)
    pieces = planner.plan_scan(state, where)
    seen = coverage.assess(present, [piece.group for piece in pieces], column)
    files = {file: stretches for file, stretches in seen.fresh.items() if index.made(state, file)}
    scanned = seen.changed + [
        s for file, stretches in seen.fresh.items() if file not in files for s in stretches
    ]
    if not (present and coverage.search_mode(state.schema, kind) == "fast"):
        scanned += seen.unindexed
    return SearchPlan(index, pieces, files, sorted(scanned, key=lambda stretch: stretch.rows.start))


def check_count(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InvalidInput(f"`{name}` is {value!r}, but it must be a whole number, 1 or more.")
    return int(value)


def as_many(index: Index, wanted: Any) -> list[Any] | None:
    """The queries, if `wanted` is several. A matrix of one row is one vector, as a model gives it."""
    if isinstance(wanted, str | bytes | Mapping | pa.Scalar) or not isinstance(wanted, Iterable):
        return None
    if getattr(wanted, "ndim", 1) == 0:
        return None
    queries = wanted.to_pylist() if isinstance(wanted, pa.Array | pa.ChunkedArray) else list(wanted)
    if index.kind == FULL_TEXT:
        return queries
    if not queries:
        return queries if getattr(wanted, "ndim", 1) == 2 else None
    return queries if len(queries) > 1 and np.ndim(queries[0]) else None


def _checked(index: Index, queries: Sequence[Any]) -> Any:
    if index.kind == FULL_TEXT:
        return [fulltext.as_query(each, index.settings) for each in queries]
    vectors = [vector.as_query(each) for each in queries]
    size = index.column.type.size or len(vectors[0])
    for each in vectors:
        if len(each) != size:
            others = "vectors have" if index.column.type.size else "first query has"
            raise InvalidInput(f"The query has {len(each)} elements, but the {others} {size}.")
    return np.stack(vectors)


def search(
    state: TableState,
    planned: SearchPlan,
    wanted: Any,
    k: int,
    where: Expression | None,
    probes: int | None,
    local: Runner,
    runner: Callable[[], Runner],
) -> Hits:
    return search_many(state, planned, [wanted], k, where, probes, local, runner)[0]


def search_many(
    state: TableState,
    planned: SearchPlan,
    queries: Sequence[Any],
    k: int,
    where: Expression | None,
    probes: int | None,
    local: Runner,
    runner: Callable[[], Runner],
) -> list[Hits]:
    """The hits of each query. They share one pass over the data, and each index file is opened once."""
    if not queries:
        return []
    index = planned.index
    schema = state.schema
    asked = _checked(index, queries)
    searcher = _Searcher(state.store, schema, index, asked, k, where, probes)
    only = {piece.group.rows: piece.only for piece in planned.pieces}

    def pieces(stretches: Sequence[Stretch]) -> list[Piece]:
        return [
            piece_of(each)
            if (ids := only[each.group.rows]) is None
            else Piece(each.group, ids[ranges.inside(ids, each.rows)])
            for each in stretches
        ]

    found = local.run([partial(searcher.probe, file, pieces(over)) for file, over in planned.files.items()])
    sizes = [len(each.rows) for each in planned.scanned]
    scanning = runner() if sum(sizes) >= _WORTH_SPARK else local
    if index.kind == VECTOR:
        shares = split(pieces(planned.scanned), [index.column], schema, scanning.slots, cut=True)
        fits = exact.fit_in_memory(index.column, sum(sizes), asked.shape[1])
        keeps = fits and where is None and scanning is local
        tasks = [partial(searcher.vectors, share, keeps) for share in shares]
    else:  # the number of tasks must not depend on the machine, since scores depend on it
        parts = pack(planned.scanned, sizes, -(-sum(sizes) // options.INDEX_SHARD_ROWS(schema.options)))
        others = [each for stretches in planned.files.values() for each in stretches]
        tasks = [
            partial(searcher.texts, pieces(p), [*map(piece_of, p), *_background(p, others)]) for p in parts
        ]
    found += scanning.run(tasks)
    return [best([part[number] for part in found], k) for number in range(len(queries))]


def _background(part: Sequence[Stretch], others: Sequence[Stretch]) -> list[Piece]:
    """BM25 weighs a word by its rarity, which a few new rows cannot tell. Indexed rows fill them up."""
    room = _BACKGROUND_ROWS - sum(len(each.rows) for each in part)
    pieces = []
    for group, rows in others:
        if room <= 0:
            break
        pieces.append(piece_of(Stretch(group, rows[:room])))
        room -= len(rows)
    return pieces


@dataclass(frozen=True)
class _Searcher:
    store: Store
    schema: Schema
    index: Index
    queries: Any
    k: int
    where: Expression | None
    probes: int | None

    def probe(self, file: IndexFile, pieces: Sequence[Piece]) -> list[Hits]:
        rows = rows_of(file)
        path = index_path(self.schema, file)
        spans = [piece.size for piece in pieces]
        allowed = None
        if self.where or sum(spans) < len(rows) or any(piece.group.deletion for piece in pieces):
            allowed = self._allowed(pieces) - rows.start
            if not len(allowed):
                return self._nothing()
        k = min(self.k, len(rows))
        if self.index.kind == FULL_TEXT:
            found = fulltext.probe(self.store, path, self.queries, k, allowed)
            return [Hits(positions + rows.start, scores) for positions, scores in found]
        if file.kind == "ivf-flat":
            found = flat.probe(self.store, path, file, self.queries, k, allowed, self.probes)
            return [Hits(positions + rows.start, scores) for positions, scores in found]
        answers = vector.probe(self.store, path, self.queries, k * _RESCORED, allowed, self.probes)
        shortlists = [Hits(each.row_ids + rows.start, each.scores) for each in answers if each is not None]
        if len(shortlists) < len(answers):
            return self.vectors(pieces)
        return self._rescored(shortlists, pieces)

    def vectors(self, pieces: Sequence[Piece], keeps: bool = False) -> list[Hits]:
        scan = Scan(self.store, self.schema, (ROW_ID, self.index.column), self.where, batch_rows=4096)
        read = exact.kept_blocks if keeps else exact.blocks
        blocks = read(scan, pieces, self.queries.shape[1])
        return exact.nearest(blocks, self.queries, self.index.settings["metric"], self.k)

    def texts(self, pieces: Sequence[Piece], corpus: Sequence[Piece]) -> list[Hits]:
        allowed = self._allowed(pieces)
        if not len(allowed):
            return self._nothing()
        texts = documents(read_column(self.store, self.schema, self.index.column, corpus))
        k = min(self.k, len(allowed))
        return fulltext.search_texts(texts, self.index.settings, self.queries, k, allowed)

    def _rescored(self, shortlists: Sequence[Hits], pieces: Sequence[Piece]) -> list[Hits]:
        """The rows on any list are read once, and each query is scored against them all."""
        ids = np.unique(np.concatenate([each.row_ids for each in shortlists]))
        groups = {each.group.rows: each.group for each in pieces}
        return self.vectors([Piece(group, ids[ranges.inside(ids, span)]) for span, group in groups.items()])

    def _nothing(self) -> list[Hits]:
        return [best([], 0)] * len(self.queries)

    def _allowed(self, pieces: Sequence[Piece]) -> np.ndarray:
        """The live rows that pass the filter."""
        batches = Scan(self.store, self.schema, (ROW_ID,), self.where).batches(pieces)
        return np.concatenate([np.empty(0, np.int64), *(batch.column(0).to_numpy() for batch in batches)])


def result_fields(schema: Schema, columns: query.Columns, searched: str) -> tuple[Field, ...]:
    """Reading a few vectors back can cost as much as the index saved, so they must be asked for."""
    column = schema.column(searched)
    fields = query.select(schema, columns)
    return (
        fields
        if columns is not None or column.type.kind in TEXTS
        else tuple(f for f in fields if f != column)
    )


def as_table(
    state: TableState, hits: Hits, fields: Sequence[Field], descriptors: bool, local: Runner
) -> pa.Table:
    fields = (*fields, *(() if ROW_ID in fields else (ROW_ID,)))
    if any(field.name.upper() == SCORE for field in fields):
        raise InvalidInput(f"The result has its own column `{SCORE}`. Leave the table's out of `columns`.")
    if len(hits.row_ids):
        table = query.take(state, hits.row_ids, fields, local, descriptors=descriptors)
    else:
        table = arrow_schema(fields, descriptors=descriptors).empty_table()
    return table.append_column(SCORE, pa.array(hits.scores, pa.float64()))


def as_numbered_table(
    state: TableState, found: Sequence[Hits], fields: Sequence[Field], descriptors: bool, local: Runner
) -> pa.Table:
    """The hits of several queries in turn, each with the number of its query."""
    if any(field.name.upper() == QUERY for field in fields):
        raise InvalidInput(f"The result has its own column `{QUERY}`. Leave the table's out of `columns`.")
    parts = [best([], 0), *found]
    hits = Hits(
        np.concatenate([each.row_ids for each in parts]), np.concatenate([each.scores for each in parts])
    )
    numbers = np.repeat(np.arange(len(found)), [len(each.row_ids) for each in found])
    return as_table(state, hits, fields, descriptors, local).append_column(
        QUERY, pa.array(numbers, pa.int64())
    )
