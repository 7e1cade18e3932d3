"""Compare a source with what the table has seen of it, and describe its new files as data files."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from typing import Any, NamedTuple

from spark_de.commit.draft import Draft
from spark_de.errors import InvalidInput, Unsupported
from spark_de.expr import ColumnStats
from spark_de.format.features import checked
from spark_de.format.metadata import adopted
from spark_de.format.metadata.manifest import DataFile, Partition, Traits
from spark_de.format.metadata.schema import Schema
from spark_de.format.metadata.statistics import file_stats
from spark_de.format.types import TIMESTAMPS, Field
from spark_de.format.values import to_internal
from spark_de.interop.adopt import columns
from spark_de.interop.adopt.footers import Described, describe_all
from spark_de.interop.adopt.listing import Listing, SourceFile
from spark_de.interop.adopt.partitions import partition_type, typed_partition
from spark_de.interop.adopt.record import Origin, Seen, field_ids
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
    #: The new files, by their place, that are the very same as one of `gone`.
    again: dict[int, Seen]
    #: Whether a file that is kept had to be looked at again, which a commit spares the next sync.
    has_compared: bool

    @property
    def is_unchanged(self) -> bool:
        are_thinned = any(seen.file.hidden != now.hidden for seen, now in self.kept)
        return not (self.new or self.gone or are_thinned or self.has_compared)


#: For files that have the size and the footer that they had, but another stamp: whether each has the same rows.
Comparer = Callable[[Sequence[tuple[Seen, SourceFile]]], Sequence[bool]]


def survey(
    store: Store, found: Listing, ledger: Sequence[Seen], runner: Runner, compare: Comparer | None = None
) -> Survey:
    known = {each.file.url: each for each in ledger}
    doubtful = [
        place
        for place, file in enumerate(found.files)
        if file.url not in known or not _is_untouched(known[file.url].file, file)
    ]
    footers = _footers(store, found, [found.files[place] for place in doubtful], runner)
    new = dict(zip(doubtful, footers, strict=True))
    alike = {
        place: (known[file.url], file)
        for place, file in enumerate(found.files)
        if file.url in known and (place not in new or _is_alike_in_footer(known[file.url], file, new[place]))
    }
    restamped = [place for place in alike if place in new and _has_other_stamp(store, *alike[place])]
    verdicts = compare([alike[place] for place in restamped]) if compare and restamped else ()
    for place, is_same in zip(restamped, verdicts, strict=True):
        if not is_same:
            del alike[place]
    # A table's deleted rows never come back, so it takes such a file anew.
    again = {place: seen for place, (seen, now) in alike.items() if not seen.file.hidden <= now.hidden}
    kept = {place: pair for place, pair in alike.items() if place not in again}
    staying = {seen.name for seen, _ in kept.values()}
    return Survey(
        found,
        {place: footer for place, footer in new.items() if place not in kept},
        list(kept.values()),
        [each for each in ledger if each.name not in staying],
        again,
        any(verdicts),
    )


def _footers(store: Store, found: Listing, files: Sequence[SourceFile], runner: Runner) -> list[Described]:
    return list(map(found.as_read, files, describe_all(store, [file.url for file in files], runner)))


def _is_untouched(old: SourceFile, new: SourceFile) -> bool:
    is_as_old = old.stamp == new.stamp if old.stamp else bool(new.modified) and old.modified == new.modified
    return is_as_old and old.size == new.size and old.hidden <= new.hidden


def _is_alike_in_footer(seen: Seen, now: SourceFile, footer: Described) -> bool:
    return (seen.file.size, adopted.footer_checksum(seen.name)) == (now.size, footer.checksum)


def _has_other_stamp(store: Store, seen: Seen, now: SourceFile) -> bool:
    """Delta never writes a file twice, but a folder may have done so before it was converted."""
    if seen.file.stamp:
        return seen.file.stamp != (now.stamp or store.info(now.url).stamp)
    return bool(
        now.stamp and seen.file.modified
    )  # release 0.1 kept only the time, and none for a single file


def with_regained_columns(
    state: TableState, own: Schema, origin: Origin, found: Survey, runner: Runner
) -> Survey:
    """Takes anew the files that have a column which the source had dropped and lists again, or has given a default."""
    highest_id = origin.highest_id
    if found.listing.fields is None or all(seen.highest_id >= highest_id for seen, _ in found.kept):
        return found
    stored = tuple(field for field in own.fields if field.name not in own.partition_keys)
    known = {group.anchor.name: group.normal[-1].contents.fields.values() for group in state.groups()}
    places = {file.url: place for place, file in enumerate(found.listing.files)}
    footers = _footers(state.store, found.listing, [now for _, now in found.kept], runner)
    found = replace(found, new=dict(found.new), again=dict(found.again), has_compared=True)
    kept = []
    for (seen, now), footer in zip(found.kept, footers, strict=True):
        unreadable = {**footer.unreadable, **found.listing.unreadable}
        held = columns.as_stored(stored, origin.fields, footer.fields, found.listing.names_by_id, unreadable)
        if field_ids(held) <= field_ids(known.get(seen.name, held)):
            kept.append((seen, now))
        else:
            found.new[places[now.url]] = footer
            found.again[places[now.url]] = seen
    gone = {seen.name: seen for seen in (*found.gone, *found.again.values())}
    return replace(found, kept=kept, gone=list(gone.values()))


def with_partition_types(found: Survey, known: tuple[Field, ...]) -> Survey:
    """As if Delta declared its partition columns with the types that they have in `known`."""
    if found.listing.fields is None:
        return found
    keys = {name.lower() for name in found.listing.partitions}
    types = {field.name.lower(): field.type for field in known if field.name.lower() in keys}
    fields = tuple(
        replace(each, type=types.get(each.name.lower(), each.type)) for each in found.listing.fields
    )
    return replace(found, listing=replace(found.listing, fields=fields))


def source_fields(known: tuple[Field, ...], found: Survey) -> tuple[Field, ...]:
    """The source's columns now. New ones have no id yet."""
    if found.listing.fields is not None:
        return columns.united(known, found.listing.fields, "the source's schema")
    keys = {name.lower() for name in found.listing.partitions}
    first_of_each = {footer.fields: place for place, footer in reversed(found.new.items())}
    for fields, place in sorted(first_of_each.items(), key=lambda pair: pair[1]):
        stored = tuple(columns.unnumbered(field) for field in fields if field.name.lower() not in keys)
        known = columns.united(known, stored, found.listing.files[place].url)
    names = {field.name.lower() for field in known}
    partitions = found.listing.partitions.items()
    return known + tuple(Field(-1, n, partition_type(n, v)) for n, v in partitions if n.lower() not in names)


