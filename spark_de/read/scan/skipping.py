"""Narrow a group to the rows that Parquet's row-group statistics cannot rule out."""

from __future__ import annotations

from bisect import bisect_right
from itertools import pairwise

from spark_de.expr import ColumnStats, Expression
from spark_de.format import options
from spark_de.format.types import ROW_ID, Field
from spark_de.layout import prune, ranges
from spark_de.read.parquet import ParquetSource
from spark_de.read.stitch import GroupReader

_MOST_CUTS = 64


def matching_spans(reader: GroupReader, where: Expression) -> list[range]:
    """Row-id ranges, so that a skip found in one file applies to every file of the group."""
    group = reader.group
    schema = reader.schema
    rows = reader.group.rows
    columns: dict[str, tuple[ParquetSource, Field]] = {}
    cuts = {rows.start, rows.stop}
    for name in where.columns.intersection(schema.by_name).difference(schema.partition_keys):
        field = schema.by_name[name]
        providers = group.providers(field)
        if len(providers) != 1 or providers[0].file.format != "parquet" or providers[0].rows != rows:
            continue
        written = providers[0].contents.fields[field.id]
        source = reader.open(providers[0]).source
        if isinstance(source, ParquetSource) and prune.comparable(written.type, field.type):
            columns[name] = source, written
            cuts.update(rows.start + block.start for block in source.blocks)
    if ROW_ID.name in where.columns and options.DATA_EVOLUTION(schema.options):
        intervals = where.intervals(ROW_ID.name) or ()
        ends = [
            end for each in intervals for end in (each.low, each.high) if isinstance(end, int) and end in rows
        ]
        ends = ends if len(ends) <= _MOST_CUTS else [min(ends), max(ends)]
        cuts.update(ends, (end + 1 for end in ends))

    def may_match(span: range) -> bool:
        def stats(name: str) -> ColumnStats | None:
            if name not in columns:
                return None
            source, written = columns[name]
            block = bisect_right(source.blocks, span.start - rows.start, key=lambda each: each.stop)
            return source.stats(block, written)

        return prune.may_match(where, group, schema, span, stats)

    return ranges.union(filter(may_match, (range(*pair) for pair in pairwise(sorted(cuts)))))
