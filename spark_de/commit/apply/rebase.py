"""Re-cut staged column files after a compaction moved the boundaries of their groups.

The statement's source and functions do not run again: the staged values are read back, and the rest
of a widened range is filled from the latest snapshot.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from spark_de.format.metadata.manifest import DataFile
from spark_de.format.types import Field
from spark_de.layout import ranges
from spark_de.layout.contents import is_partial
from spark_de.layout.groups import RangeGroup
from spark_de.read.blobs import BlobColumn
from spark_de.read.stitch import GroupReader
from spark_de.write.blobs import BlobWriter
from spark_de.write.editor import Edit, Editor
from spark_de.write.patch import Assignment, Path
from spark_de.write.target import Target


@dataclass(frozen=True)
class Recut:
    """A task: the files for one latest `group`, from staged files over other ranges.

    Each of `staged` is a stand-in group of staged files, with the fields they hold.
    """

    target: Target
    group: RangeGroup
    staged: tuple[tuple[RangeGroup, tuple[Field, ...]], ...]

    def __call__(self) -> tuple[DataFile, ...]:
        blob_ids = self.target.schema.blob_ids
        fields = {field.id: field for _, held in self.staged for field in held}
        paths = [p for _, held in self.staged for f in held if f.id not in blob_ids for p in self._paths(f)]
        with Editor(self.target, [self.group], paths) as editor:
            for stand_in, held in self.staged:
                for assignments in self._assignments(stand_in, [f for f in held if f.id not in blob_ids]):
                    editor.update(assignments)
            edits: list[Edit] = editor.close()
            blobs = [file for key in fields.keys() & blob_ids for file in self._blob_files(fields[key])]
        return (*(file for edit in edits for file in edit.files), *blobs)

    def _paths(self, field: Field) -> list[Path]:
        whole = self.target.schema.by_id[field.id]
        return (
            [(whole, m) for m in field.type.fields] if is_partial(field, self.target.schema) else [(whole,)]
        )

    def _assignments(self, stand_in: RangeGroup, fields: Sequence[Field]) -> Iterator[list[Assignment]]:
        if not fields:
            return
        reader = GroupReader(self.target.store, self.target.schema, stand_in, fields)
        for start, batch in reader.read([ranges.common(stand_in.rows, self.group.rows)]):
            row_ids = np.arange(start, start + batch.num_rows)
            assignments = []
            for field, column in zip(fields, batch.columns, strict=True):
                for path in self._paths(field):
                    if len(path) == 1:
                        assignments.append(Assignment(path, row_ids, column))
                    else:  # a struct that is NULL in the staged file was not assigned
                        present = np.flatnonzero(column.is_valid().to_numpy(zero_copy_only=False))
                        assignments.append(
                            Assignment(path, row_ids[present], column.field(path[1].name).take(present))
                        )
            yield assignments

    def _blob_files(self, field: Field) -> list[DataFile]:
        """Staged files inside the group stay as they are. Java needs the column's files to leave no gap."""
        rows = self.group.rows
        files = []
        for each in (each for stand_in, _ in self.staged for each in stand_in.holders(field.id, "blob")):
            if ranges.contains(rows, each.rows):
                files.append(each.file)
            elif part := ranges.common(rows, each.rows):
                writer = BlobWriter(self.target, self.group.partition, field, part.start)
                column = BlobColumn(self.target.store, self.target.schema, [each])
                values, decided = column.locate(np.arange(part.start, part.stop))
                for row in np.flatnonzero(decided):
                    writer.skip(part.start + int(row) - writer.next_row_id, keep_older=True)
                    writer.write(values.slice(row, 1))
                writer.skip(part.stop - writer.next_row_id, keep_older=True)
                files += writer.close()
        covered = [file.rows for file in files] + [each.rows for each in self.group.holders(field.id, "blob")]
        for gap in ranges.subtract(rows, covered):
            writer = BlobWriter(self.target, self.group.partition, field, gap.start)
            writer.skip(len(gap), keep_older=False)
            files += writer.close()
        return files
