"""Decide what a compaction rewrites. Pure: no file is read."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from spark_de.format import options
from spark_de.format.features import writes_vector_files
from spark_de.format.metadata.manifest import DataFile
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.contents import GroupFile, holds_dropped
from spark_de.layout.groups import RangeGroup

_MOST_ROWS = 2**31 - 1  # what a 32-bit deletion vector can address
#: One task reads a whole group, so a join stops at this many target file sizes of BLOBs.
_MOST_BLOB_FILES = 8
#: Rewriting so much costs about as much as one more file does in a few scans.
_BYTES_WORTH_A_FILE = 2**20


class Output(NamedTuple):
    """Columns of one kind to write anew for `rows`, from `groups`. `size` is about the bytes read."""

    groups: Sequence[RangeGroup]
    rows: range
    fields: tuple[Field, ...]
    size: int


class Job(NamedTuple):
    """Adjacent groups, the files that they lose, and what takes those files' place."""

    groups: tuple[RangeGroup, ...]
    removed: tuple[DataFile, ...]
    outputs: tuple[Output, ...]


def plan_compaction(groups: Sequence[RangeGroup], schema: Schema, *, copy_sources: bool = False) -> list[Job]:
    """An adopted file stays as it is, unless `copy_sources`."""
    least = 0 if copy_sources else options.COMPACTION_MIN_FILES(schema.options) or 0
    runs = (run for run in _runs(groups, schema) if not 1 < sum(len(group.normal) for group in run) < least)
    jobs = (_job(run, schema, copy_sources) for run in runs)
    return [job for job in jobs if job.removed or job.outputs]


def plan_worthwhile(groups: Sequence[RangeGroup], schema: Schema) -> list[Job]:
    """The jobs that pay even if they are run every night. A large group is not copied for the sake of a small file."""
    jobs = []
    ahead = plan_compaction(groups, schema)
    while ahead:
        job = ahead.pop()
        if _pays(job, schema):
            jobs.append(job)
        elif len(job.groups) > 1:
            largest = max(job.groups, key=lambda group: sum(_sizes(group, schema)[:-1]))
            ahead += plan_compaction([largest], schema)
            ahead += plan_compaction([group for group in job.groups if group is not largest], schema)
    return sorted(jobs, key=lambda job: job.groups[0].rows.start)


def _pays(job: Job, schema: Schema) -> bool:
    """By the bytes that it frees, and the files that it saves. One that saves none mends a layout."""
    files_saved = len(job.removed) - len(job.outputs)
    used = {
        each.file.name for group in job.groups for field in schema.fields for each in group.providers(field)
    }
    copied = sum(file.size for file in job.removed if file.name in used)
    freed = sum(file.size for file in job.removed) - copied
    return files_saved <= 0 or copied <= freed + files_saved * _BYTES_WORTH_A_FILE


def is_small(group: RangeGroup, schema: Schema) -> bool:
    """Whether it would be joined with a small neighbour."""
    return _is_small(group, _sizes(group, schema), schema)


def _is_small(group: RangeGroup, sizes: Sequence[int], schema: Schema) -> bool:
    share = options.SMALL_FILE_RATIO(schema.options)
    if not writes_vector_files(schema) and any(each.file.kind == "vector" for each in group.dedicated):
        return False
    return not group.is_adopted and all(
        size < most * share for size, most in zip(sizes, _limits(schema), strict=True)
    )


def span(groups: Sequence[RangeGroup]) -> range:
    return range(groups[0].rows.start, groups[-1].rows.stop)


def _limits(schema: Schema) -> tuple[int, ...]:
    target = options.TARGET_FILE_SIZE(schema.options)
    return target, options.VECTOR_FILE_SIZE(schema.options) or target, _MOST_BLOB_FILES * target, _MOST_ROWS


def _sizes(group: RangeGroup, schema: Schema) -> tuple[int, ...]:
    """In the order of `_limits`. A file that provides no column does not count."""
    if len(group.normal) == 1 and not group.dedicated:
        return group.normal[0].file.size, 0, 0, len(group.rows)
    used = {each.file.name: each.file for field in schema.fields for each in group.providers(field)}
    kinds = ("normal", "vector", "blob")
    return *(sum(file.size for file in used.values() if file.kind == kind) for kind in kinds), len(group.rows)


def _runs(groups: Sequence[RangeGroup], schema: Schema) -> Iterator[tuple[RangeGroup, ...]]:
    """Each group alone, or with the small neighbours that fit into one file with it."""
    limits = _limits(schema)
    run: list[RangeGroup] = []
    total: Sequence[int] | None = None  # of a run that may grow
    for group in groups:
        sizes = _sizes(group, schema)
        small = _is_small(group, sizes, schema)
        if small and total and (run[-1].partition, run[-1].rows.stop) == (group.partition, group.rows.start):
            total = [a + b for a, b in zip(total, sizes, strict=True)]
            if all(size <= most for size, most in zip(total, limits, strict=True)):
                run.append(group)
                continue
        if run:
            yield tuple(run)
        run = [group]
        total = sizes if small else None
    if run:
        yield tuple(run)


