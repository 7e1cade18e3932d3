"""Have the present values of a declared column count as up to date."""

from __future__ import annotations

from functools import partial

from spark_de.columns import definitions
from spark_de.columns.fingerprints import Fingerprints
from spark_de.columns.freshness import Inquiry
from spark_de.columns.marks import ACCEPTED, Marks
from spark_de.columns.verdicts import Verdict, earlier_recipes, passing
from spark_de.errors import InvalidInput
from spark_de.expr import Expression
from spark_de.read.scan import planner
from spark_de.read.state import TableState
from spark_de.tasks import Runner


def accept(state: TableState, name: str, where: Expression | None, runner: Runner) -> int:
    """Gives the number of rows. The columns that one call gives are accepted together."""
    (named,) = definitions.named(state.schema, [name])
    if named.dropped:
        raise InvalidInput(
            f"`{name}` reads `{named.dropped[0]}`, which was dropped. Call define_column() again."
        )
    counts = {}
    for column in filter(named.is_computed_with, definitions.declared(state.schema)):
        inquiry = Inquiry(state, column, runner, planner.candidate_groups(state, where))
        counts[column.field.id] = sum(inquiry.judge(partial(_accept, inquiry.prints, where)))
    return counts[named.field.id]


def _accept(prints: Fingerprints, where: Expression | None, verdict: Verdict) -> int:
    """A NULL asks for a value, unless an earlier version has given it."""
    hashed = verdict.hashed or prints.take(verdict.case.group)
    stale = verdict.stale
    has_value = ~hashed.is_null[stale]
    for _, places in earlier_recipes(prints, verdict.case, hashed.hashes[stale]):
        has_value[places] = True
    is_accepted = has_value & passing(prints, verdict, where)
    chosen = stale[is_accepted]
    if len(chosen):
        marks = Marks.joined([verdict.marks, Marks.of(ACCEPTED, verdict.live[chosen], hashed.hashes[chosen])])
        verdict._replace(hashed=hashed, stale=stale[~is_accepted], marks=marks).seal(prints)
    return len(chosen)
