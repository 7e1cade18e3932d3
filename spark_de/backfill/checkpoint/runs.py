"""Give a run a checkpoint of its own, new or left by an earlier run, and keep that alive."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from spark_de.backfill.calls.digest import name_of
from spark_de.backfill.checkpoint import claims
from spark_de.backfill.checkpoint.claims import Claim
from spark_de.backfill.checkpoint.folder import Checkpoint, Origin, checkpoints
from spark_de.backfill.control.heartbeat import repeating
from spark_de.backfill.control.termination import sigterm_as_interrupt
from spark_de.backfill.job import Bound, Job
from spark_de.commit import writers
from spark_de.commit.change import Writer
from spark_de.errors import Error, InvalidInput
from spark_de.format import options
from spark_de.values.hashing import digest

_logger = logging.getLogger("spark_de")


class Run(NamedTuple):
    """The file `claim` exists for as long as the run does."""

    checkpoint: Checkpoint
    claim: str


class Applied(NamedTuple):
    """The commit of an interrupted backfill that overwrote its own inputs, and a checkpoint that it left."""

    snapshot_id: int
    checkpoint: Checkpoint


@contextmanager
def running(
    job: Job, bound: Bound, function_digest: str | None, end: Callable[[Checkpoint], None] | None = None
) -> Iterator[Run]:
    """Pin the snapshot while the job runs, and call `end` after a success.

    After a failure the checkpoint stays, unless there is no `function_digest` by which a later run could find it.
    """
    state = bound.state
    claim = _claim(job, bound, function_digest or job.token)
    checkpoint = Checkpoint(state.log, claim.key)
    lifetime = options.CONSUMER_TIME(state.schema.options)

    def renew() -> None:
        claim.renew()
        checkpoint.renew_pin()

    try:
        checkpoint.open(state, list(job.columns), name_of(job.function.code))
        checkpoint.sign(_origin(job, bound, function_digest or job.token))
        interval = min(claims.RENEWAL_SECONDS, lifetime / 4) if lifetime else claims.RENEWAL_SECONDS
        with sigterm_as_interrupt(), repeating(renew, lambda: interval):
            yield Run(checkpoint, claim.path)
        if end:
            end(checkpoint)
    except BaseException:
        with suppress(Error, OSError):
            is_of_use = function_digest is not None and checkpoint.has_work()
            if not is_of_use and not committed_in(checkpoint):
                checkpoint.drop()
        raise
    finally:
        claim.release()
        job.function.release()


def writer_of(checkpoint: Checkpoint) -> Writer | None:
    """A function that overwrites its own input must commit once, so the table notes that it did."""
    return writers.keyed_writer(checkpoint.commit_key())


def committed_in(checkpoint: Checkpoint) -> int | None:
    return writers.committed_as(checkpoint.log, checkpoint.log.latest_snapshot(), writer_of(checkpoint))


def already_applied(job: Job, bound: Bound, function_digest: str) -> Applied | None:
    """Raises if the inputs were overwritten by what may be another function."""
    if not bound.is_in_place:
        return None
    overwritten = {field.name.lower() for field in bound.inputs if field in bound.outputs}
    for found in checkpoints(bound.state.log):
        columns = (found.describe() or {}).get("columns", ())
        snapshot_id = committed_in(found) if overwritten.intersection(map(str.lower, columns)) else None
        if not snapshot_id or claims.is_claimed(found.log, found.key, patient=True):
            continue
        is_same = found.key.startswith(_stem(job, bound, function_digest))
        if is_same or found.origin() == _origin(job, bound, function_digest):
            return Applied(snapshot_id, found)
        raise InvalidInput(
            f"An interrupted backfill already overwrote these inputs, in snapshot {snapshot_id}, and this "
            "call cannot be told to be the same. If it is, nothing is left to do. Before you apply "
            f"another function, call drop_checkpoints(id={found.key!r})."
        )
    return None


def _origin(job: Job, bound: Bound, function_digest: str) -> Origin:
    return Origin(replace(job, shard=None).call_key(bound), digest(function_digest))


def _stem(job: Job, bound: Bound, function_digest: str) -> str:
    return f"{job.call_key(bound)}-{digest(function_digest)}"


def _claim(job: Job, bound: Bound, function_digest: str) -> Claim:
    """Files and services that the function reads may have changed, so only the user's word resumes a run."""
    log = bound.state.log
    for found in _earlier_runs(job, bound, function_digest):
        if job.may_resume:
            if claim := _resumed(found, job):
                return claim
        elif found.has_answers() or (job.is_costly and found.has_work()):
            _ask_unless_running(found, job)
        elif job.shard is None:  # a finished shard's waits for its commit
            drop_unless_running(found)
    claim = Claim(log, f"{_stem(job, bound, function_digest)}-{uuid.uuid4().hex[:12]}")
    claim.renew()
    return claim


def _earlier_runs(job: Job, bound: Bound, function_digest: str) -> list[Checkpoint]:
    """The checkpoints of this call and function, newest first."""
    stem = _stem(job, bound, function_digest)
    call = job.call_key(bound)

    def has_same_function(found: Checkpoint) -> bool:
        if origin := found.origin():
            return origin.function == digest(function_digest)
        # Release 0.1 stored no origin, and took its digests in another way.
        name = (found.describe() or {}).get("function")
        return found.key.startswith(stem) or (job.version is None and name == name_of(job.function.code))

    found = [each for each in checkpoints(bound.state.log) if each.key.startswith(call)]
    same = filter(has_same_function, found)
    return sorted(same, key=lambda each: (each.describe() or {}).get("started", 0), reverse=True)


def _ask_unless_running(found: Checkpoint, job: Job) -> None:
    if not claims.is_claimed(found.log, found.key, patient=True):
        raise InvalidInput(
            f"An earlier run of this function stopped, and left answers for {', '.join(job.columns)}. If the "
            "models, files and services that it uses are still the same, pass checkpoint=True to keep them. "
            f"To compute every row again, call drop_checkpoints(id={found.key!r}). A function with a `version` "
            "resumes without asking."
        )


def _resumed(found: Checkpoint, job: Job) -> Claim | None:
    claim = Claim(found.log, found.key)
    if not found.has_work() or not claim.take_over(patient=True):
        return None
    is_still_there = False
    try:
        is_still_there = found.has_work()  # its run may have ended just now
    finally:
        if not is_still_there:
            claim.release()
    if not is_still_there:
        return None
    _logger.warning(
        "Resuming the backfill of %s from an earlier run of the same function. To compute every row "
        "again, stop and call drop_checkpoints(id=%r).",
        ", ".join(job.columns),
        found.key,
    )
    return claim


def drop_unless_running(checkpoint: Checkpoint) -> bool:
    claim = Claim(checkpoint.log, checkpoint.key)
    if not claim.take_over():
        return False
    try:
        checkpoint.drop()
    finally:
        claim.release()
    return True
