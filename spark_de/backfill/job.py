"""A backfill as the user asked for it, and bound to one state of the table."""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace

import pyarrow as pa
from pyroaring import BitMap64

from spark_de import expr
from spark_de.backfill import failures
from spark_de.backfill.calls.digest import calling
from spark_de.backfill.calls.function import Function
from spark_de.backfill.calls.policy import Policy
from spark_de.backfill.calls.results import Expected, Output
from spark_de.backfill.checkpoint.folder import Finished
from spark_de.backfill.inputs import Inputs
from spark_de.backfill.outputs import MarksOf, OnFinished
from spark_de.backfill.run_options import Settings
from spark_de.commit.draft import Draft, drafted
from spark_de.errors import InvalidInput, unknown_name
from spark_de.expr import Expression
from spark_de.format.arrow_types import to_arrow
from spark_de.format.ddl import to_ddl
from spark_de.format.features import check_columns, check_evolvable
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import DataType, Field
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.ops import alter
from spark_de.ops.edit.actions import assigned_paths
from spark_de.read.scan import query
from spark_de.read.state import TableState
from spark_de.read.stitch import BATCH_ROWS
from spark_de.values.hashing import digest

_MODEL_BATCH_ROWS = 1024
_SERVICE_BATCH_ROWS = 256  # of a function of one row; what a killed task has to pay for again
#: The fewest rows that get a task of their own. They are few, as the function may be slow.
_BATCHED_ROWS_WORTH_A_TASK = 2048
_SINGLE_ROWS_WORTH_A_TASK = 32

#: Computes the pieces by itself, and calls the last argument on each worker's batches of row ids and values.
Evaluate = Callable[
    [Inputs, Sequence[Piece], Callable[[Iterable[pa.RecordBatch]], list[Finished]]], list[list[Finished]]
]


def with_columns(schema: Schema, columns: Mapping[str, DataType | None]) -> Schema:
    """Add those that are absent. One that is there must have the type given for it."""
    for name, of in columns.items():
        if not isinstance(name, str):
            raise InvalidInput(f"A column is named by text, not by {name!r}.")
        if any(f.name.lower() == name.lower() for f in schema.fields + schema.system_fields):
            found = schema.column(name, system=True)
            if of is not None and to_ddl(of) != to_ddl(found.type):
                raise InvalidInput(
                    f"`{found.name}` has the type {to_ddl(found.type)}, not {to_ddl(of)}. Leave `dtype` out, "
                    "or drop the column first."
                )
        elif of is None:
            raise InvalidInput(f"{unknown_name('column', name, schema.by_name)} To add it, pass `dtype`.")
        else:
            schema = alter.add_missing(schema, [Field(-1, name, of)])
    return schema


@dataclass(frozen=True)
class Bound:
    """`state` has the output columns, in a schema that is not published yet if `adds_columns`."""

    state: TableState
    inputs: tuple[Field, ...]
    outputs: tuple[Field, ...]
    where: Expression | None
    #: Everything that the outcome depends on.
    read: tuple[Field, ...]

    @property
    def adds_columns(self) -> bool:
        return isinstance(self.state, Draft)

    @property
    def is_in_place(self) -> bool:
        """Whether a second run would apply the function to its own results."""
        return any(field in self.outputs for field in self.inputs)