def described_files(
    state: TableState, own: Schema, origin: Origin, found: Survey
) -> tuple[TableState, list[Arrival]]:
    """The new files, and `state` under the schema `own`, with the layouts that they need."""
    layouts = columns.Layouts(own, lambda: map(state.schema_of, state.log.schema_ids()))
    stored = tuple(field for field in own.fields if field.name not in own.partition_keys)
    held: dict[int, tuple[Field, ...]] = {}
    chosen: dict[int, int | None] = {}
    first_alike: dict[object, int] = {}
    for place, footer in found.new.items():
        first = first_alike.setdefault((id(footer.fields), *footer.unreadable.items()), place)
        held[place] = held[first] if first != place else _held(stored, origin, found, place)
        chosen[place] = chosen[first] if first != place else layouts.choose(held[place])
    new_layouts = layouts.new_schemas()
    if new_layouts or own != state.schema:
        schema = replace(checked(own, state.schema), id=own.id + len(new_layouts) + 1)
        state = Draft(state.log, state.snapshot, schema, layouts=new_layouts)
    partitions = _partitions(own, origin, found.listing)
    if any(field.type.kind == "TIMESTAMP_LTZ" for field in own.partition_fields):
        _check_same_times(state, found, partitions)
    arrivals = []
    for place, footer in found.new.items():
        schema_id = chosen[place]
        layout = state.schema if schema_id is None else state.schema_of(schema_id)
        source = found.listing.files[place]
        file = _data_file(source, footer, partitions[place], held[place], layout)
        arrivals.append(Arrival(source, _named(file, source, footer, found.listing)))
    return state, arrivals


