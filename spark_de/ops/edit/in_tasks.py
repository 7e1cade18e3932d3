"""An edit whose tasks evaluate for themselves. It needs no JVM, and no row passes through one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from spark_de import expr
from spark_de.expr import Expression
from spark_de.format import options
from spark_de.format.nested import as_array
from spark_de.format.types import ROW_ID, Field
from spark_de.layout import ranges
from spark_de.layout.splits import Piece, fit_one_task, split
from spark_de.ops.edit import matching, subset
from spark_de.ops.edit.actions import ActionWriter, Staged
from spark_de.ops.edit.decide import UNMATCHED, Decide
from spark_de.ops.edit.edit_plan import EditPlan, FromSource
from spark_de.ops.edit.key_index import KeyIndex
from spark_de.ops.edit.matching import FindMatches, Matches
from spark_de.ops.edit.source import LocalSource, Source, key_filter
from spark_de.read.scan import planner, query
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState
from spark_de.tasks import Runner, parallelism
from spark_de.values import large

#: Each group costs some requests, which a cluster would make side by side.
_MOST_GROUPS_PER_THREAD = 16


class InTasks:
    """An `Evaluator`. Making one raises `Unsupported` if only Spark can evaluate the plan."""

    may_be_slow = False

    def __init__(self, state: TableState, plan: EditPlan, source: LocalSource | None, runner: Runner) -> None:
        self._given_runner = runner
        self.is_scope_exact = source is None
        self._state = state
        self._plan = plan
        self._source = source
        self._time_zone = runner.time_zone
        self._clauses = subset.bind_clauses(plan, source, self._time_zone)
        self._join = None
        if source is not None and not joins_by_row_id(plan, source):
            self._join = subset.bind_join(plan, source, self._time_zone)
        join_inputs = [self._join.key_inputs, self._join.rest_inputs] if self._join else []
        clause_inputs = [clause.inputs for clause in self._clauses]
        plan.check_spare(_source_names(join_inputs + clause_inputs).__contains__)
        self.join_fields = _table_fields(join_inputs)
        self.fields = _table_fields(join_inputs + clause_inputs)
        self.scope = expr.all_of(self._row_scope(), self._key_scope())
        #: The columns of the source that it reads.
        self.source_names = list(dict.fromkeys([*_source_names(join_inputs), *self._value_names()]))
        if source is not None and self._join is None:
            self.source_names = list(dict.fromkeys([plan.keys[ROW_ID], *self.source_names]))
        self.runner = runner.local if runner.local is runner or self.is_small_merge else runner
        self._matches = matching.concat([])
        if source is None:
            self._clauses = (self._clauses[0].without_condition(),)  # the scan filters

    @cached_property
    def is_small_merge(self) -> bool:
        """Whether it has at most one task's worth to read and write, so that sending the source would not pay."""
        if self._source is None:
            return False
        groups = self._state.groups(self._row_scope())
        if len(groups) > _MOST_GROUPS_PER_THREAD * self._given_runner.local.slots:
            return False
        updates = (clause.action for clause in self._plan.clauses if clause.action.kind == "update")
        written = (path[0] for action in updates for path in action.paths)
        return fit_one_task(groups, [*self.fields, *written], self._state.schema)

    def pieces(self) -> list[Piece]:
        subset.check_values(self._plan, self._clauses, self._source)
        if self._source is None:
            return planner.plan_scan(self._state, self.scope)
        self._matches = self._find_matches(self._source)
        groups = self._state.groups(self.scope)
        if self._plan.has("not matched by source"):
            return list(map(Piece, groups))
        if not self._plan.has("matched"):
            return []
        return [Piece(group) for group in groups if len(self._matches.within(group.rows).row_ids)]

    def run(self, pieces: Sequence[Piece], writer: ActionWriter) -> list[Staged]:
        scan = self._scan()
        clauses = self._clauses
        written = [path[0] for action in writer.actions if action.kind == "update" for path in action.paths]
        shares = split(
            pieces, (*(scan.needed if scan else ()), *written), self._state.schema, parallelism(self.runner)
        )
        values = self._source_values()
        tasks = []
        for share in shares:
            matches = self._matches.within(range(share[0].rows.start, share[-1].rows.stop))
            if scan and not self._plan.has("not matched by source"):
                share = [_only_matched(piece, matches) for piece in share]
            tasks.append(Decide(writer.of(share), clauses, scan, share, *self._sendable(matches, values)))
        if self._plan.has("not matched"):
            is_new = np.ones(len(values), bool)
            is_new[self._matches.positions] = False
            new = Matches(np.full(is_new.sum(), UNMATCHED), np.flatnonzero(is_new))
            if is_new.any():
                tasks.append(Decide(writer.of([]), clauses, None, [], *self._sendable(new, values)))
        return self.runner.run(tasks)

    def is_repeatable(self) -> bool:
        return True

    def _row_scope(self) -> Expression | None:
        """What the statement's text says of the rows that it can match."""
        plan = self._plan
        if self._source is None:
            return self._clauses[0].condition
        text = plan.row_filter()
        columns = query.expression_schema(plan.schema)
        return expr.pruning_filter(text, columns, self._time_zone) if text else None

    def _key_scope(self) -> Expression | None:
        """What the source's keys say of them."""
        plan = self._plan
        if self._source is None or plan.by_row_id or plan.has("not matched by source"):
            return None
        if not options.MERGE_FILE_PRUNING(plan.schema.options):
            return None
        columns = query.expression_schema(plan.schema)
        return expr.all_of(
            *(key_filter(field, self._source, name, columns) for field, name in plan.keys.items())
        )

    def _find_matches(self, source: LocalSource) -> Matches:
        if self._join is None:
            return self._match_row_ids(source.table[self._plan.keys[ROW_ID]])
        if not len(source.table):
            return matching.concat([])
        state = self._state
        scan = Scan(state.store, state.schema, _after_row_id(self.join_fields), self.scope, exact=False)
        index = KeyIndex(self._join, source.table.select(_source_names([self._join.key_inputs])))
        rest = source.table.select(_source_names([self._join.rest_inputs])).combine_chunks()
        pieces = planner.plan_scan(state, self.scope)
        shares = split(pieces, scan.needed, state.schema, parallelism(self.runner), cut=True)
        return matching.concat(
            self.runner.run([FindMatches(scan, each, self._join, index, rest) for each in shares])
        )

    def _match_row_ids(self, column: pa.ChunkedArray) -> Matches:
        if self._plan.by_row_id:
            asked = query.as_row_ids(column)
        else:
            asked = as_array(column).cast(pa.int64()).fill_null(UNMATCHED).to_numpy()
        positions = np.argsort(asked, kind="stable")
        row_ids = asked[positions]
        distinct = row_ids[np.diff(row_ids, prepend=row_ids[:1] - 1) != 0]
        if self._plan.by_row_id:
            planner.live_pieces(self._state, self._state.groups(), distinct)
            return Matches(row_ids, positions)
        is_live = np.isin(row_ids, planner.live_among(self._state, self._state.groups(), distinct))
        return Matches(row_ids[is_live], positions[is_live])

    def _scan(self) -> Scan | None:
        """None if the row ids of the matches are all that the clauses need of the table."""
        state = self._state
        fields = list(_table_fields(clause.inputs for clause in self._clauses))
        if self._source is None:
            return Scan(state.store, state.schema, _after_row_id(fields), self.scope)
        if fields or self._plan.has("not matched by source"):
            return Scan(state.store, state.schema, _after_row_id(fields))
        return None

    def _source_values(self) -> pa.Table:
        """The source columns that the clauses use. A batch needs some column to have a length."""
        if self._source is None:
            return pa.table({"": pa.nulls(0)})
        names = self._value_names()
        table = self._source.table
        return table.select(names) if names else pa.table({"": pa.nulls(len(table))})

    def _value_names(self) -> list[str]:
        names = _source_names(clause.inputs for clause in self._clauses)
        names += [
            each.name for clause in self._clauses for each in clause.values if isinstance(each, FromSource)
        ]
        return list(dict.fromkeys(names))

    def _sendable(self, matches: Matches, values: pa.Table) -> tuple[Matches, pa.Table]:
        """A task in another process gets only its own rows of the source."""
        if self.runner.local is self.runner:
            return matches, values
        own = large.take_rows(values, matches.positions)
        return matches._replace(positions=np.arange(len(own))), own


def joins_by_row_id(plan: EditPlan, source: Source) -> bool:
    """Whether the source names its rows by id, so that no key of the table has to be read."""
    if plan.by_row_id:
        return True
    is_only_key = plan.on is None and list(plan.keys) == [ROW_ID]
    return is_only_key and bool(pa.types.is_signed_integer(source.arrow_type(plan.keys[ROW_ID])))


def _only_matched(piece: Piece, matches: Matches) -> Piece:
    row_ids = matches.row_ids[ranges.inside(matches.row_ids, piece.rows)]
    return Piece(piece.group, row_ids[np.diff(row_ids, prepend=UNMATCHED) != 0])


def _after_row_id(fields: Iterable[Field]) -> tuple[Field, ...]:
    return (ROW_ID, *(field for field in fields if field != ROW_ID))


def _table_fields(inputs: Iterable[subset.Inputs]) -> tuple[Field, ...]:
    return tuple({field.id: field for each in inputs for field in each.from_table.values()}.values())


def _source_names(inputs: Iterable[subset.Inputs]) -> list[str]:
    return sorted({name for each in inputs for name, _ in each.from_source.values()})
