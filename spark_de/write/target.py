"""The table that files are being written for."""

from __future__ import annotations

import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import TypeVar

from spark_de.format.metadata.manifest import DataFile, Partition, Traits
from spark_de.format.metadata.schema import Schema
from spark_de.format.options import Option, external_paths
from spark_de.format.paths import bucket_directory, data_path
from spark_de.storage import Store

T = TypeVar("T")


@dataclass(frozen=True)
class Target:
    """Picklable. `time_zone` is the one in which timestamps without a zone are meant."""

    store: Store
    schema: Schema
    time_zone: str = "UTC"

    def option(self, option: Option[T]) -> T:
        return option(self.schema.options)

    def new_file(self, partition: Partition, suffix: str, first_row_id: int) -> DataFile:
        """A fresh name, so that two attempts at one task never meet. Size and rows come later."""
        name = f"data-{uuid.uuid4()}-0.{suffix}"
        wall_time = datetime.now().replace(tzinfo=timezone.utc)  # Java stores the local time
        file = DataFile(Traits(partition, self.schema.id), name, 0, 0, first_row_id, created=wall_time)
        directory = bucket_directory(self.schema, partition)
        return file.changed(external_path=external_paths.new_path(self.schema.options, directory, name))

    def paths(self, file: DataFile) -> list[str]:
        return [data_path(self.schema, file, name) for name in (None, *file.extra_files)]

    def discard(self, files: Iterable[DataFile]) -> None:
        """Remove files that no snapshot names."""
        discard_paths(self.store, (path for file in files for path in self.paths(file)))


def discard_paths(store: Store, paths: Iterable[str]) -> None:
    """A file that cannot be removed is a harmless orphan, and must not hide the error at hand."""
    for path in paths:
        with suppress(Exception):
            store.delete(path)
