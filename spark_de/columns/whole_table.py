"""A digest of the inputs of all rows, for a declared column whose every value depends on them all.

It is a sum, so it does not depend on how the rows lie in groups. Each group's part is kept until its files change.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import pyarrow as pa

from spark_de.columns.definitions import Declared
from spark_de.columns.fingerprints import folder, seals_of
from spark_de.columns.hashable import hashable_batches
from spark_de.layout.splits import Piece, split
from spark_de.read.state import TableState
from spark_de.tasks import Runner, parallelism
from spark_de.values.hashing import digest, hash_rows
from spark_de.write import sidecar


def inputs_digest(state: TableState, column: Declared, runner: Runner) -> str:
    return digest(sum(_sums(state, column, runner).values()) % 2**64)


def remember(state: TableState, column: Declared, runner: Runner) -> None:
    sums = _sums(state, column, runner)
    table = pa.table({"seal": pa.array(sums, pa.string()), "sum": pa.array(sums.values(), pa.uint64())})
    sidecar.write_table(state.store, _path(state, column), table)


def _path(state: TableState, column: Declared) -> str:
    return f"{folder(state.log, column.field.id)}/inputs.arrows"


def _sums(state: TableState, column: Declared, runner: Runner) -> dict[str, int]:
    """By each group's seal."""
    table = sidecar.read_table(state.store, _path(state, column))
    known = dict(zip(*table.to_pydict().values(), strict=True)) if table else {}
    seals = {group.rows: digest(column.recipe, seals_of(group, column.inputs)) for group in state.groups()}
    unknown = [Piece(group) for group in state.groups() if seals[group.rows] not in known]
    shares = split(unknown, column.inputs, state.schema, parallelism(runner))
    read = partial(hashable_batches, state.store, state.schema, column.inputs)
    for share, sums in zip(
        shares, runner.run([partial(_sum_each, read, share) for share in shares]), strict=True
    ):
        known |= {seals[piece.rows]: own for piece, own in zip(share, sums, strict=True)}
    return {seal: known[seal] for seal in seals.values()}


def _sum_each(read: Callable[[list[Piece]], Iterator[pa.RecordBatch]], pieces: Sequence[Piece]) -> list[int]:
    return [
        sum(int(hash_rows(batch.columns, len(batch)).sum()) for batch in read([piece])) % 2**64
        for piece in pieces
    ]
