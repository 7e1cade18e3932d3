"""The columns and rows to publish."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa

from spark_de.columns.definitions import shape
from spark_de.errors import InvalidInput
from spark_de.expr import Expression
from spark_de.format.metadata import adopted
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import ROW_ID, SEQUENCE_NUMBER, Field
from spark_de.interop.adopt.record import origin_of
from spark_de.interop.publish import twins
from spark_de.interop.publish.record import Column
from spark_de.interop.publish.twins import Format
from spark_de.layout.groups import Deletion, RangeGroup
from spark_de.layout.splits import Piece
from spark_de.read.deletes import hidden_rows
from spark_de.read.scan import planner, query
from spark_de.read.scan.rows import Scan
from spark_de.read.state import TableState
from spark_de.values.hashing import digest, hash_bytes

#: Hashing is fastest while a batch stays in the processor's cache.
BATCH_ROWS = 8192


def default_fields(state: TableState) -> tuple[Field, ...]:
    """No BLOBs. Of an adopted table, the key and the columns that the source does not have."""
    schema = state.schema
    fields = tuple(field for field in schema.fields if not field.type.has_blobs)
    if adopted.SOURCE_OPTION in schema.options:
        key = adopted.key_fields(schema)
        if not key:
            raise InvalidInput(
                "The table was adopted without a key, so nothing would join its own columns to the source. Name the "
                "columns to publish."
            )
        theirs = {field.id for field in origin_of(state).fields}
        fields = (*key, *(field for field in fields if field.id not in theirs))
    if not fields:
        raise InvalidInput("The table has only BLOBs, which are published only if `columns` names them.")
    return query.select(schema, [field.name for field in fields])


@dataclass(frozen=True)
class Selection:
    """Picklable."""

    scan: Scan
    format: Format
    where: str | None
    time_zone: str

    @classmethod
    def of(
        cls, state: TableState, fields: Sequence[Field], where: str | None, time_zone: str, format: Format
    ) -> Selection:
        condition = query.bind_filter(state.schema, where, time_zone)
        scan = Scan(
            state.store, state.schema, tuple(fields), condition, batch_rows=BATCH_ROWS, checks_stamps=True
        )
        if SEQUENCE_NUMBER in scan.needed:
            raise InvalidInput(f"Any write changes `{SEQUENCE_NUMBER.name}`, so a mirror cannot use it.")
        return cls(scan, format, where, time_zone)

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.scan.fields

    @property
    def schema(self) -> Schema:
        return self.scan.schema

    @property
    def condition(self) -> Expression | None:
        return self.scan.where

    @cached_property
    def twins(self) -> pa.Schema:
        return pa.schema(twins.twin_of(field, self.format) for field in self.fields)

    @cached_property
    def columns(self) -> list[Column]:
        return [
            Column(field.id, field.name, digest(shape(field.type), str(twin.type)), twins.type_name(twin))
            for field, twin in zip(self.fields, self.twins, strict=True)
        ]

    def batches(self, group: RangeGroup) -> Iterator[dict[int, pa.Array]]:
        """The columns by field id, in the mirror's types."""
        for batch in self.scan.batches([Piece(group)]):
            columns = zip(batch.columns, self.fields, self.twins, strict=True)
            yield {field.id: twins.as_twin(values, field, twin) for values, field, twin in columns}

    def sealed_groups(
        self, state: TableState, known: Mapping[str, str]
    ) -> tuple[dict[str, RangeGroup], dict[str, str]]:
        """The groups by their seals, and the digests of their deletion vectors, some of which are `known`.

        While a group's seal is the same, so are its published rows.
        """
        groups = planner.candidate_groups(state, self.condition)
        deleted = {_place(group.deletion): group for group in groups if group.deletion}
        unread = [place for place in deleted if place not in known]
        found = state.store.together([partial(_digest_of_deletes, state, deleted[place]) for place in unread])
        digests = {**known, **dict(zip(unread, found, strict=True))}
        vectors = {place: digests[place] for place in deleted}
        return {self._seal(g, g.deletion and vectors[_place(g.deletion)]): g for g in groups}, vectors

    def _seal(self, group: RangeGroup, deletes: str | None) -> str:
        """A column that the group has no file for is left out, so that adding one changes no seal."""
        files = {field.id: [each.file.name for each in group.providers(field)] for field in self.fields}
        tested = [[each.file.name for each in group.providers(field)] for field in self._tested]
        first_id = group.first_row_id if ROW_ID in self.scan.needed else None
        is_row_id_published = ROW_ID in self.fields
        provided = sorted(each for each in files.items() if each[1])
        return digest(
            group.anchor.name, provided, self._filter, tested, deletes, first_id, is_row_id_published
        )

    @cached_property
    def _tested(self) -> list[Field]:
        names = sorted(self.condition.columns) if self.condition else ()
        return [self.schema.column(name, system=True) for name in names]

    @cached_property
    def _filter(self) -> str:
        tested = [(field.id, str(field.type), shape(field.type)) for field in self._tested]
        return digest(self.where, self.time_zone, tested) if self.condition else ""


def _place(deletion: Deletion) -> str:
    return f"{deletion.file.name}:{deletion.slot.offset}"


def _digest_of_deletes(state: TableState, group: RangeGroup) -> str:
    """A vector moves to another file whenever one beside it changes."""
    positions = hidden_rows(state.store, state.schema, group.deletion, group.rows) - group.first_row_id
    return digest(hash_bytes([positions.astype("<i8").tobytes()]).tolist())
