"""Which files no snapshot needs: an anti-join by name, in an exchange. A large table's runs on Spark."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from spark_de.catalog.log import Log
from spark_de.commit.loop import races
from spark_de.errors import CorruptTable
from spark_de.exchange import Mail, Stage
from spark_de.format.metadata import adopted
from spark_de.format.metadata.manifest import Manifest
from spark_de.format.metadata.schema import Schema
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.format.paths import data_path
from spark_de.maintenance.own_files import is_own, is_own_external
from spark_de.maintenance.reach import PASSES, PATIENT_PASSES, File, Reach, vanishing
from spark_de.tasks import Runner, task_count

#: Fewer entries take less time to read than a Spark job takes to run.
_ENTRIES_WORTH_A_TASK = 100_000
_MOST_ENTRIES_A_TASK = 500_000
_MANIFESTS_A_STEP = 32

Listing = Callable[[], Iterable[File]]
#: Files to judge: those of some snapshots, or what some listings give. It is told whether they will run on Spark.
Found = Reach | Callable[[bool], Sequence[Listing]]


class _Mention(NamedTuple):
    """A manifest's entry names `file`, or without a manifest, something else does."""

    file: File
    manifest: str | None = None
    is_added: bool = True
    identity: object = None


class _Side(NamedTuple):
    """`sets` is as in `Reach`."""

    steps: list[Callable[[], Iterable[_Mention]]]
    sizes: list[int]
    sets: Mapping[str, set[int]]


def unneeded(
    found: Found,
    start: Reach,
    runner: Runner,
    *,
    also: Sequence[Snapshot] = (),
    but_snapshots: Collection[int] = (),
    but_tags: Collection[str] = (),
) -> tuple[list[File], Reach]:
    """Those of `found` that no root needs, nor one of `also`; and the roots' reach, which is a sequel to `start`."""
    return _with_roots(lambda kept: _difference(found, kept, runner), start, also, but_snapshots, but_tags)


def needed(
    log: Log,
    schema: Schema,
    runner: Runner,
    but_snapshots: Collection[int] = (),
    but_tags: Collection[str] = (),
) -> tuple[list[File], Reach]:
    """The files of all roots, and their reach."""
    return _with_roots(lambda kept: files_of(kept, runner), Reach(log, schema), (), but_snapshots, but_tags)


def files_of(reach: Reach, runner: Runner) -> list[File]:
    return _difference(reach, Reach(reach.log, reach.schema), runner)


def is_owned(log: Log, schema: Schema, file: File) -> bool:
    """Whether it is the table's to delete, which an adopted file is not."""
    if file.is_external:
        return is_own_external(log.store, schema, file.name, file.path)
    return is_own(schema, file.name, file.path)


def _with_roots(
    judge: Callable[[Reach], list[File]],
    start: Reach,
    also: Sequence[Snapshot],
    but_snapshots: Collection[int],
    but_tags: Collection[str],
) -> tuple[list[File], Reach]:
    """Another expiry may remove a root before its manifests are read."""
    for attempt in races(PASSES):
        kept = start.sequel()
        kept.add_readable(also)
        kept.add_roots(but_snapshots, but_tags)
        try:
            return judge(kept), kept
        except CorruptTable:
            if attempt > PATIENT_PASSES and not kept.has_lost_a_root():
                raise
    raise vanishing(start.log)


def _difference(found: Found, kept: Reach, runner: Runner) -> list[File]:
    right = _side_of(kept)
    if isinstance(found, Reach):
        left = _side_of(found)
    else:
        listings = found(runner is not runner.local and sum(right.sizes) >= 2 * _ENTRIES_WORTH_A_TASK)
        share = sum(right.sizes) // len(listings) + 1
        left = _Side([partial(_listed, each) for each in listings], [share] * len(listings), {})
    sizes = left.sizes + right.sizes
    if max(sum(left.sizes), sum(right.sizes)) < 2 * _ENTRIES_WORTH_A_TASK:
        runner = runner.local
    tasks = task_count(runner, sum(sizes), _ENTRIES_WORTH_A_TASK, _MOST_ENTRIES_A_TASK)
    senders = [partial(_send, tasks, False, step) for step in left.steps]
    senders += [partial(_send, tasks, True, step) for step in right.steps]
    buckets = [partial(_subtract, left.sets, right.sets)] * tasks
    results = runner.exchange([Stage(senders, tasks, sizes), Stage(buckets, tasks)])
    files = [file for own in results for file in own]
    return files + list(_records(kept.log, files)) if isinstance(found, Reach) else files


