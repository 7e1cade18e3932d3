"""A mirror in Iceberg. Its files are written with the `FileIO` that its catalog gives."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyiceberg import exceptions
from pyiceberg.catalog import Catalog
from pyiceberg.conversions import to_bytes
from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table, TableProperties, Transaction
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.transforms import IdentityTransform
from pyiceberg.typedef import Record as Struct

from spark_de.errors import Error, StorageError
from spark_de.internals.iceberg import staged_io
from spark_de.interop.publish import iceberg_schema
from spark_de.interop.publish.mirror import RECORD_KEY, SNAPSHOT_KEY, Altered, Layout, LiveFile, NewFile
from spark_de.interop.publish.record import Column, Record
from spark_de.interop.publish.statistics import Statistics
from spark_de.storage.location import is_absolute
from spark_de.storage.secrets import scrub, secret_values

_FIRST_PARTITION_FIELD = 1000
_LOST_RACES = (exceptions.CommitFailedException, exceptions.TableAlreadyExistsError)


@dataclass(frozen=True)
class _Folder:
    io: FileIO
    root: str

    def url(self, path: str) -> str:
        return path if is_absolute(path) else f"{self.root}/{path}"

    @contextmanager
    def open_output(self, path: str) -> Iterator[Any]:
        with (
            _reaching(self.root, self.io.properties),
            self.io.new_output(self.url(path)).create(True) as sink,
        ):
            yield sink

    def open_input(self, path: str) -> Any:
        return self.io.new_input(self.url(path)).open()

    def exists(self, path: str) -> bool:
        with _reaching(self.root, self.io.properties):
            return self.io.new_input(self.url(path)).exists()

    def delete(self, path: str) -> None:
        with _reaching(self.root, self.io.properties), suppress(FileNotFoundError):
            self.io.delete(self.url(path))


@contextmanager
def _reaching(what: str, settings: Any) -> Iterator[None]:
    """Each catalog and each `FileIO` has errors of its own, which may quote a credential."""
    try:
        yield
    except (Error, Altered):
        raise
    except Exception as error:
        cause = scrub(f"{type(error).__name__}: {error}", secret_values(settings))
        raise StorageError(f"Cannot publish to {what}: {cause}") from None


class IcebergMirror:
    def __init__(self, catalog: Catalog, name: str) -> None:
        self._catalog = catalog
        self._name = name
        self._live: dict[str, DataFile] = {}
        self.version: int | None = None
        self.record_number: int | None = None
        with self._reaching(), suppress(exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
            self._table = _without_retries(catalog.load_table(name))
            self.version = self._table.metadata.current_snapshot_id or 0
            number = self._table.properties.get(RECORD_KEY, "")
            self.record_number = int(number) if number.isdecimal() else None

    def columns(self) -> tuple[pa.Schema, list[str]]:
        schema = self._table.schema()
        spec = self._table.spec().fields
        if not all(isinstance(each.transform, IdentityTransform) for each in spec):
            raise Altered("its partition columns")
        return schema.as_arrow(), [schema.find_field(each.source_id).name for each in spec]

    def files(self) -> Iterator[LiveFile]:
        prefix = f"{_data_folder(self._table.metadata)}/"
        with self._reaching():
            for task in self._table.scan().plan_files():
                if task.delete_files or task.file.file_format != FileFormat.PARQUET:
                    raise Altered("its rows")
                self._live[task.file.file_path.removeprefix(prefix)] = task.file
        return map(LiveFile, self._live)

    def existing(self, record: Record) -> tuple[_Folder, Layout]:
        ids = (column.id for column in record.columns)
        stored = dict(zip(ids, self._table.schema().as_arrow(), strict=True))
        return _Folder(self._table.io, _data_folder(self._table.metadata)), Layout(stored, record.keys)

    def keeps_files(self, old: Sequence[Column], new: Sequence[Column]) -> bool:
        """Iceberg finds a column by its id, whatever its name and place."""
        return {(each.id, each.shape) for each in old} <= {(each.id, each.shape) for each in new}

    def prepare(
        self, old: Sequence[Column], new: Sequence[Column], twins: pa.Schema, keys: Sequence[int]
    ) -> tuple[_Folder, Layout]:
        ids = [column.id for column in new]
        with self._reaching():
            if self.version is None:
                self._transaction = self._creation(iceberg_schema.of(twins), [ids.index(key) for key in keys])
                io = staged_io(self._transaction)
            else:
                self._transaction = self._table.transaction()
                iceberg_schema.evolve(self._transaction, old, new, twins)
                io = self._table.io
        metadata = self._transaction.table_metadata
        stored = map(iceberg_schema.with_ids, twins, metadata.schema().fields)
        self._folder = _Folder(io, _data_folder(metadata))
        return self._folder, Layout(dict(zip(ids, stored, strict=True)), keys)

    def commit(self, record: Record, added: Sequence[NewFile], removed: Collection[str]) -> int | None:
        transaction = self._transaction
        metadata = transaction.table_metadata
        shown = {SNAPSHOT_KEY: str(record.snapshot_id)}
        with self._reaching():
            transaction.set_properties(shown | {RECORD_KEY: str(record.number)})
            update = transaction.update_snapshot(shown)
            with update.overwrite() if removed else update.fast_append() as snapshot:
                for file in added:
                    snapshot.append_data_file(self._data_file(file, record, metadata))
                for path in removed:
                    snapshot.delete_data_file(self._live[path])
            if (
                removed
            ):  # a snapshot lists the files that it removes, with their bounds, and the latest never expires
                with transaction.update_snapshot(shown).fast_append() as snapshot:
                    pass
            try:
                transaction.commit_transaction()
            except _LOST_RACES:
                # A request that was sent twice fails the second time.
                if self._catalog.load_table(self._name).snapshot_by_id(snapshot.snapshot_id) is None:
                    return None
        return snapshot.snapshot_id

    def _creation(self, schema: Schema, key_places: Sequence[int]) -> Transaction:
        keys = (schema.fields[place] for place in key_places)
        spec = PartitionSpec(
            *(
                PartitionField(key.field_id, number, IdentityTransform(), key.name)
                for number, key in enumerate(keys, _FIRST_PARTITION_FIELD)
            )
        )
        namespace = Catalog.namespace_from(self._name)
        if not self._catalog.namespace_exists(namespace):
            self._catalog.create_namespace_if_not_exists(namespace)
        return self._catalog.create_table_transaction(self._name, schema, partition_spec=spec)

    def _data_file(self, file: NewFile, record: Record, metadata: TableMetadata) -> DataFile:
        fields = dict(zip((column.id for column in record.columns), metadata.schema().fields, strict=True))
        stats: list[tuple[Any, Statistics]] = [(fields[key], own) for key, own in file.statistics.items()]
        found = DataFile.from_args(
            _table_format_version=metadata.format_version,
            content=DataFileContent.DATA,
            file_path=self._folder.url(file.path),
            file_format=FileFormat.PARQUET,
            partition=Struct(*(file.partition[key] for key in record.keys)),
            record_count=file.tally.rows,
            file_size_in_bytes=file.size,
            column_sizes={},
            value_counts={field.field_id: file.tally.rows for field, _ in stats},
            null_value_counts={field.field_id: own.nulls for field, own in stats},
            nan_value_counts={
                f.field_id: 0 for f, own in stats if iceberg_schema.is_float(f) and not own.has_nan
            },
            lower_bounds={
                f.field_id: to_bytes(f.field_type, own.low) for f, own in stats if own.low is not None
            },
            upper_bounds={
                f.field_id: to_bytes(f.field_type, own.high) for f, own in stats if own.high is not None
            },
        )
        found.spec_id = metadata.default_spec_id
        return found

    def _reaching(self) -> Any:
        return _reaching(self._name, self._catalog.properties)


def _without_retries(table: Table) -> Table:
    """Its commit then lands on the snapshot that it has now, or not at all. The setting is not stored."""
    properties = table.properties | {TableProperties.COMMIT_NUM_RETRIES: "0"}
    table.metadata = table.metadata.model_copy(update={"properties": properties})
    return table


def _data_folder(metadata: TableMetadata) -> str:
    return metadata.properties.get(
        TableProperties.WRITE_DATA_PATH, f"{metadata.location.rstrip('/')}/data"
    ).rstrip("/")
