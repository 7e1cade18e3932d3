"""Find the rows of a source's new files among those that the table has, by the copies of their keys."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_de.errors import InvalidInput
from spark_de.format.types import Field
from spark_de.format.values import to_internal
from spark_de.interop.adopt.flows import Leaving
from spark_de.layout import prune
from spark_de.layout.groups import RangeGroup
from spark_de.layout.rowmap import ABSENT
from spark_de.read.deletes import hidden_rows
from spark_de.read.gather import gather_table
from spark_de.read.key_copies import encode_keys, keys_path, read_keys
from spark_de.write.source_cells import source_alone
from spark_de.write.target import Target

_OLD = "_ROW_ID"
_NEW = "_SEQUENCE_NUMBER"  # a name that no key can have


class Arriving(NamedTuple):
    """A new file as a group whose rows count from 0, and the positions in it that the source has deleted."""

    group: RangeGroup
    hidden: np.ndarray
    #: The rows that the table has of this very file, if it takes the file anew.
    same_as: Leaving | None = None


@dataclass(frozen=True)
class Matcher:
    target: Target
    keys: tuple[Field, ...]
    #: In row-id order.
    leaving: Sequence[Leaving]
    #: The groups whose keys must not come a second time.
    staying: Sequence[RangeGroup]

    def old_row_ids(self, arriving: Sequence[Arriving]) -> list[np.ndarray]:
        """For each row of each file, the id that it had, or `ABSENT`. It also copies their keys."""
        if not self.keys:
            return list(map(_by_position, arriving))
        keys = pa.concat_tables(map(self._copy_keys, arriving))
        places = keys.append_column(_NEW, pa.array(np.arange(len(keys))))
        self._check_new(places)
        found = np.concatenate(list(map(_by_position, arriving)))
        live, deleted = self._live_and_deleted()
        for pairs in self._pairs(places.filter(found == ABSENT), live):
            matched = pairs[_NEW].to_numpy()
            is_repeated = (found[matched] != ABSENT) | (np.bincount(matched, minlength=1)[matched] > 1)
            if is_repeated.any():
                raise not_unique(pairs.select(keys.column_names).filter(is_repeated))
            found[matched] = pairs[_OLD].to_numpy()
        for pairs in self._pairs(
            places.filter(found == ABSENT), deleted
        ):  # any of them keeps the row deleted
            found[pairs[_NEW].to_numpy()] = pairs[_OLD].to_numpy()
        return np.split(found, np.cumsum([len(each.group.rows) for each in arriving])[:-1])

    def _live_and_deleted(self) -> tuple[list[Leaving], list[Leaving]]:
        """By the table's own deletes. So deleting all but one of the rows with a key settles which is meant."""
        live = []
        deleted = []
        for old in self.leaving:
            hidden = hidden_rows(self.target.store, self.target.schema, old.group.deletion, old.rows)
            is_deleted = np.isin(old.row_ids, hidden)
            live.append(old._replace(row_ids=old.row_ids[~is_deleted]))
            deleted.append(old._replace(row_ids=old.row_ids[is_deleted]))
        return [each for each in live if len(each.row_ids)], [each for each in deleted if len(each.row_ids)]

    def _pairs(self, places: pa.Table, leaving: Sequence[Leaving]) -> Iterator[pa.Table]:
        for old in self._old_keys(leaving, at_least=len(places)) if len(places) else ():
            yield places.join(old, [key.name for key in self.keys], join_type="inner")

    def _copy_keys(self, arriving: Arriving) -> pa.Table:
        """Gives them too, with NULL for the rows that the source has deleted."""
        group = arriving.group
        positions = np.arange(len(group.rows))
        keys = gather_table(self.target.store, self.target.schema, [group], self.keys, positions)
        is_live = ~np.isin(positions, arriving.hidden)
        for name in keys.column_names:
            if keys[name].filter(is_live).null_count:
                raise InvalidInput(
                    f"The key `{name}` is NULL in a row of {group.anchor.external_path}. Choose a key that every "
                    "row has."
                )
        self.target.store.write(keys_path(group.anchor), encode_keys(keys))
        return keys if is_live.all() else keys.take(pa.array(positions, mask=~is_live))

    def _check_new(self, places: pa.Table) -> None:
        """A folder that is being compacted has its rows twice, until the old files are removed."""
        bounds = [
            to_internal(pa.array(list(pc.min_max(places[key.name]).values())))
            for key in self.keys
            if self.staying
        ]
        near = [
            Leaving(group, np.arange(group.rows.start, group.rows.stop))
            for group in self.staying
            if all(_may_hold(group, key, *pair) for key, pair in zip(self.keys, bounds, strict=True))
        ]
        names = [key.name for key in self.keys]
        for old in self._old_keys(near, at_least=len(places)):
            if twice := places.join(old, names, join_type="left semi"):
                raise InvalidInput(
                    f"A new file of the source has the key {_named(twice.select(names))}, and an older one still has "
                    "it too. Nothing was changed. If the folder is being rewritten, sync when that has ended. If not, "
                    "remove one of the two rows from the source."
                )

    def _old_keys(self, leaving: Sequence[Leaving], at_least: int) -> Iterator[pa.Table]:
        """Several groups at a time, since each join goes through all the new keys."""
        run = []
        for each in leaving:
            keys = old_keys(self.target, self.keys, each.group, each.row_ids)
            run.append(keys.append_column(_OLD, pa.array(each.row_ids)))
            if sum(map(len, run)) >= at_least or each is leaving[-1]:
                yield pa.concat_tables(run)
                run = []


def _by_position(arriving: Arriving) -> np.ndarray:
    found = np.full(len(arriving.group.rows), ABSENT)
    if old := arriving.same_as:
        found[old.row_ids - old.rows.start] = old.row_ids
        found[arriving.hidden] = ABSENT
    return found


def _may_hold(group: RangeGroup, key: Field, least: object, greatest: object) -> bool:
    stats = prune.provider_stats(source_alone(group), key)
    if stats is None or stats.min is None or stats.max is None:
        return True
    return bool(stats.min <= greatest and least <= stats.max)


def old_keys(target: Target, keys: Sequence[Field], group: RangeGroup, row_ids: np.ndarray) -> pa.Table:
    return read_keys(target.store, keys, group.normal[-1].file).take(row_ids - group.rows.start)


def not_unique(keys: pa.Table) -> InvalidInput:
    return InvalidInput(
        f"Several rows of the source have or had the key {_named(keys)}, so it cannot tell which values belong to "
        "which. Nothing was changed. Remove the repeats from the source, and delete all but one of those rows here, "
        "by `_ROW_ID`. Or adopt the source anew with a key that is unique."
    )


def _named(keys: pa.Table) -> str:
    return " and ".join(f"{name} = {value!r}" for name, value in keys.slice(0, 1).to_pylist()[0].items())
