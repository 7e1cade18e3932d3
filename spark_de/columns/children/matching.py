"""Bring the rows of both tables and the facts together by their keys, in an exchange: to survey, or to write."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap64

from spark_de.backfill.failures import ERASED
from spark_de.columns.children import facts, hashes
from spark_de.columns.children.comparison import Comparison, Insertions
from spark_de.columns.children.hashes import Hashes, Side
from spark_de.columns.children.lineage import Family
from spark_de.columns.children.staged import Staged
from spark_de.commit.change import RowChange, Scope, reads_of
from spark_de.exchange import Mail, Stage, by_hash, by_value
from spark_de.format.features import check_deletable
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece, fit_one_task, pack, split
from spark_de.tasks import Runner, parallelism, task_count
from spark_de.write import sidecar
from spark_de.write.editor import Edit, Editor
from spark_de.write.rolling import NewGroup, RollingWriter
from spark_de.write.target import Target

OPERATION = "REFRESH"

_ROWS_WORTH_A_BUCKET = 2**20
_MOST_ROWS_A_BUCKET = 2**23
#: Of the staged results. Each writer starts a range group of its own.
_BYTES_WORTH_A_WRITER = 32 * 2**20
_MOST_BYTES_A_WRITER = 2**30
#: Beyond so many files of facts for each bucket, they are written anew as one.
_MOST_FACT_FILES = 16

_Kind = Literal["parents", "children", "facts", "offers"]


@dataclass
class Survey:
    """The bitmaps have ids of parent rows."""

    due: BitMap64 = field(default_factory=BitMap64)
    failed: BitMap64 = field(default_factory=BitMap64)
    refused: BitMap64 = field(default_factory=BitMap64)
    #: The child's rows to delete, and those that wait for a call that is due.
    surplus: int = 0
    held: int = 0
    by_version: Counter[str] = field(default_factory=Counter)
    failures: list[pa.Table] = field(default_factory=list)


def _sum_of(parts: Iterable[Survey]) -> Survey:
    total = Survey()
    for part in parts:
        total.due |= part.due
        total.failed |= part.failed
        total.refused |= part.refused
        total.surplus += part.surplus
        total.held += part.held
        total.by_version += part.by_version
        total.failures += filter(None, part.failures)
    total.due.run_optimize()
    return total


class _Routes(NamedTuple):
    """The first row id of each step that inserts, in the parent, and of each that deletes, in the child."""

    writers: np.ndarray
    deleters: np.ndarray


class Matching:
    """Unless it `remembers`, a survey writes nothing."""

    def __init__(self, family: Family, runner: Runner, *, remembers: bool = True) -> None:
        self._family = family
        self._runner = runner
        self._remembers = remembers
        self._sides: dict[_Kind, Side] = {
            "parents": hashes.parent_side(family),
            "children": hashes.child_side(family),
        }
        rows = sum(len(group.rows) for side in self._sides.values() for group in side.state.groups())
        self._buckets = task_count(runner, rows, _ROWS_WORTH_A_BUCKET, _MOST_ROWS_A_BUCKET)
        self._facts = facts.paths(family)

    def survey(self) -> Survey:
        starts = np.array(
            [share[0].rows.start for share in _shares(self._family.parent.groups(), self._buckets)] or [0]
        )
        judge = partial(_survey, facts.recipe_number(self._family), starts)
        return _sum_of(self._exchange([], judge, [_sum_of] * len(starts)))

    def stage(self, staged: Sequence[Staged], *, erases: bool = False) -> RowChange:
        """Note the new facts, and stage the rows to insert and to delete. If it `erases`, no spent fact stays."""
        family = self._family
        child = family.child
        check_deletable(child.schema)
        target = Target(child.store, child.schema)
        sizes = [sum(file.size for file in each.finished.edit.files) for each in staged]
        writers = pack(
            staged, sizes, task_count(self._runner, sum(sizes), _BYTES_WORTH_A_WRITER, _MOST_BYTES_A_WRITER)
        )
        deleters = _shares(child.groups(), self._buckets)
        routes = _Routes(
            np.array([share[0].group.rows.start for share in writers]),
            np.array([share[0].rows.start for share in deleters]),
        )
        own_facts = facts.own(family, self._facts)
        compacts = erases or len(own_facts) > _MOST_FACT_FILES * self._buckets
        sequence = facts.next_sequence(self._facts)
        senders = [partial(_send_offers, self._buckets, sequence, each) for each in staged]
        judge = partial(_order_changes, family, sequence, routes, compacts, erases)
        steps: list[Callable[..., Any]] = [partial(_insert, target, share) for share in writers]
        steps += [partial(_delete, target, share) for share in deleters]
        results = self._exchange(senders, judge, steps or [list], is_heavy=len(writers) > 1)
        if compacts:
            child.store.delete_files(own_facts)
        return RowChange(
            child,
            OPERATION,
            new_groups=tuple(group for groups in results[: len(writers)] for group in groups),
            edits=tuple(edit for edits in results[len(writers) :] for edit in edits),
            reads=reads_of(child.groups(), self._sides["children"].fields),
            scopes=(Scope(None, "replace"),),
            function=(family.lineage.function, family.lineage.version),
        )

    def _exchange(
        self,
        more: Sequence[Callable[[], Mail]],
        judge: Callable[[Sequence[Any]], Mail],
        last: Sequence[Callable[..., Any]],
        *,
        is_heavy: bool = False,
    ) -> list[Any]:
        known = hashes.known_names(self._family)
        senders = list(more)
        tasks = max(self._buckets, len(last) if is_heavy else 1)
        for kind, side in self._sides.items():
            groups = side.state.groups()
            senders += [
                partial(_send_hashes, self._buckets, kind, side, self._remembers, group) for group in groups
            ]
            unread = [group for group in groups if side.name_of(group) not in known]
            if not fit_one_task(unread, side.fields, side.state.schema):
                shares = split(
                    list(map(Piece, unread)), side.fields, side.state.schema, parallelism(self._runner)
                )
                tasks = max(tasks, len(shares))
        senders += [partial(_send_facts, self._buckets, self._family, path) for path in self._facts]
        stages = [
            Stage(senders or [tuple], tasks),
            Stage([judge] * self._buckets, self._buckets),
            Stage(last, tasks),
        ]
        return (self._runner if tasks > 1 else self._runner.local).exchange(stages)


def _shares(groups: Sequence[RangeGroup], count: int) -> list[list[RangeGroup]]:
    return pack(groups, [len(group.rows) for group in groups], count)


def _send_hashes(buckets: int, kind: _Kind, side: Side, remembers: bool, group: RangeGroup) -> Mail:
    found = side.hashes(group, remembers=remembers)
    return ((bucket, (kind, found.where(places))) for bucket, places in by_hash(found.keys, buckets))


def _send_facts(buckets: int, family: Family, path: str) -> Mail:
    table = sidecar.read_table(family.child.store, path)
    return _by_key(buckets, "facts", table) if table else ()


def _send_offers(buckets: int, sequence: int, staged: Staged) -> Mail:
    return (pair for table in staged.facts(sequence) for pair in _by_key(buckets, "offers", table))


def _by_key(buckets: int, kind: _Kind, table: pa.Table) -> Mail:
    return (
        (bucket, (kind, table.take(places))) for bucket, places in by_hash(table["key"].to_numpy(), buckets)
    )


def _of_kind(kind: _Kind, messages: Sequence[tuple[_Kind, Any]]) -> list[Any]:
    return [message for own, message in messages if own == kind]


def _compared(recipe: int, messages: Sequence[tuple[_Kind, Any]], *more: pa.Table) -> Comparison:
    known = pa.concat_tables(
        [facts.SCHEMA.empty_table(), *more, *_of_kind("facts", messages)]
    ).combine_chunks()
    parents = Hashes.joined(_of_kind("parents", messages))
    children = Hashes.joined(_of_kind("children", messages))
    return Comparison(parents, children, known, recipe)


def _survey(recipe: int, starts: np.ndarray, messages: Sequence[tuple[_Kind, Any]]) -> Mail:
    """The due rows travel on by their ids, as neighbours take less room together."""
    found = _compared(recipe, messages)
    due = found.due()
    for step, places in by_value(starts.searchsorted(due, "right") - 1):
        yield step, Survey(due=BitMap64(due[places].tolist()))
    failed = BitMap64(found.failed(facts.FAILED_KEEPING, facts.FAILED).tolist())
    refused = BitMap64(found.failed(facts.REFUSED_KEEPING, facts.REFUSED).tolist())
    yield (
        0,
        Survey(
            BitMap64(),
            failed,
            refused,
            len(found.surplus),
            found.held,
            found.by_version(),
            [found.failures()],
        ),
    )


def _order_changes(
    family: Family,
    sequence: int,
    routes: _Routes,
    compacts: bool,
    erases: bool,
    messages: Sequence[tuple[_Kind, Any]],
) -> Mail:
    no_offers = facts.SCHEMA.append(pa.field("row_id", pa.int64())).empty_table()
    offers = pa.concat_tables([no_offers, *_of_kind("offers", messages)])
    new = offers.drop_columns("row_id")
    found = _compared(facts.recipe_number(family), messages, new)
    kept = found.needed_facts() if compacts else new
    if erases:
        blank = pc.if_else(kept["message"].is_valid(), ERASED, None)
        kept = kept.set_column(facts.SCHEMA.get_field_index("message"), "message", blank)
    facts.write(family, sequence, kept.combine_chunks())
    insertions = found.insertions(offers)
    for step, places in by_value(routes.writers.searchsorted(insertions.parent_ids, "right") - 1):
        yield step, Insertions(*(each[places] for each in insertions))
    for step, places in by_value(routes.deleters.searchsorted(found.surplus, "right") - 1):
        yield len(routes.writers) + step, found.surplus[places]


def _insert(target: Target, staged: Sequence[Staged], messages: Sequence[Insertions]) -> list[NewGroup]:
    if not messages:
        return []
    unordered = Insertions(*map(np.concatenate, zip(*messages, strict=True)))
    order = np.lexsort((unordered.places, unordered.parent_ids))
    wanted = Insertions(*(each[order] for each in unordered))
    with RollingWriter(target) as writer:
        for each in staged:
            own = ranges.inside(wanted.parent_ids, each.group.rows)
            each.write(Insertions(*(column[own] for column in wanted)), writer)
        return writer.close()


def _delete(target: Target, groups: Sequence[RangeGroup], messages: Sequence[np.ndarray]) -> list[Edit]:
    with Editor(target, groups, ()) as editor:
        editor.delete(ranges.distinct(messages))
        return editor.close()