@dataclass(frozen=True, kw_only=True)
class Job(Settings):
    function: Function
    columns: Mapping[str, DataType | None]
    inputs: query.Columns
    time_zone: str
    only_missing: bool = False
    only_failed: bool = False
    blobs: str | None = None
    version: str | None = None
    shard: tuple[int, int] | None = None
    #: The indexes, by field id and Paimon's type, that the caller builds again afterwards.
    reindexed: frozenset[tuple[int, str]] = frozenset()
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    # For declared columns
    #: The names by which the function knows its inputs.
    names: tuple[str, ...] | None = None
    #: For a function with several results: their names, and the place of each column among them.
    returned: tuple[str, ...] | None = None
    places: tuple[int, ...] | None = None
    #: For history(): the declared function or SQL, and its version.
    declared_as: tuple[str, str] | None = None
    #: The function digest in the column's definition, which the refresh has checked against the function.
    declared_digest: str | None = None
    #: Finds the stale rows in some groups. It is given a folder for scratch files.
    choose: Callable[[TableState, Sequence[RangeGroup], str], list[Piece]] | None = None
    on_finished: OnFinished | None = None
    #: Gives the groups that have marked rows, once `choose` has run.
    marked: Callable[[TableState], Mapping[range, MarksOf]] | None = None
    #: A refresh first leaves out the rows of the error report, and then tries those alone.
    skips_failed: bool = False
    #: Gives the rows of some groups whose inputs are yet to be computed. They stay stale.
    waiting: Callable[[TableState, Sequence[RangeGroup]], BitMap64] | None = None
    #: Computes the values instead of the function, for SQL that needs Spark.
    evaluate: Evaluate | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.columns:
            raise InvalidInput("Name at least one column to fill.")

    @property
    def calls_a_service(self) -> bool:
        return self.policy.calls_a_service or self.function.is_async

    @property
    def is_costly(self) -> bool:
        """Whether the options suggest that every row costs money."""
        return bool(self.calls_a_service or self.gpus or self.function.batch_format == "row")

    @property
    def saves_batches(self) -> bool:
        return self.checkpoint or self.is_costly

    @property
    def looks_slow(self) -> bool:
        """Whether the options suggest that the function runs a model."""
        marks = (
            self.saves_batches,
            self.batch_size,
            self.function.has_instances,
            self.distinct,
            self.processes,
        )
        return any(marks)

    @property
    def batch_rows(self) -> int:
        if self.batch_size:
            return int(self.batch_size)
        if self.calls_a_service and self.function.batch_format == "row":
            return _SERVICE_BATCH_ROWS
        return _MODEL_BATCH_ROWS if self.looks_slow else BATCH_ROWS

    @property
    def rows_a_call(self) -> int:
        return 1 if self.function.batch_format == "row" else self.batch_rows

    def calls_for(self, rows: int) -> int:
        """Of one group, if none fails."""
        return math.ceil(rows / self.rows_a_call)

    @property
    def rows_worth_a_task(self) -> int:
        is_by_row = self.function.batch_format == "row"
        return min(self.batch_rows, _SINGLE_ROWS_WORTH_A_TASK if is_by_row else _BATCHED_ROWS_WORTH_A_TASK)

    @property
    def may_resume(self) -> bool:
        """Whether the user has said that the work of an earlier run holds."""
        return self.version is not None or self.checkpoint

    def function_digest(self) -> AbstractContextManager[str]:
        """The digest or version by which a later run recognises the function. Call the function inside the block."""
        if self.version is not None:
            return nullcontext(f"version {self.version}")
        return nullcontext(self.declared_digest) if self.declared_digest else calling(self.function.code)

    def call_key(self, bound: Bound) -> str:
        """The same for calls that differ only in their function or in how they run."""
        inputs = [(f.id, f.name, str(to_arrow(f.type))) for f in bound.inputs]
        outputs = [(f.name, to_ddl(f.type)) for f in bound.outputs]
        only_failed = self.only_failed and not self.choose  # both turns of a refresh share their work
        rows = (self.where, self.only_missing, only_failed, self.choose is None, self.shard)
        call = (inputs, outputs, rows, self.names, self.blobs, self.function.batch_format, self.time_zone)
        return digest(*call, *filter(None, (self.limit, self.returned, self.places)))

    def reader(self, bound: Bound) -> Inputs:
        return Inputs(
            store=bound.state.store,
            schema=bound.state.schema,
            fields=bound.inputs,
            names=self.names or tuple(field.name for field in bound.inputs),
            where=bound.where,
            batch_size=self.batch_rows,
            descriptors=query.wants_descriptors(bound.state.schema, self.blobs),
        )

    def expected(self, fields: Sequence[Field]) -> Expected:
        places = self.places or range(len(fields))
        outputs = [Output(field.name, field.type, place) for field, place in zip(fields, places, strict=True)]
        names = self.returned or [field.name for field in fields]
        return Expected(outputs, names, self.function.batch_format == "pandas", self.time_zone)

    def policy_of_shard(self) -> Policy:
        """The shards of a job share its rate."""
        if self.shard is None or self.policy.rate_limit is None:
            return self.policy
        return replace(self.policy, rate_limit=self.policy.rate_limit / self.shard[1])

    def bind(self, table: TableState) -> Bound:
        check_evolvable(table.schema)
        state = drafted(table, lambda state: with_columns(state.schema, self.columns))
        schema = state.schema
        outputs = tuple(path[0] for path in assigned_paths(schema, self.columns))
        check_columns(schema, outputs, "write")
        if self.inputs is None:
            raise InvalidInput('Name the columns that the function reads, as in inputs=["text"].')
        inputs = query.select(table.schema, self.inputs)
        if self.commit_every and (both := [field.name for field in inputs if field in outputs]):
            raise InvalidInput(
                f"`{both[0]}` is an input and an output, so a resumed run could apply the function twice. "
                "Leave `commit_every` out."
            )
        if self.policy.max_calls is not None and any(field in outputs for field in inputs):
            raise InvalidInput(
                "The function overwrites an input, so no later run could tell which rows `max_calls` has left. "
                "Fill a new column instead."
            )
        if self.policy.on_error == "null" and (strict := [f.name for f in outputs if not f.type.nullable]):
            raise InvalidInput(f'`{strict[0]}` is NOT NULL, so on_error cannot be "null".')
        where = query.bind_filter(schema, self.where, self.time_zone)
        if self.only_missing:
            missing = failures.is_missing(state, outputs)
            where = missing if where is None else expr.all_of(where, missing)
        tested = [schema.column(name, system=True) for name in sorted(where.columns)] if where else []
        read = {f.id: f for f in (*inputs, *tested, *(outputs if self.choose or self.only_failed else ()))}
        return Bound(state, inputs, outputs, where, tuple(f for f in read.values() if f.id in schema.by_id))