def _held(stored: tuple[Field, ...], origin: Origin, found: Survey, place: int) -> tuple[Field, ...]:
    footer = found.new[place]
    url = found.listing.files[place].url
    names_by_id = found.listing.names_by_id
    if names_by_id and all(field.id < 0 for field in footer.fields):
        raise Unsupported(
            f"The source finds its columns by field id, but {url} has none. Have the source write that file again."
        )
    unreadable = {**footer.unreadable, **found.listing.unreadable}
    held = columns.as_stored(stored, origin.fields, footer.fields, names_by_id, unreadable)
    for field in filter(adopted.why_unreadable, held):
        name = next(each.name for each in stored if each.id == field.id)
        warnings.warn(f"Reading `{name}` in {url} will fail. {field.description}", stacklevel=2)
    return held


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
        cast = typed_partition(field, values, origin.time_zone, is_declared=not origin.infers_partitions)
        typed.append(to_internal(conform(cast, field.type, field.name, "UTC")))
    rows: list[tuple[Any, ...]] = list(zip(*typed, strict=True)) if typed else [()] * len(found.files)
    by_values = {row: Partition.of(row, [field.type for field in own.partition_fields]) for row in set(rows)}
    return [by_values[row] for row in rows]


def _check_same_times(state: TableState, found: Survey, partitions: Sequence[Partition]) -> None:
    """Release 0.1 took a Delta partition's time for UTC if it had no zone."""
    now = {file.url: partition for file, partition in zip(found.listing.files, partitions, strict=True)}
    kept = {seen.name: now[file.url] for seen, file in found.kept}
    for group in state.groups():
        if kept.get(group.anchor.name, group.partition) != group.partition:
            raise Unsupported(
                f"The table has {group.anchor.external_path} in the partition of another time than Spark reads. "
                "Adopt the source anew, and merge your columns into the new table."
            )


def _is_alike(kind: str, in_footer: str) -> bool:
    """Whether the footer's statistics are values of that kind."""
    return kind == in_footer or (kind in TIMESTAMPS and in_footer in TIMESTAMPS)


def _data_file(
    source: SourceFile, footer: Described, partition: Partition, held: Sequence[Field], layout: Schema
) -> DataFile:
    """Java gives a partition column its value only in a file that is said to hold it."""
    rows = footer.row_count
    if source.hidden and source.hidden.max() >= rows:
        raise InvalidInput(
            f"The source hides row {source.hidden.max()} of {source.url}, which has {rows} rows. Mend its log."
        )
    unknown = ColumnStats(None, None, None, rows)
    kinds = {field.name: field.type.kind for field in footer.fields}
    stats = {
        field.id: footer.stats[field.name] if _is_alike(field.type.kind, kinds[field.name]) else unknown
        for field in held
    }
    for field, value in zip(layout.partition_fields, partition.values, strict=True):
        stats[field.id] = ColumnStats(value, value, rows if value is None else 0, rows)
    fields = [field for field in layout.fields if field.id in stats]
    packed, stats_cols = file_stats(fields, [stats[field.id] for field in fields], layout.options)
    return DataFile(
        Traits(partition, layout.id, write_cols_of(fields, layout), stats_cols=stats_cols),
        "",
        size=source.size,
        row_count=rows,
        first_row_id=0,
        stored_stats=packed,
        created=datetime.now().replace(tzinfo=timezone.utc),
    )


def _named(file: DataFile, source: SourceFile, footer: Described, found: Listing) -> DataFile:
    if found.has_indexes:
        return file.changed(name=source.url.rpartition("/")[2])
    stamp = source.stamp if found.is_folder else ""
    return file.changed(name=adopted.new_name(footer.checksum, stamp), external_path=source.url)
