"""The groups that a purge rewrites."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from spark_de.expr import Expression
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import fit_one_task, sizer
from spark_de.maintenance.purge import leftovers
from spark_de.maintenance.purge.blanking import known_blank
from spark_de.maintenance.scope import chosen_groups, run_packed
from spark_de.read.deletes import live_count
from spark_de.read.state import TableState
from spark_de.tasks import Runner
from spark_de.write.target import Target


class Scope:
    """`where` spares the groups that never had a row for which it is true, and `partitions` other partitions."""

    def __init__(
        self,
        where: Expression | None,
        hit: Iterable[range],
        runner: Runner,
        partitions: Expression | None = None,
    ) -> None:
        self._runner = runner
        self._where = where
        #: The rows of the groups in which the purge deletes rows.
        self._hit = set(hit)
        self._partitions = partitions
        self._judged: dict[tuple[str, ...], bool] = {}

    def groups(self, state: TableState) -> list[RangeGroup]:
        return self._among(state, leftovers.finder(state))

    def with_deleted_rows(self, state: TableState) -> list[RangeGroup]:
        """Those whose deleted rows may still have values."""
        is_blank = known_blank(state)
        return [g for g in self.groups(state) if g.deletion and not g.is_adopted and not is_blank(g)]

    def without_live_rows(self, state: TableState) -> list[RangeGroup]:
        groups = self._among(state, lambda group: not live_count(state.store, state.schema, group))
        return [g for g in groups if not g.is_adopted and not live_count(state.store, state.schema, g)]

    def with_replaced_values(self, state: TableState) -> list[RangeGroup]:
        return [group for group in self.groups(state) if leftovers.has_replaced_values(group, state.schema)]

    def in_source(self, state: TableState) -> list[RangeGroup]:
        """Those with deleted rows or replaced values in an adopted file."""
        found = self._among(state, leftovers.lie_in_source)
        return [group for group in found if group.is_adopted]

    def is_hit(self, group: RangeGroup) -> bool:
        return group.rows in self._hit

    def _among(self, state: TableState, has_leftovers: Callable[[RangeGroup], bool]) -> list[RangeGroup]:
        groups = [g for g in chosen_groups(state, self._partitions) if self.is_hit(g) or has_leftovers(g)]
        if self._where is None:
            return groups
        self._judge(
            state, self._where, [g for g in groups if not self.is_hit(g) and _key(g) not in self._judged]
        )
        return [group for group in groups if self.is_hit(group) or self._judged[_key(group)]]

    def _judge(self, state: TableState, where: Expression, groups: Sequence[RangeGroup]) -> None:
        target = Target(state.store, state.schema)
        fields = [field for field in state.schema.fields if field.name in where.columns]
        runner = self._runner.local if fit_one_task(groups, fields, state.schema) else self._runner
        steps = [partial(leftovers.may_hold, target, group, where) for group in groups]
        found = run_packed(runner, steps, list(map(sizer(fields), groups)))
        self._judged.update(zip(map(_key, groups), found, strict=True))


def _key(group: RangeGroup) -> tuple[str, ...]:
    return tuple(file.name for file in group.files)
