"""What the function has made of each parent row. A fact stays true whatever happens to either table."""

from __future__ import annotations

import re
import uuid
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from spark_de.columns.children.hashes import Hashes
from spark_de.columns.children.lineage import Family
from spark_de.write import sidecar

#: The function has given rows.
GAVE = 0
#: It has failed, and the parent's earlier children stay; or they go, as `on_error` says.
FAILED_KEEPING = 1
FAILED = 2
#: The same, but for good.
REFUSED_KEEPING = 3
REFUSED = 4

SCHEMA = pa.schema(
    {
        "key": pa.uint64(),
        "parent": pa.uint64(),
        "children": pa.large_list(pa.uint64()),
        "outcome": pa.uint8(),
        "message": pa.string(),
        "recipe": pa.uint64(),
        "version": pa.string(),
        #: A later fact has a higher one.
        "sequence": pa.int64(),
    }
)
_NAME = re.compile(r"([0-9]{1,18})-[0-9a-f]{32}\.arrows")


def failure(is_permanent: bool, keeps: bool) -> int:
    if is_permanent:
        return REFUSED_KEEPING if keeps else REFUSED
    return FAILED_KEEPING if keeps else FAILED


def recipe_number(family: Family) -> int:
    return int(family.recipe[:16], 16)


def new(
    family: Family,
    sequence: int,
    parents: Hashes,
    children: pa.Array,
    outcomes: Sequence[int] | np.ndarray,
    messages: Sequence[str | None],
) -> pa.Table:
    count = len(parents.row_ids)
    alike = (recipe_number(family), family.lineage.version, sequence)
    repeated = [
        pa.repeat(pa.scalar(value, of), count) for value, of in zip(alike, SCHEMA.types[-3:], strict=True)
    ]
    return pa.table([parents.keys, parents.rows, children, outcomes, messages, *repeated], schema=SCHEMA)


def paths(family: Family) -> list[str]:
    """A branch also uses those of the main line, from which it took its rows."""
    log = family.child.log
    folders = {family.folder("facts"), sidecar.folder(log.on_branch(None), "parent/facts")}
    return [
        f"{folder}/{name}"
        for folder in sorted(folders)
        for name in log.store.list(folder)
        if _NAME.fullmatch(name)
    ]


def own(family: Family, found: Sequence[str]) -> list[str]:
    return [path for path in found if path.startswith(family.folder("facts"))]


def next_sequence(found: Sequence[str]) -> int:
    return max((int(path.rpartition("/")[2].partition("-")[0]) for path in found), default=0) + 1


def write(family: Family, sequence: int, table: pa.Table) -> None:
    if table:
        sidecar.write_table(
            family.child.store, f"{family.folder('facts')}/{sequence}-{uuid.uuid4().hex}.arrows", table
        )