def _job(groups: tuple[RangeGroup, ...], schema: Schema, copy_sources: bool) -> Job:
    normal = [each for group in groups for each in group.normal]
    dedicated = [each for group in groups for each in group.dedicated]
    keeps_source = groups[0].is_adopted and not copy_sources
    pieces = _pieces(groups[0], schema) if len(groups) == 1 and not keeps_source else [span(groups)]
    written = schema.normal_fields
    if keeps_source:
        normal.pop()
        written = tuple(f for f in written if any(each in normal for each in groups[0].providers(f)))
    normal_ids = {field.id for field in schema.normal_fields}
    removed: list[GroupFile] = []
    outputs: list[Output] = []
    misplaced = any(each.contents.fields.keys() - normal_ids for each in normal) or any(
        each.contents.fields.keys() & normal_ids for each in dedicated
    )
    misplaced = misplaced or any(holds_dropped(each.contents, schema) for each in normal)
    if len(normal) > 1 or len(pieces) > 1 or misplaced or (groups[0].is_adopted and copy_sources):
        removed += normal
        outputs += [Output(groups, rows, written, _size(normal) // len(pieces)) for rows in pieces if written]
    # Java fails on a BLOB column that covers only part of its group, even a dropped one.
    removed += [
        e for e in dedicated if e.file.kind == "blob" and not e.contents.fields.keys() & schema.blob_ids
    ]
    for rows in pieces:
        inside = [each for each in dedicated if ranges.contains(rows, each.rows)]
        vectors = [each for each in inside if each.file.kind == "vector"]
        held = {key for each in vectors + normal for key in each.contents.fields} & schema.vector_ids
        # One file with all the columns is the only layout that every reader takes the same values from.
        is_one_file = [(each.rows, set(each.contents.fields)) for each in vectors] == [(rows, held)]
        has_strays = any(each.contents.fields.keys() & held for each in normal)
        if has_strays or (not is_one_file and writes_vector_files(schema)):
            removed += vectors
            if held:
                fields = tuple(field for field in schema.fields if field.id in held)
                outputs.append(Output(groups, rows, fields, _size(vectors)))
        for key in sorted(schema.blob_ids):
            files = [each for each in inside if each.file.kind == "blob" and key in each.contents.fields]
            for part, replaced in _blob_work(files, rows, schema):
                removed += replaced
                outputs.append(Output(groups, part, (schema.by_id[key],), _size(replaced)))
    return Job(groups, tuple(each.file for each in removed), tuple(outputs))


def _size(files: Iterable[GroupFile]) -> int:
    return sum(each.file.size for each in files)


def overlaps(files: Iterable[GroupFile]) -> list[tuple[range, list[GroupFile]]]:
    """The stretches of rows that no file crosses, each with its files."""
    found: list[tuple[range, list[GroupFile]]] = []
    for each in sorted(files, key=lambda each: each.rows.start):
        if found and each.rows.start < (rows := found[-1][0]).stop:
            found[-1] = range(rows.start, max(rows.stop, each.rows.stop)), found[-1][1]
            found[-1][1].append(each)
        else:
            found.append((each.rows, [each]))
    return found


def _pieces(group: RangeGroup, schema: Schema) -> list[range]:
    """The ranges that a large group is split into. No cut falls inside a dedicated file."""
    rows = group.rows
    target = options.TARGET_FILE_SIZE(schema.options)
    largest = max(each.file.size for each in group.normal)
    if not options.SPLIT_LARGE_FILES(schema.options) or (
        largest <= target * options.LARGE_FILE_RATIO(schema.options)
    ):
        return [rows]
    count = min(math.ceil(max(_sizes(group, schema)[0], largest) / max(target, 1)), len(rows))
    solid = [stretch for stretch, _ in overlaps(group.dedicated)]
    cuts = {rows.start, rows.stop}
    for index in range(1, count):
        cut = rows.start + len(rows) * index // count
        at = bisect_left(solid, cut, key=lambda stretch: stretch.stop)
        if at < len(solid) and cut in solid[at]:
            cut = min(solid[at].start, solid[at].stop, key=lambda edge: abs(edge - cut))
        cuts.add(cut)
    return [range(*pair) for pair in pairwise(sorted(cuts))]


def _blob_work(
    files: Sequence[GroupFile], rows: range, schema: Schema
) -> list[tuple[range, list[GroupFile]]]:
    """The rows of a BLOB column to write, each with the files replaced. Java needs every gap filled."""
    if not files:
        return []
    gaps: list[tuple[range, list[GroupFile]]] = [
        (gap, []) for gap in ranges.subtract(rows, (each.rows for each in files))
    ]
    if not options.BLOB_COMPACTION(schema.options):
        return gaps
    most = options.BLOB_FILE_SIZE(schema.options) or options.TARGET_FILE_SIZE(schema.options)
    small = most * options.SMALL_FILE_RATIO(schema.options)
    bins: list[tuple[range, list[GroupFile]]] = []
    room = -1
    for part, held in sorted(overlaps(files) + gaps, key=lambda pair: pair[0].start):
        size = _size(held)
        if size < small and size <= room:
            bins[-1] = range(bins[-1][0].start, part.stop), bins[-1][1] + held
            room -= size
        else:
            bins.append((part, held))
            room = most - size if size < small else -1
    return [(part, held) for part, held in bins if [each.rows for each in held] != [part]]
