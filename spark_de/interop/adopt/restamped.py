"""Whether a folder's file still has its rows, when it has its size and its footer but another time or ETag."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from spark_de.format import options
from spark_de.format.metadata import adopted
from spark_de.interop.adopt import row_sums
from spark_de.interop.adopt.listing import SourceFile
from spark_de.interop.adopt.record import Seen
from spark_de.layout.groups import RangeGroup
from spark_de.maintenance.scope import run_packed
from spark_de.read.gather import gather_table
from spark_de.read.key_copies import read_keys
from spark_de.read.state import TableState
from spark_de.tasks import Runner
from spark_de.write.source_cells import source_alone
from spark_de.write.target import Target


def have_same_rows(state: TableState, runner: Runner, files: Sequence[tuple[Seen, SourceFile]]) -> list[bool]:
    """Those that have are marked, so that reads take them."""
    groups = {group.anchor.name: group for group in state.groups()}
    target = Target(state.store, state.schema)
    steps = [partial(_vouch, target, groups.get(seen.name), seen) for seen, _ in files]
    return run_packed(runner, steps, [now.size for _, now in files])


def _vouch(target: Target, group: RangeGroup | None, seen: Seen) -> bool:
    stamp = target.store.info(seen.file.url).stamp
    is_same = options.TRUST_FOOTERS(target.schema.options) or bool(group and _has_same_rows(target, group))
    if is_same and group:
        target.store.replace(adopted.restamp_path(seen.name, stamp), b"")
    return is_same


def _has_same_rows(target: Target, group: RangeGroup) -> bool:
    """Its keys in their order, and its values. Release 0.1 kept neither a stamp nor sums, so the keys decide there."""
    unchecked = replace(target.schema, options={**target.schema.options, options.TRUST_FOOTERS.key: "true"})
    keys = adopted.key_fields(unchecked)
    sums = row_sums.read(target, group)
    if not keys or (sums is None and adopted.is_stamped(group.anchor.name)):
        return False
    row_ids = np.arange(group.rows.start, group.rows.stop)
    found = gather_table(target.store, unchecked, [source_alone(group)], keys, row_ids)
    if found.columns != read_keys(target.store, keys, group.anchor).columns:
        return False
    return sums is None or bool((sums == row_sums.compute(Target(target.store, unchecked), group)).all())
