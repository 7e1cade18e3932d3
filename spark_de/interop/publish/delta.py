"""A mirror in Delta.

`deltalake` works on a copy of the log's end, on this disk. The user's store then adds its commit to the real log, if no
other has that version. So a mirror can be on any store that a table can, with the same credentials.
"""

from __future__ import annotations

import json
import math
import re
import time
import uuid
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from tempfile import mkdtemp
from typing import Any
from urllib.parse import unquote

import deltalake
import pyarrow as pa
from deltalake import transaction
from deltalake.exceptions import DeltaError

from spark_de.catalog import ownership
from spark_de.errors import Error, InvalidInput, Unsupported
from spark_de.format.arrow_types import field_from_arrow
from spark_de.format.paths import TEMPORARY_NAME
from spark_de.interop.adopt.kinds import delta_log
from spark_de.interop.publish import files
from spark_de.interop.publish.mirror import RECORD_KEY, SNAPSHOT_KEY, Altered, Layout, LiveFile, NewFile
from spark_de.interop.publish.record import Column, Record
from spark_de.storage import Store

_LOG = "_delta_log"
_CHECKPOINT_INTERVAL = 10
_EPOCH = datetime(1970, 1, 1)
#: Some readers parse a bound as a double.
_EXACT_DIGITS = 15
_COLUMN_RULES = ("delta.invariants", "delta.generationExpression")
_NO_HOOKS = deltalake.PostCommitHookProperties(create_checkpoint=False, cleanup_expired_logs=False)


