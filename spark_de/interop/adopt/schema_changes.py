"""The table's schema after its source's has changed."""

from __future__ import annotations

from dataclasses import replace

from spark_de.errors import InvalidInput, Unsupported
from spark_de.format.metadata import adopted
from spark_de.format.metadata.schema import Schema
from spark_de.format.options import column_options
from spark_de.interop.adopt import columns
from spark_de.interop.adopt.record import Origin
from spark_de.interop.adopt.survey import (
    Survey,
    source_fields,
    with_partition_types,
)
from spark_de.read.state import TableState
from spark_de.write.cells import own_fields
from spark_de.write.target import Target


def followed_schema(state: TableState, before: Origin, found: Survey) -> tuple[Origin, Schema]:
    """The source's columns now, and the table's."""
    listed = known = columns.listed(before.fields)
    found = with_partition_types(found, known) if before.infers_partitions else found
    if not found.kept and not found.again:
        known = columns.rewritten_as(listed, source_fields((), found))
    retyped = {field.id for field in listed} - {field.id for field in known}
    fields, highest_id = columns.numbered(source_fields(known, found), state.schema.highest_field_id)
    staying = tuple(field for field in state.schema.fields if field.id not in retyped)
    own = replace(state.schema, fields=columns.followed(staying, known, fields), highest_field_id=highest_id)
    own = _with_options_followed(state.schema, own)
    if any(own.by_id.get(field.id) != field for field in state.schema.partition_fields):
        raise Unsupported("The source has renamed or retyped a partition column. Adopt it anew.")
    _check_indexed_types(state, own)
    _check_no_cell_lost(state, own)
    for key in (each for each in adopted.key_fields(state.schema) if each.id not in own.by_id):
        raise Unsupported(
            f"The source has dropped the key `{key.name}`, or given it an unrelated type. Nothing was changed. Adopt "
            "it anew, and merge your columns into the new table; they can still be read beside the old key."
        )
    return replace(before, fields=fields), own


def _check_no_cell_lost(state: TableState, own: Schema) -> None:
    """A column that the source drops, or gives an unrelated type, takes the table's own cells with it."""
    target = Target(state.store, state.schema)
    gone = state.schema.by_id.keys() - own.by_id.keys()
    groups = (group for group in state.groups() if group.is_adopted) if gone else ()
    for field in (each for group in groups for each in own_fields(target, group) if each.id in gone):
        raise InvalidInput(
            f"The source has dropped `{field.name}` or given it an unrelated type, and the table has updated that "
            "column. Nothing was changed. Drop it here too, then sync."
        )


def _check_indexed_types(state: TableState, own: Schema) -> None:
    for field_id in {key for file in state.index_files if file.covers for key in file.covers.field_ids}:
        field = state.schema.by_id.get(field_id)
        now = own.by_id.get(field_id)
        if field and (now is None or now.type != field.type):
            raise InvalidInput(
                f"The source has widened or dropped `{field.name}`, which has an index. Drop the index first."
            )


def _with_options_followed(before: Schema, after: Schema) -> Schema:
    """Paimon refuses a schema whose options name a column that it lacks."""
    followed = after.options
    for field in before.fields:
        name = after.by_id[field.id].name if field.id in after.by_id else None
        if name != field.name:
            followed = column_options.follow(followed, field.name, name)
    return replace(after, options=followed)
