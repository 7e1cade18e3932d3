"""Rule out manifests, partitions and range groups by their statistics. Keeps what it cannot rule out."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from spark_de.expr import ColumnStats, Expression
from spark_de.format import options
from spark_de.format.metadata.manifest import Manifest, Partition
from spark_de.format.metadata.schema import Schema
from spark_de.format.metadata.statistics import read_stats
from spark_de.format.types import INTEGERS, ROW_ID, TEXTS, DataType, Field
from spark_de.format.widening import widens
from spark_de.layout.groups import RangeGroup

Lookup = Callable[[str], ColumnStats | None]
#: What a manifest's values of each partition key lie between, in the order of the keys.
Bounds = dict[str, ColumnStats | None]


def manifest_bounds(manifest: Manifest, schema: Schema) -> Bounds:
    entries = manifest.added + manifest.deleted
    bounds = {}
    for index, key in enumerate(schema.partition_fields):
        stats = read_stats(manifest.partition_stats, index, key.type, entries)
        # Writers differ in what they count here; only a count of zero is safe to use.
        bounds[key.name] = stats and ColumnStats(
            stats.min, stats.max, 0 if stats.null_count == 0 else None, entries
        )
    return bounds


def may_hold_any(partitions: Iterable[Partition], bounds: Bounds) -> bool:
    return any(all(map(_may_lie_in, partition.values, bounds.values())) for partition in partitions)


def _may_lie_in(value: object, stats: ColumnStats | None) -> bool:
    if value is None or isinstance(value, float) or stats is None or stats.min is None or stats.max is None:
        return True
    return bool(stats.min <= value <= stats.max)


def partition_stats(partition: Partition, schema: Schema) -> Lookup:
    values = dict(zip(schema.partition_keys, partition.values, strict=True))

    def lookup(name: str) -> ColumnStats | None:
        return (
            ColumnStats(values[name], values[name], int(values[name] is None), 1) if name in values else None
        )

    return lookup


def comparable(written: DataType, read: DataType) -> bool:
    """Whether statistics taken under the type `written` hold for values read as `read`.

    A BLOB's do not: a view that is not NULL may point at a NULL.
    """
    same_family = any(written.kind in kinds and read.kind in kinds for kinds in (INTEGERS, TEXTS))
    return (same_family or written.kind == read.kind != "BLOB") and widens(written, read)


def may_match(where: Expression, group: RangeGroup, schema: Schema, rows: range, finer: Lookup) -> bool:
    """Whether any of `rows` may pass. `finer` answers for data columns."""
    by_partition = partition_stats(group.partition, schema)

    def lookup(name: str) -> ColumnStats | None:
        if name in schema.by_name:
            return by_partition(name) or finer(name)
        if name == ROW_ID.name and options.DATA_EVOLUTION(schema.options):
            return ColumnStats(rows.start, rows.stop - 1, 0, len(rows))
        return None

    return where.may_match(lookup)


def group_may_match(where: Expression, group: RangeGroup, schema: Schema) -> bool:
    return may_match(
        where, group, schema, group.rows, lambda name: provider_stats(group, schema.by_name[name])
    )


def provider_stats(group: RangeGroup, field: Field) -> ColumnStats | None:
    """A column's statistics from the file that provides it; older files describe old values."""
    providers = group.providers(field)
    if not providers:
        return ColumnStats(None, None, len(group.rows), len(group.rows))
    file = providers[0].file
    contents = providers[0].contents
    if len(providers) > 1 or file.kind != "normal" or contents.partial:
        return None
    written = contents.fields[field.id]
    if not comparable(written.type, field.type):
        return None
    if file.format == "orc" and written.type.kind == "TIMESTAMP_LTZ":  # shifted by the writer's time zone
        return None
    covered = file.traits.stats_cols
    if covered is None:
        return read_stats(file.stats, contents.position[field.id], written.type, file.row_count)
    if written.name not in covered:
        return None
    return read_stats(file.stats, covered.index(written.name), written.type, file.row_count)