def _side_of(reach: Reach) -> _Side:
    metadata = list(reach.metadata.values())
    side = _Side([partial(_listed, partial(iter, metadata))], [len(metadata)], reach.sets)
    manifests = [(each, each.name in reach.required) for each in reach.manifests.values()]
    size = 0
    own: list[tuple[Manifest, bool]] = []
    for pair in manifests:
        own.append(pair)
        size += pair[0].added + pair[0].deleted
        if size >= _ENTRIES_WORTH_A_TASK or len(own) == _MANIFESTS_A_STEP or pair is manifests[-1]:
            side.steps.append(partial(_in_manifests, reach.log, reach.schema, own))
            side.sizes.append(size)
            own = []
            size = 0
    return side


def _listed(listing: Listing) -> Iterator[_Mention]:
    return map(_Mention, listing())


def _in_manifests(log: Log, schema: Schema, manifests: Sequence[tuple[Manifest, bool]]) -> Iterator[_Mention]:
    """Each comes with whether it must be readable."""

    def read(manifest: Manifest, is_required: bool) -> Iterable[Any]:
        try:
            return log.entries(manifest, schema)
        except CorruptTable:
            if is_required:
                raise
            return ()

    found = log.store.together([partial(read, *each) for each in manifests])
    for (manifest, _), entries in zip(manifests, found, strict=True):
        for is_added, file in entries:
            is_external = bool(file.external_path)
            own = [File(file.name, data_path(schema, file), file.size, is_external)]
            extras = (name for name in file.extra_files if name != adopted.DELETION_GUARD)
            own += [File(name, data_path(schema, file, name), 0, is_external) for name in extras]
            identity = file.identity
            yield from (_Mention(each, manifest.name, is_added, identity) for each in own)


def _key(file: File) -> str:
    """What is kept about an adopted file is needed for as long as that file is."""
    match = adopted.RECORD.fullmatch(file.name)
    return match["file"] if match else file.name


def _send(buckets: int, is_kept: bool, step: Callable[[], Iterable[_Mention]]) -> Mail:
    by_bucket: dict[int, list[_Mention]] = {}
    for mention in step():
        bucket = zlib.crc32(_key(mention.file).encode(errors="replace")) % buckets
        by_bucket.setdefault(bucket, []).append(mention)
    return ((bucket, (is_kept, mentions)) for bucket, mentions in by_bucket.items())


def _subtract(
    left_sets: Mapping[str, set[int]],
    right_sets: Mapping[str, set[int]],
    messages: Sequence[tuple[bool, list[_Mention]]],
) -> list[File]:
    left = [mention for is_kept, mentions in messages if not is_kept for mention in mentions]
    right = [mention for is_kept, mentions in messages if is_kept for mention in mentions]
    kept = set(map(_key, _live(right, right_sets)))
    return [file for file in dict.fromkeys(_live(left, left_sets)) if _key(file) not in kept]


def _live(mentions: Sequence[_Mention], sets: Mapping[str, set[int]]) -> Iterator[File]:
    """The files that some set of manifests adds, and does not remove."""
    removed_in: dict[object, set[int]] = {}
    for mention in mentions:
        if mention.manifest and not mention.is_added:
            removed_in.setdefault(mention.identity, set()).update(sets[mention.manifest])
    for file, manifest, is_added, identity in mentions:
        if manifest is None or (is_added and not sets[manifest] <= removed_in.get(identity, set())):
            yield file


def _records(log: Log, files: Sequence[File]) -> Iterator[File]:
    """What is kept about those that are adopted."""
    names = {file.name for file in files if adopted.NAME.fullmatch(file.name)}
    for match in filter(None, map(adopted.RECORD.fullmatch, log.store.list(adopted.FOLDER) if names else ())):
        if match["file"] in names:
            yield File(match[0], f"{adopted.FOLDER}/{match[0]}", 0)
