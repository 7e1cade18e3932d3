"""The folder in which one backfill keeps its finished work, and its pin on the snapshot it reads."""

from __future__ import annotations

import json
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from pyroaring import BitMap

from spark_de.backfill.calls.function import Failure
from spark_de.backfill.checkpoint.claims import is_claimed
from spark_de.catalog.log import Log
from spark_de.errors import CommitConflict
from spark_de.format.metadata.manifest import DataFile, Partition, Stats, Traits
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import field_from_json, field_to_json
from spark_de.read.state import TableState
from spark_de.write import sidecar
from spark_de.write.editor import Edit
from spark_de.write.parts import Spill
from spark_de.write.target import Target

_KEY = re.compile(r"[0-9a-f]{24}-[0-9a-f]{24}(-[0-9a-f]{12})?")
_DAMAGE = (FileNotFoundError, ValueError, KeyError, TypeError, IndexError)


@dataclass(frozen=True)
class Finished:
    """A group's staged files. `computed` has the positions in it whose values the function gave.

    `base` is the id and the manifest list of the snapshot that was read.
    """

    edit: Edit
    computed: BitMap
    failures: tuple[Failure, ...]
    base: tuple[int, str]
    #: Names the run that computed it.
    run: str = ""
    #: For a part of a group, whose `edit` has no files: where its values wait for the other parts.
    spills: tuple[Spill, ...] = ()


class Origin(NamedTuple):
    """Digests of the call, which are the same in all its shards, and of the function or its version."""

    call: str
    function: str


def dropped() -> CommitConflict:
    return CommitConflict("The checkpoint was dropped while the backfill ran. Run it again.")


def base_of(state: TableState) -> tuple[int, str]:
    return state.snapshot_id, state.snapshot.delta_manifest_list if state.snapshot else ""


def _keep_from_orphan_removal(target: Target, stem: str, files: Sequence[DataFile]) -> None:
    """Orphan removal leaves alone what a `.keep` file names."""
    paths = "".join(f"{path}\n" for file in files for path in target.paths(file))
    target.store.replace(f"{stem}.keep", paths.encode())


@dataclass(frozen=True)
class Checkpoint:
    """`key` is a digest of the call, one of the function, and a random part, joined by dashes.

    It never deletes a data file, which a crashed or concurrent run may have committed.
    """

    log: Log
    key: str

    @property
    def folder(self) -> str:
        return sidecar.folder(self.log, f"checkpoints/{self.key}")

    @property
    def _pin(self) -> str:
        return f"{self.log.prefix}consumer/consumer-spark-de-{self.key}"

    def describe(self) -> dict[str, Any] | None:
        with suppress(*_DAMAGE):
            raw = json.loads(self.log.store.read(f"{self.folder}/job.json"))
            numbers = {name: int(raw[name]) for name in ("snapshot_id", "started")}
            return {"columns": list(map(str, raw["columns"])), "function": str(raw["function"]), **numbers}
        return None

    def open(self, state: TableState, columns: Sequence[str], function: str) -> None:
        """An earlier run's pin stays, since its work is judged against the snapshot that it read."""
        job = self.describe() or {"snapshot_id": state.snapshot_id, "started": int(time.time())}
        job |= {"columns": list(columns), "function": function}
        job["snapshot_id"] = min(job["snapshot_id"], state.snapshot_id)
        self.log.store.replace(f"{self.folder}/job.json", json.dumps(job).encode())
        self._write_pin(job["snapshot_id"])

    def sign(self, origin: Origin) -> None:
        self.log.store.replace(f"{self.folder}/origin.json", json.dumps(origin).encode())

    def origin(self) -> Origin | None:
        with suppress(*_DAMAGE):
            return Origin(*json.loads(self.log.store.read(f"{self.folder}/origin.json")))
        return None

    def commit_with(self, first: Checkpoint) -> None:
        """The shards of a backfill share one commit, which goes by the key of the first."""
        self.log.store.replace(f"{self.folder}/commit.json", json.dumps(first.key).encode())

    def commit_key(self) -> str:
        with suppress(*_DAMAGE):
            return str(json.loads(self.log.store.read(f"{self.folder}/commit.json")))
        return self.key

    def renew_pin(self) -> None:
        """Paimon ignores a consumer that has not been written for `consumer.expiration-time`."""
        if job := self.describe():
            self._write_pin(job["snapshot_id"])

    def _write_pin(self, snapshot_id: int) -> None:
        self.log.store.replace(self._pin, json.dumps({"nextSnapshot": snapshot_id}).encode())

    def drop(self) -> None:
        self.log.store.delete(self._pin)
        self.log.store.delete_tree(self.folder)

    def has_work(self) -> bool:
        return self._has("groups") or self.has_answers()

    def has_answers(self) -> bool:
        """Whether it has single batches, which are kept where calls cost money."""
        return self._has("batches") or self._has("memo")

    def _has(self, part: str) -> bool:
        return next(self.log.store.walk(f"{self.folder}/{part}"), None) is not None

    def record(self, target: Target, finished: Finished, step: str) -> None:
        """`step` names one round of tasks. Two attempts at one of them write the same record, and either will do."""
        edit = finished.edit
        stem = f"{self.folder}/groups/{edit.rows.start}"
        raw = {
            "base": finished.base,
            "partition": edit.partition.stored.hex(),
            "rows": (edit.rows.start, edit.rows.stop),
            "files": list(map(_file_to_json, edit.files)),
            "fields": list(map(field_to_json, edit.fields)),
            "updated": edit.updated,
            "computed": finished.computed.serialize().hex(),
            "failures": finished.failures,
            "run": finished.run,
            "spills": finished.spills,
        }
        if edit.files:
            _keep_from_orphan_removal(target, f"{stem}-{uuid.uuid4().hex}", edit.files)
        self.log.store.replace(f"{stem}-{edit.rows.stop}-{step}.json", json.dumps(raw).encode())

    def finished(self, state: TableState) -> list[Finished]:
        store = self.log.store
        names = [name for name in store.list(f"{self.folder}/groups") if name.endswith(".json")]
        found = store.together([partial(self._read_record, state.schema, name) for name in names])
        return [each for each in found if each]

    def finished_in(self, step: str, schema: Schema, rows: range) -> Finished | None:
        """The record of a group or a part that an attempt at a task of this step has finished."""
        return self._read_record(schema, f"{rows.start}-{rows.stop}-{step}.json")

    def _read_record(self, schema: Schema, name: str) -> Finished | None:
        types = [field.type for field in schema.partition_fields]
        with suppress(*_DAMAGE):
            raw = json.loads(self.log.store.read(f"{self.folder}/groups/{name}"))
            partition = Partition.decode(bytes.fromhex(raw["partition"]), types)
            files = tuple(_file_from_json(each, partition) for each in raw["files"])
            fields = tuple(map(field_from_json, raw["fields"]))
            return Finished(
                Edit(partition, range(*raw["rows"]), files, fields, updated=raw["updated"]),
                BitMap.deserialize(bytes.fromhex(raw["computed"])),
                tuple(Failure(*each) for each in raw["failures"]),
                (int(raw["base"][0]), raw["base"][1]),
                raw.get("run", ""),
                tuple(Spill(*each) for each in raw.get("spills", ())),
            )
        return None


