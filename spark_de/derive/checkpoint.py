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
from typing import Any

from pyroaring import BitMap

from spark_de.catalog.log import Log
from spark_de.derive.claims import is_claimed
from spark_de.derive.function import Failure
from spark_de.format.manifest import DataFile, Partition, Stats, Traits
from spark_de.format.types import field_from_json, field_to_json
from spark_de.read.state import TableState
from spark_de.write import sidecar
from spark_de.write.editor import Edit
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


def base_of(state: TableState) -> tuple[int, str]:
    return state.snapshot_id, state.snapshot.delta_manifest_list if state.snapshot else ""


def spare(target: Target, stem: str, files: Sequence[DataFile]) -> None:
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
        parts = ("groups", "batches", "memo")
        return any(next(self.log.store.walk(f"{self.folder}/{part}"), None) for part in parts)

    def record(self, target: Target, finished: Finished) -> None:
        edit = finished.edit
        stem = f"{self.folder}/groups/{edit.rows.start}-{uuid.uuid4().hex}"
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
        }
        spare(target, stem, edit.files)
        self.log.store.replace(f"{stem}.json", json.dumps(raw).encode())

    def finished(self, state: TableState) -> Iterator[Finished]:
        types = [field.type for field in state.schema.partition_fields]
        for name in self.log.store.list(f"{self.folder}/groups"):
            if name.endswith(".json"):
                with suppress(*_DAMAGE):
                    raw = json.loads(self.log.store.read(f"{self.folder}/groups/{name}"))
                    partition = Partition.decode(bytes.fromhex(raw["partition"]), types)
                    files = tuple(_file_from_json(each, partition) for each in raw["files"])
                    fields = tuple(map(field_from_json, raw["fields"]))
                    yield Finished(
                        Edit(partition, range(*raw["rows"]), files, fields, updated=raw["updated"]),
                        BitMap.deserialize(bytes.fromhex(raw["computed"])),
                        tuple(Failure(*each) for each in raw["failures"]),
                        (int(raw["base"][0]), raw["base"][1]),
                        raw.get("run", ""),
                    )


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
