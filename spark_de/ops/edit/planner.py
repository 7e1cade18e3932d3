"""The one planner of UPDATE, DELETE, MERGE and updates by row id.

It chooses the groups, shares the large ones, and says what the statement read. Who evaluates the
expressions is the only thing that differs: the tasks themselves, or Spark.
"""

from __future__ import annotations

import logging
import uuid
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Protocol

from spark_de.commit.apply.indexes import outdated_indexes
from spark_de.commit.change import Change, Emptying, RowChange, Scope, reads_of
from spark_de.expr import Expression
from spark_de.format.features import check_deletable, check_evolvable
from spark_de.format.metadata import adopted
from spark_de.format.types import Field
from spark_de.layout.splits import Piece, sizer
from spark_de.ops.edit.actions import Action, ActionWriter, Staged
from spark_de.ops.edit.edit_plan import EditPlan
from spark_de.read.scan import planner
from spark_de.read.scan.partitions import PartitionFilter
from spark_de.read.state import TableState
from spark_de.tasks import Runner, parallelism
from spark_de.write import parts, sidecar
from spark_de.write.target import Target

#: Two tasks that share a 100 MB group of text update it in 4 s instead of 7 s. A smaller group than these is not
#: shared, since the extra round of tasks takes 0.2 s on Spark.
_WORTH_SHARING_BYTES = 8 * 2**20
_WORTH_SHARING_ROWS = 2**16


class Evaluator(Protocol):
    """Decides for each row which clause applies, and computes that clause's values."""

    #: Where its tasks run.
    runner: Runner
    #: True of every row that the statement can edit or match.
    scope: Expression | None
    #: Whether `scope` is the very condition of an UPDATE or a DELETE.
    is_scope_exact: bool
    #: The columns that it reads to find matches, and all that it reads.
    join_fields: tuple[Field, ...]
    fields: tuple[Field, ...]
    #: Whether a row may take long, however few bytes it has.
    may_be_slow: bool

    def pieces(self) -> list[Piece]:
        """Those in which it may find a row."""

    def run(self, pieces: Sequence[Piece], writer: ActionWriter) -> list[Staged]:
        """Feed `writer`, such that no piece is divided among tasks."""

    def is_repeatable(self) -> bool:
        """Whether a second run would give the same values."""


def stage(state: TableState, plan: EditPlan, evaluator: Evaluator, kept: Change | None) -> RowChange:
    if _deletes_partitions(plan, evaluator):
        emptied = Emptying(PartitionFilter(state.schema, evaluator.scope), only_seen=True)
        return RowChange(state, plan.operation, emptied=(emptied,), scopes=(Scope(evaluator.scope, "edit"),))
    earlier = kept if isinstance(kept, RowChange) else RowChange(state, plan.operation)
    done = {read.rows for read in earlier.reads}
    pieces = [piece for piece in evaluator.pieces() if piece.group.rows not in done]
    for clause in plan.clauses:
        check_action(state, clause.action, pieces)
    logging.getLogger("spark_de").info(
        "Planned %s of %s: %d range groups to read.", plan.operation, state.log.label, len(pieces)
    )
    staged = _run(state, plan, evaluator, pieces)
    # It read every group in scope, also those that statistics let it skip.
    scope = () if plan.by_row_id else planner.groups_in_scope(state, evaluator.scope)
    looked_in = Scope(evaluator.scope, "insert" if plan.has("not matched") else "edit")
    change = RowChange(
        state,
        plan.operation,
        new_groups=tuple(group for each in staged for group in each.new_groups),
        edits=(*earlier.edits, *(edit for each in staged for edit in each.edits)),
        reads=reads_of(scope, _stored(evaluator.fields, state)),
        scopes=() if plan.by_row_id else (looked_in,),
        repeatable=evaluator.is_repeatable(),
    )
    written = [edit.rows for edit in change.edits if edit.files]
    if len(set(written)) < len(written):
        change.discard()
        raise AssertionError("two tasks wrote the same range group")
    return change


def check_action(state: TableState, action: Action, pieces: Sequence[Piece]) -> None:
    """Refuse early what the commit would refuse."""
    check_evolvable(state.schema)
    if action.kind == "delete":
        check_deletable(state.schema)
    elif action.kind == "update":
        partitions = {piece.group.partition for piece in pieces}
        outdated_indexes(state, partitions, (path[0] for path in action.paths))


def _deletes_partitions(plan: EditPlan, evaluator: Evaluator) -> bool:
    if plan.operation != "DELETE" or not evaluator.is_scope_exact:
        return False
    if adopted.SOURCE_OPTION in plan.schema.options:
        return False  # the rows must stay known, should the source rewrite them
    return evaluator.scope is None or evaluator.scope.columns <= set(plan.schema.partition_keys)


def _run(state: TableState, plan: EditPlan, evaluator: Evaluator, pieces: Sequence[Piece]) -> list[Staged]:
    runner = evaluator.runner
    writer = ActionWriter(
        target=Target(state.store, state.schema, runner.time_zone),
        groups=[piece.group for piece in pieces],
        actions=tuple(clause.action for clause in plan.clauses),
        keys=_stored(evaluator.join_fields, state),
        shared=[piece.group.rows for piece in _worth_sharing(plan, evaluator, pieces)],
        scratch=f"{sidecar.ROOT}/scratch/{uuid.uuid4().hex}",
    )
    share = sum(piece.size for piece in pieces) / parallelism(runner)
    cut = []
    for piece in pieces:
        cut += parts.cut(piece, share) if piece.group.rows in writer.shared else [piece]
    with parts.scratch_folder(state.store, writer.scratch) if writer.shared else nullcontext():
        staged = evaluator.run(cut, writer)
        spills = [spill for each in staged for spill in each.spills]
        write = writer.of([]).join
        return staged + parts.join(state.store, writer.groups, spills, lambda g: partial(write, g), runner)


def _worth_sharing(plan: EditPlan, evaluator: Evaluator, pieces: Sequence[Piece]) -> list[Piece]:
    """One task still writes each, so sharing pays only if deciding its rows is the larger part of the work."""
    share = sum(piece.size for piece in pieces) / parallelism(evaluator.runner)
    large = [piece for piece in pieces if parts.is_large(piece, share)]
    if evaluator.may_be_slow:
        return [piece for piece in large if piece.size >= _WORTH_SHARING_ROWS]
    read = sizer(evaluator.fields)
    written = sizer(
        path[0] for clause in plan.clauses if clause.when != "not matched" for path in clause.action.paths
    )
    return [
        piece
        for piece in large
        if piece.only is None and read(piece.group) > max(written(piece.group), _WORTH_SHARING_BYTES)
    ]


def _stored(fields: Sequence[Field], state: TableState) -> tuple[Field, ...]:
    return tuple(field for field in fields if field.id in state.schema.by_id)
