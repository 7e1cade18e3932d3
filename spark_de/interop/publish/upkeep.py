"""Follow what the mirror's owner has done to it. Compacting it is fine, and changing it is not."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from spark_de.format.arrow_types import field_from_arrow
from spark_de.interop.publish import files, twins
from spark_de.interop.publish.mirror import Altered, Mirror
from spark_de.interop.publish.pairing import pair_off
from spark_de.interop.publish.record import Record, Unit
from spark_de.tasks import Runner


def followed(record: Record, mirror: Mirror, runner: Runner) -> Record:
    """The record, with the files that the mirror has now. Files that it does not know are read once."""
    schema, partition_columns = mirror.columns()
    names = {column.id: column.name for column in record.columns}
    if [(each.name, twins.type_name(each)) for each in schema] != [(c.name, c.twin) for c in record.columns]:
        raise Altered("its columns")
    folder, layout = mirror.existing(record)
    if files.mirror_ids(layout) != list(record.mirror_ids):
        raise Altered("the field ids of its columns")
    if partition_columns != [names[key] for key in record.keys]:
        raise Altered("its partitioning")
    live = {file.path: file for file in mirror.files()}
    intact = [unit for unit in record.units if unit.files.keys() <= live.keys()]
    broken = [unit for unit in record.units if not unit.files.keys() <= live.keys()]
    foreign = sorted(live.keys() - record.files.keys())
    if not broken and not foreign:
        return record
    missing = [[tally for path, tally in unit.files.items() if path not in live] for unit in broken]
    witnesses = np.array([tally.witness for own in missing for tally in own], np.uint64)
    types = {
        key: twins.twin_of(field_from_arrow(each), record.format)
        for key, each in zip(names, schema, strict=True)
    }
    count = partial(files.count_file, folder, layout, types, witnesses)
    counted = runner.run([partial(count, live[path]) for path in foreign])
    pairs = pair_off(missing, counted)
    if sum(len(pair.old) + len(pair.new) for pair in pairs) < len(broken) + len(foreign):
        raise Altered("its rows")
    for pair in pairs:
        units = [broken[place] for place in pair.old]
        groups = {seal: tally for unit in units for seal, tally in unit.groups.items()}
        kept = {path: tally for unit in units for path, tally in unit.files.items() if path in live}
        intact.append(Unit(groups, kept | {foreign[place]: counted[place].tally for place in pair.new}))
    return replace(record, units=intact)