class DeltaMirror:
    """`scratch` is a folder on this disk, which the caller removes."""

    def __init__(self, store: Store, scratch: str) -> None:
        self._store = store
        self._copy = Store(mkdtemp(dir=scratch))
        self._twins = pa.schema([])
        self._old: Sequence[Column] = ()
        self.version: int | None = None
        self.record_number: int | None = None
        store.check_writable()
        names = delta_log.latest_files(store, store.root)
        if not names:
            _check_vacant(store)
            return
        store.together([partial(self._download, name) for name in names])
        with self._through_deltalake():
            self._table = deltalake.DeltaTable(self._copy.root)
            self.version = self._table.version()
            self.record_number = self._table.transaction_version(RECORD_KEY)

    def columns(self) -> tuple[pa.Schema, list[str]]:
        metadata = self._table.metadata()
        if metadata.configuration.get("delta.columnMapping.mode", "none").lower() != "none":
            raise Altered("its settings for column mapping")
        return pa.schema(self._table.schema().to_arrow()), metadata.partition_columns

    def files(self) -> Iterator[LiveFile]:
        for add in self._adds():
            if add.get("deletionVector"):
                raise Altered("its rows")
            values = dict(add["partitionValues"] or {})
            yield LiveFile(unquote(add["path"]), {name: text or None for name, text in values.items()})

    def existing(self, record: Record) -> tuple[Store, Layout]:
        """Whoever writes the log chooses its paths, so they are confined as a table's."""
        folder = self._store.folder("")
        folder.confine([])
        ids = (column.id for column in record.columns)
        return folder, Layout(dict(zip(ids, self.columns()[0], strict=True)), record.keys)

    def keeps_files(self, old: Sequence[Column], new: Sequence[Column]) -> bool:
        """Delta finds a column by its name, and `deltalake` adds one only at the end."""
        return list(new[: len(old)]) == list(old)

    def prepare(
        self, old: Sequence[Column], new: Sequence[Column], twins: pa.Schema, keys: Sequence[int]
    ) -> tuple[Store, Layout]:
        self._old = old
        self._twins = twins
        stored = {column.id: twin for column, twin in zip(new, twins, strict=True) if column.id not in keys}
        if not stored:
            raise InvalidInput("Delta needs a column beside its partition columns. Add one to `columns`.")
        if self.version is not None:
            self._check_unconstrained()
        return self._store, Layout(stored, keys)

    def commit(self, record: Record, added: Sequence[NewFile], removed: Collection[str]) -> int | None:
        version = 0 if self.version is None else self.version + 1
        spellings = {unquote(add["path"]): add["path"] for add in self._adds()} if version else {}
        with self._through_deltalake():
            self._commit_in_copy(record, added, removed)
        actions = self._taken_from_copy(version)
        actions[0]["commitInfo"].get("operationParameters", {}).pop("location", None)  # the copy's
        for action in actions:
            if "remove" in action:  # which readers match with its `add` by the very text
                action["remove"]["path"] = spellings[unquote(action["remove"]["path"])]
        text = "".join(f"{json.dumps(action)}\n" for action in actions).encode()
        if not self._store.publish(_commit_path(version), text):
            return None
        if version and not version % _CHECKPOINT_INTERVAL:
            self._copy.write(_commit_path(version), text)
            self._checkpoint(version)
        return version

    def _check_unconstrained(self) -> None:
        """A writer must enforce these, and `deltalake` does not for files that it is handed."""
        rules = [
            name for name in self._table.metadata().configuration if name.startswith("delta.constraints.")
        ]
        for field in self._table.schema().fields:
            rules += [f"NOT NULL on `{field.name}`"] * (not field.nullable)
            rules += [f"{key} on `{field.name}`" for key in _COLUMN_RULES if key in field.metadata]
        if rules:
            raise Unsupported(
                f"{self._store.root} has {rules[0]}, which publishing cannot enforce. Drop it there."
            )

    def _with_comments(self, record: Record) -> pa.Schema:
        """The new columns, with what the owner has noted on the old ones."""
        old = {column.id: field for column, field in zip(self._old, self.columns()[0], strict=True)}
        pairs = zip(record.columns, self._twins, strict=True)
        return pa.schema(
            twin.with_metadata(old.get(column.id, twin).metadata or {}) for column, twin in pairs
        )

    def _commit_in_copy(self, record: Record, added: Sequence[NewFile], removed: Collection[str]) -> None:
        now = int(time.time() * 1000)
        schema = deltalake.Schema.from_arrow(self._twins)
        twins = dict(zip((column.id for column in record.columns), self._twins, strict=True))
        keys = [twins[key].name for key in record.keys]
        actions: list[Any] = [_add_action(file, twins, now) for file in added]
        numbers = {SNAPSHOT_KEY: record.snapshot_id, RECORD_KEY: record.number}
        properties = deltalake.CommitProperties(
            {SNAPSHOT_KEY: str(record.snapshot_id)},
            app_transactions=[deltalake.Transaction(*each) for each in numbers.items()],
        )
        given: dict[str, Any] = {"partition_by": keys, "commit_properties": properties}
        if self.version is None:
            transaction.create_table_with_add_actions(self._copy.root, schema, actions, **given)
            return
        table = self._table
        if _has_local_times(self._twins) and not _has_local_times(self.columns()[0]):
            feature = deltalake.TableFeatures.TimestampWithoutTimezone
            table.alter.add_feature(feature, True, post_commithook_properties=_NO_HOOKS)
        if self.keeps_files(self._old, record.columns):
            if gained := schema.fields[len(self._old) :]:
                table.alter.add_columns(gained, post_commithook_properties=_NO_HOOKS)
            schema = table.schema()  # with the owner's comments
            actions += [transaction.RemoveAction(path, True, now) for path in removed]
        else:  # by way of another schema, as deltalake takes the same fields in another order for no change
            schema = deltalake.Schema.from_arrow(self._with_comments(record))
            other = pa.schema([*self._twins, pa.field(uuid.uuid4().hex, pa.bool_())])
            table.create_write_transaction([], "overwrite", other, keys, post_commithook_properties=_NO_HOOKS)
            table.update_incremental()
            table.create_write_transaction(
                [], "overwrite", schema, keys, post_commithook_properties=_NO_HOOKS
            )
            table.update_incremental()
        table.create_write_transaction(
            actions, "append", schema, post_commithook_properties=_NO_HOOKS, **given
        )

    def _taken_from_copy(self, version: int) -> list[dict[str, Any]]:
        """The commits that the copy has gained, as the actions of one."""
        single: dict[str, dict[str, Any]] = {}
        others = []
        while self._copy.exists(path := _commit_path(version)):
            for action in map(json.loads, self._copy.read(path).splitlines()):
                (kind,) = action
                if kind in ("commitInfo", "protocol", "metaData"):
                    single[kind] = action
                else:
                    others.append(action)
            self._copy.delete(path)
            version += 1
        return [single.pop("commitInfo"), *single.values(), *others]

    def _checkpoint(self, version: int) -> None:
        """It only spares readers time, and the commit has landed."""
        try:
            deltalake.DeltaTable(self._copy.root).create_checkpoint()
            for name in (f"{version:020}.checkpoint.parquet", "_last_checkpoint"):
                self._store.replace(f"{_LOG}/{name}", self._copy.read(f"{_LOG}/{name}"))
        except (DeltaError, Error, FileNotFoundError) as error:
            warnings.warn(f"{self._store.root} is published, but got no checkpoint: {error}", stacklevel=1)

    def _adds(self) -> Collection[dict[str, Any]]:
        return delta_log.replay(self._copy, self._copy.root, self.version).files.values()

    def _download(self, name: str) -> None:
        self._copy.write(f"{_LOG}/{name}", self._store.read(f"{_LOG}/{name}"))

    @contextmanager
    def _through_deltalake(self) -> Iterator[None]:
        try:
            yield
        except DeltaError as error:
            cause = str(error).replace(self._copy.root, self._store.root)
            raise Unsupported(f"deltalake cannot write {self._store.root}: {cause}") from None


