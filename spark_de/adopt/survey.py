"""Compare a source with what the table has seen of it, and describe its new files as data files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from typing import Any, NamedTuple

from spark_de import expr
from spark_de.adopt import columns, delta, listing
from spark_de.adopt.footers import Described, describe_all
from spark_de.adopt.listing import Listing, SourceFile
from spark_de.adopt.record import Origin, Seen
from spark_de.commit.draft import Draft
from spark_de.errors import InvalidInput
from spark_de.expr import ColumnStats
from spark_de.format import adopted
from spark_de.format.arrow_types import to_arrow
from spark_de.format.features import checked
from spark_de.format.manifest import DataFile, Partition, Traits
from spark_de.format.schema import Schema
from spark_de.format.statistics import file_stats
from spark_de.format.types import Field
from spark_de.format.values import to_internal
from spark_de.layout.contents import write_cols_of
from spark_de.read.state import TableState
from spark_de.storage import Store
from spark_de.tasks import Runner
from spark_de.values.conform import conform


class Arrival(NamedTuple):
    source: SourceFile
    file: DataFile


@dataclass(frozen=True)
class Survey:
    listing: Listing
    #: What the footers of the new files say, by their place in the listing.
    new: dict[int, Described]
    #: The files that the table goes on using: as it saw them, and as they are now.
    kept: list[tuple[Seen, SourceFile]]
    gone: list[Seen]

    @property
    def is_unchanged(self) -> bool:
        return (
            not self.new and not self.gone and all(seen.file.hidden == now.hidden for seen, now in self.kept)
        )


def survey(store: Store, url: str, ledger: Sequence[Seen], runner: Runner) -> Survey:
    found = delta.list_delta(store, url) if delta.is_delta(store, url) else listing.list_folder(store, url)
    unclaimed = {each.file.url: each for each in ledger}
    doubtful = [
        place
        for place, file in enumerate(found.files)
        if file.url not in unclaimed or not _is_untouched(unclaimed[file.url].file, file)
    ]
    described = describe_all(store, [found.files[place].url for place in doubtful], runner)
    new = dict(zip(doubtful, described, strict=True))
    kept = []
    for place, file in enumerate(found.files):
        seen = unclaimed.get(file.url)
        if seen and (place not in new or _is_same(seen, file, new[place])):
            kept.append((unclaimed.pop(file.url), file))
            new.pop(place, None)
    return Survey(found, new, kept, list(unclaimed.values()))


def _is_untouched(old: SourceFile, new: SourceFile) -> bool:
    return (
        bool(new.modified)
        and (old.size, old.modified) == (new.size, new.modified)
        and old.hidden <= new.hidden
    )


def _is_same(seen: Seen, now: SourceFile, footer: Described) -> bool:
    """A file whose deleted rows came back counts as another, since a table's never do."""
    is_same_file = (seen.file.size, adopted.footer_checksum(seen.name)) == (now.size, footer.checksum)
    return is_same_file and seen.file.hidden <= now.hidden


def source_fields(known: tuple[Field, ...], found: Survey) -> tuple[Field, ...]:
    """The source's columns now. New ones have no id yet."""
    if found.listing.fields is not None:
        return columns.united(known, found.listing.fields, "the Delta log")
    keys = {name.lower() for name in found.listing.partitions}
    first_of_each = {footer.fields: place for place, footer in reversed(found.new.items())}
    for fields, place in sorted(first_of_each.items(), key=lambda pair: pair[1]):
        stored = tuple(field for field in fields if field.name.lower() not in keys)
        known = columns.united(known, stored, found.listing.files[place].url)
    names = {field.name.lower() for field in known}
    partitions = found.listing.partitions.items()
    return known + tuple(
        Field(-1, n, listing.partition_type(n, v)) for n, v in partitions if n.lower() not in names
    )


def described_files(
    state: TableState, own: Schema, origin: Origin, found: Survey
) -> tuple[TableState, list[Arrival]]:
    """The new files, and `state` under the schema `own`, with the layouts that they need."""
    layouts = columns.Layouts(own, lambda: map(state.schema_of, state.log.schema_ids()))
    stored = tuple(field for field in own.fields if field.name not in own.partition_keys)
    held: dict[int, tuple[Field, ...]] = {}
    chosen: dict[int, int | None] = {}
    for place, footer in found.new.items():
        if id(footer.fields) not in held:
            url = found.listing.files[place].url
            held[id(footer.fields)] = columns.as_stored(stored, origin.fields, footer.fields, url)
            chosen[id(footer.fields)] = layouts.choose(held[id(footer.fields)])
    new_layouts = layouts.new_schemas()
    if new_layouts or own != state.schema:
        schema = replace(checked(own, state.schema), id=own.id + len(new_layouts) + 1)
        state = Draft(state.log, state.snapshot, schema, layouts=new_layouts)
    partitions = _partitions(own, origin, found.listing)
    arrivals = []
    for place, footer in found.new.items():
        schema_id = chosen[id(footer.fields)]
        layout = state.schema if schema_id is None else state.schema_of(schema_id)
        source = found.listing.files[place]
        arrivals.append(
            Arrival(source, _data_file(source, footer, partitions[place], held[id(footer.fields)], layout))
        )
    return state, arrivals


def _partitions(own: Schema, origin: Origin, found: Listing) -> list[Partition]:
    names = {field.id: field.name.lower() for field in origin.fields}
    given = {name.lower(): values for name, values in found.partitions.items()}
    if list(given) != [names[field.id] for field in own.partition_fields]:
        raise InvalidInput(
            f"{origin.url} is no longer partitioned by {', '.join(own.partition_keys) or 'nothing'}. Adopt it anew, "
            "and merge your columns into the new table."
        )
    typed = []
    for field, values in zip(own.partition_fields, given.values(), strict=True):
        if found.fields is None:
            values = expr.cast(values, to_arrow(field.type), origin.time_zone)
        typed.append(to_internal(conform(values, field.type, field.name, "UTC")))
    rows: list[tuple[Any, ...]] = list(zip(*typed, strict=True)) if typed else [()] * len(found.files)
    by_values = {row: Partition.of(row, [field.type for field in own.partition_fields]) for row in set(rows)}
    return [by_values[row] for row in rows]


def _data_file(
    source: SourceFile, footer: Described, partition: Partition, held: Sequence[Field], layout: Schema
) -> DataFile:
    """Java gives a partition column its value only in a file that is said to hold it."""
    rows = footer.row_count
    stats = {field.id: footer.stats[field.name] for field in held}
    for field, value in zip(layout.partition_fields, partition.values, strict=True):
        stats[field.id] = ColumnStats(value, value, rows if value is None else 0, rows)
    fields = [field for field in layout.fields if field.id in stats]
    packed, stats_cols = file_stats(fields, [stats[field.id] for field in fields], layout.options)
    return DataFile(
        Traits(partition, layout.id, write_cols_of(fields, layout), stats_cols=stats_cols),
        adopted.new_name(footer.checksum),
        size=source.size,
        row_count=rows,
        first_row_id=0,
        stored_stats=packed,
        created=datetime.now().replace(tzinfo=timezone.utc),
        external_path=source.url,
    )
