"""What a table keeps about each of its mirrors. The mirror's commit names the record that describes it."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from spark_de.interop.publish.tally import Tally
from spark_de.interop.publish.twins import Format
from spark_de.storage import Store
from spark_de.storage.damage import reading
from spark_de.values.hashing import digest
from spark_de.write import sidecar

#: All branches share it, so that a purge still finds a mirror once its branch is deleted.
FOLDER = f"{sidecar.ROOT}/mirrors"

_NAME = re.compile(r"(\w+)-([0-9]{1,19})\.json")
#: A record's number has its generation in the high bits. The low ones tell two publishers' records apart.
_RANDOM_BITS = 36
_FIX = "Put back a good copy, or drop the mirror and delete this file."


class Column(NamedTuple):
    id: int
    name: str
    #: A digest of its type in the table, with the ids of members.
    shape: str
    #: Its type in the mirror.
    twin: str


class Unit(NamedTuple):
    """Some groups, by their seals, and the mirror's files that hold the same rows."""

    groups: Mapping[str, Tally]
    files: Mapping[str, Tally]


@dataclass(frozen=True, kw_only=True)
class Record:
    """Number 0 only says that a publisher has begun to write in `folder`."""

    number: int = 0
    format: Format
    #: As the user names it.
    target: str
    #: Where its data files are.
    folder: str
    #: The root and the branch that it is published from. A copy of the table has the record too.
    table: str = ""
    branch: str | None = None
    snapshot_id: int = 0
    columns: Sequence[Column] = ()
    #: Those that the mirror gives its columns and their members, if it finds them by id.
    mirror_ids: Sequence[str] = ()
    #: The field ids of the mirror's partition columns.
    keys: Sequence[int] = ()
    #: Whether the columns were the default of an adopted table.
    is_side_table: bool = False
    where: str | None = None
    time_zone: str = "UTC"
    units: Sequence[Unit] = ()
    #: A digest of the rows that each deletion vector hides, by its place.
    vectors: Mapping[str, str] = field(default_factory=dict)

    @property
    def path(self) -> str:
        return f"{FOLDER}/{digest(self.folder)}-{self.number}.json"

    @property
    def files(self) -> dict[str, Tally]:
        return {path: tally for unit in self.units for path, tally in unit.files.items()}

    def next_number(self) -> int:
        return (_generation(self.number) + 1) << _RANDOM_BITS | secrets.randbits(_RANDOM_BITS)


def _generation(number: int) -> int:
    return number >> _RANDOM_BITS


def stage(store: Store, record: Record) -> None:
    """Durably, before a commit names it."""
    store.publish(record.path, json.dumps(vars(record)).encode())


def amend(store: Store, record: Record) -> None:
    """With what has been learnt about the same rows. If this is lost, it is learnt again."""
    store.replace(record.path, json.dumps(vars(record)).encode())


def find(store: Store, number: int) -> Record | None:
    """Under whatever folder, as the mirror may have been moved."""
    return next(
        (found for path, _, own in _listed(store) if own == number and (found := _read(store, path))), None
    )


def every(store: Store) -> Iterator[Record]:
    return filter(None, (_read(store, path) for path, _, _ in _listed(store)))


def drop_earlier(store: Store, record: Record) -> None:
    """Of a mirror that was dropped and made anew, the old records go once it has had as many commits."""
    store.delete_files(
        path
        for path, folder, number in _listed(store)
        if folder == digest(record.folder) and _generation(number) < _generation(record.number)
    )


def _listed(store: Store) -> list[tuple[str, str, int]]:
    matches = filter(None, map(_NAME.fullmatch, store.list(FOLDER)))
    return [(f"{FOLDER}/{each[0]}", each[1], int(each[2])) for each in matches]


def _read(store: Store, path: str) -> Record | None:
    def tallies(raw: Mapping[str, Any]) -> dict[str, Tally]:
        return {name: Tally(*values) for name, values in raw.items()}

    with reading(store, path, _FIX), suppress(FileNotFoundError):
        raw = json.loads(store.read(path))
        raw["columns"] = [Column(*each) for each in raw["columns"]]
        raw["units"] = [Unit(*map(tallies, each)) for each in raw["units"]]
        return Record(**raw)
    return None