def _commit_path(version: int) -> str:
    return f"{_LOG}/{version:020}.json"


def _check_vacant(store: Store) -> None:
    """What a killed publisher has left there does not count."""
    for file in store.walk():
        name = file.path.rpartition("/")[2]
        if (
            not files.NAME.fullmatch(file.path)
            and not re.fullmatch(TEMPORARY_NAME, name)
            and not file.path.startswith(_LOG)
        ):
            raise InvalidInput(
                f"{store.root} holds other files, such as {file.path}, which a VACUUM of the mirror would delete. "
                "Choose an empty folder."
            )
    ownership.check_outside_tables(store, "Delta")


def _has_local_times(schema: pa.Schema) -> bool:
    return any(part.kind == "TIMESTAMP" for field in schema for part in field_from_arrow(field).type.walk())


def _add_action(file: NewFile, twins: dict[int, pa.Field], now: int) -> transaction.AddAction:
    partition = {
        twins[key].name: pa.scalar(value, twins[key].type).cast(pa.string()).as_py()
        for key, value in file.partition.items()
    }
    stats: dict[str, Any] = {"numRecords": file.tally.rows, "minValues": {}, "maxValues": {}, "nullCount": {}}
    for key, own in file.statistics.items():
        twin = twins[key]
        stats["nullCount"][twin.name] = own.nulls
        low = _bound(own.low, twin.type, upwards=False)
        high = _bound(own.high, twin.type, upwards=True)
        if low is not None and high is not None:
            stats["minValues"][twin.name] = low
            stats["maxValues"][twin.name] = high
    return transaction.AddAction(file.path, file.size, partition, now, True, json.dumps(stats))


def _bound(value: Any, of: pa.DataType, *, upwards: bool) -> Any:
    """As the log spells it, or None where readers may misread it."""
    if value is None or isinstance(value, bool):
        return None
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Decimal):
        return float(value) if len(value.as_tuple().digits) <= _EXACT_DIGITS else None
    if not pa.types.is_temporal(of):
        return value
    with suppress(OverflowError):
        if pa.types.is_date(of):
            return (date(1970, 1, 1) + timedelta(value)).isoformat()
        milliseconds = -(-value // 1000) if upwards else value // 1000
        moment = _EPOCH + timedelta(milliseconds=milliseconds)
        return moment.isoformat(timespec="milliseconds") + ("Z" if of.tz else "")
    return None
