"""How a user's function is run: the options that backfills, previews, shards and refreshes share."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from spark_de.backfill.calls.policy import Policy, check_count, is_number
from spark_de.errors import InvalidInput, unknown_name

if TYPE_CHECKING:
    from typing_extensions import Self

#: A preview commits nothing, and reports every failure.
NOT_FOR_A_PREVIEW = (
    "on_error",
    "max_failures",
    "checkpoint",
    "commit_every",
    "limit",
    "max_calls",
    "progress",
)
#: All shards commit together, and none knows how many rows the others have done.
NOT_FOR_A_SHARD = ("commit_every", "limit", "max_calls")


class RunOptions(TypedDict, total=False):
    """The keyword arguments that say how a function is run.

    `backfill`, `refresh_columns` and `refresh` take them all. `backfill_shard` takes all but `commit_every`,
    `limit` and `max_calls`. `preview` also does without `on_error`, `max_failures`, `checkpoint` and `progress`.

    Attributes:
        where: A SQL filter. Only the rows that pass it are computed.
        limit: The most rows to compute.
        max_calls: The most calls to make, retries included. The other rows are left for the next run.
        batch_size: The most rows in one call of the function.
        distinct: Compute equal inputs once. Default: False.
        on_error: What becomes of a row on which the function raises. "fail", the default, stops the job.
            "null" writes NULL and "keep" leaves the old value; `backfill_errors` lists such rows.
        max_failures: Stop once more rows than this have failed: a count, or a share below 1.
        retries: How often a failed call is repeated. Default: 0.
        concurrency: The calls in flight in each task. Default: 1.
        rate_limit: The most calls a second, over the whole job.
        gpus: The GPUs for each task: a whole number, or a share up to 0.5.
        processes: Without Spark, call the function in worker processes and not on threads. Default: False.
        checkpoint: Save every finished batch, so that the same call resumes after a crash. Default: False.
        commit_every: Commit after about this many rows, rather than once at the end.
        progress: Whether to show a progress bar. By default, a terminal or a notebook gets one.
    """

    where: str | None
    limit: int | None
    max_calls: int | None
    batch_size: int | None
    distinct: bool
    on_error: Literal["fail", "null", "keep"]
    max_failures: float | None
    retries: int
    concurrency: int
    rate_limit: float | None
    gpus: float | None
    processes: bool
    checkpoint: bool
    commit_every: int | None
    progress: bool | None


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`RunOptions`, checked and with their defaults."""

    policy: Policy = field(default_factory=Policy)
    where: str | None = None
    limit: int | None = None
    batch_size: int | None = None
    checkpoint: bool = False
    commit_every: int | None = None
    progress: bool | None = None
    distinct: bool = False
    gpus: float | None = None
    processes: bool = False

    def __post_init__(self) -> None:
        check_count("batch_size", self.batch_size)
        check_count("commit_every", self.commit_every)
        check_count("limit", self.limit)
        gpus = self.gpus
        if gpus is not None and not (is_number(gpus) and (0 < gpus <= 0.5 or (gpus >= 1 and gpus % 1 == 0))):
            raise InvalidInput(f"`gpus` is {gpus!r}, but it must be a whole number, or a share up to 0.5.")
        if not isinstance(self.processes, bool):
            raise InvalidInput(f"`processes` is {self.processes!r}, but it must be True or False.")

    def after(self, calls: int) -> Self:
        """With what is left of the budget."""
        return replace(self, policy=self.policy.after(calls))


def settings_from(options: Mapping[str, Any], method: str, refused: Collection[str] = ()) -> Settings:
    """Check the `RunOptions` that `method` was given."""
    for name in options:
        if name in refused:
            raise InvalidInput(f"{method}() takes no `{name}`. Leave it out.")
        if name not in RunOptions.__annotations__:
            raise InvalidInput(f"{method}(): {unknown_name('option', name, RunOptions.__annotations__)}")
    of_policy = {each.name for each in fields(Policy)}
    policy = Policy(**{name: value for name, value in options.items() if name in of_policy})
    return Settings(
        policy=policy, **{name: value for name, value in options.items() if name not in of_policy}
    )