def checkpoints(log: Log) -> list[Checkpoint]:
    """Also those of which only the pin is left."""
    pins = [name.removeprefix("consumer-spark-de-") for name in log.store.list(f"{log.prefix}consumer")]
    keys = {*log.store.list(sidecar.folder(log, "checkpoints")), *pins}
    return [Checkpoint(log, key) for key in sorted(keys) if _KEY.fullmatch(key)]


def forgotten(log: Log) -> Iterator[tuple[int, str]]:
    """For each checkpoint that no run is using: the snapshot that it pins, and advice that names it."""
    for each in checkpoints(log):
        if (job := each.describe()) and not is_claimed(log, each.key):
            columns = ", ".join(f"`{name}`" for name in job["columns"])
            advice = (
                f"drop_checkpoints(id={each.key!r}): the checkpoint of an unfinished backfill of {columns} keeps "
                f"snapshot {job['snapshot_id']} and all later ones from expiring. Drop it, or resume that backfill."
            )
            yield job["snapshot_id"], advice


def _file_to_json(file: DataFile) -> dict[str, Any]:
    low, high, nulls = file.stats
    return {
        "name": file.name,
        "size": file.size,
        "row_count": file.row_count,
        "schema_id": file.schema_id,
        "first_row_id": file.first_row_id,
        "min_sequence": file.min_sequence,
        "max_sequence": file.max_sequence,
        "write_cols": file.write_cols,
        "stats_cols": file.traits.stats_cols,
        "extra_files": file.extra_files,
        "external_path": file.external_path,
        "stats": (low.hex(), high.hex(), nulls),
        "created": file.created and file.created.isoformat(),
    }


def _file_from_json(raw: dict[str, Any], partition: Partition) -> DataFile:
    def names(key: str) -> tuple[str, ...] | None:
        return None if raw[key] is None else tuple(raw[key])

    low, high, nulls = raw["stats"]
    traits = Traits(
        partition,
        raw["schema_id"],
        names("write_cols"),
        raw["min_sequence"],
        raw["max_sequence"],
        stats_cols=names("stats_cols"),
    )
    return DataFile(
        traits,
        raw["name"],
        raw["size"],
        raw["row_count"],
        raw["first_row_id"],
        stored_stats=Stats(bytes.fromhex(low), bytes.fromhex(high), nulls),
        extra_files=tuple(raw["extra_files"]),
        created=raw["created"] and datetime.fromisoformat(raw["created"]),
        external_path=raw.get("external_path"),
    )
