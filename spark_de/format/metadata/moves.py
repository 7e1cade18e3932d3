"""The file in which a commit records the rows that it gave new ids.

Each of its rows is a run: `length` rows from the id `old` on have the ids from `new` on. `changed` lists the columns in
which these rows have other values than before, by field id, and is NULL if the commit does not know.
"""

from __future__ import annotations

import io
import re
import uuid
from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

FOLDER = "_spark_de/moves"
RUNS = pa.schema(
    {"old": pa.int64(), "new": pa.int64(), "length": pa.int64(), "changed": pa.list_(pa.int32())}
)

_NAME = re.compile(r"moves-([0-9]{1,18})-[0-9a-f]{32}\.parquet")
_PREVIOUS = b"previous"


def new_name(snapshot_id: int) -> str:
    return f"moves-{snapshot_id}-{uuid.uuid4().hex}.parquet"


def snapshot_id_in(name: str) -> int | None:
    match = _NAME.fullmatch(name)
    return int(match[1]) if match else None


def runs(old: np.ndarray, new: np.ndarray, lengths: np.ndarray, *, are_unchanged: bool) -> pa.Table:
    changed = pa.repeat(pa.scalar([] if are_unchanged else None, RUNS.field("changed").type), len(old))
    return pa.table([old, new, lengths, changed], schema=RUNS)


def runs_of_rows(old: np.ndarray, new: np.ndarray, changed: Mapping[int, np.ndarray]) -> pa.Table:
    """From the two ids of each row. `changed` has, for some field ids, whether each row changed there."""
    is_first = np.ones(len(old), bool)
    is_first[1:] = (np.diff(old) != 1) | (np.diff(new) != 1)
    for mask in changed.values():
        is_first[1:] |= mask[1:] != mask[:-1]
    firsts = np.flatnonzero(is_first)
    cells = np.zeros((len(firsts), len(changed)), bool)
    for place, mask in enumerate(changed.values()):
        cells[:, place] = mask[firsts]
    offsets = np.concatenate([[0], np.cumsum(cells.sum(axis=1))]).astype(np.int32)
    field_ids = np.array(list(changed), np.int32)[np.nonzero(cells)[1]]
    lengths = np.diff(firsts, append=len(old))
    return pa.table(
        [old[firsts], new[firsts], lengths, pa.ListArray.from_arrays(offsets, field_ids)], schema=RUNS
    )


def shifted(table: pa.Table, by: int) -> pa.Table:
    """With that much added to the new ids."""
    return table.set_column(1, "new", pc.add(table["new"], by))


def joined(tables: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables([RUNS.empty_table(), *tables]).sort_by("new").combine_chunks()


def are_changed(table: pa.Table, field_ids: Collection[int]) -> np.ndarray:
    """For each run, whether it is known to have changed in one of these columns."""
    changed = table["changed"].combine_chunks()
    is_hit = pc.is_in(changed.flatten(), pa.array(field_ids, pa.int32()))
    found = np.zeros(len(table), bool)
    found[pc.list_parent_indices(changed).filter(is_hit).to_numpy()] = True
    return found


def encode(table: pa.Table, previous: str | None) -> bytes:
    """`previous` names the file of the last commit before this one that moved rows."""
    out = io.BytesIO()
    pq.write_table(
        table.replace_schema_metadata({_PREVIOUS: previous or ""}),
        out,
        compression="zstd",
        use_dictionary=False,
        column_encoding=dict.fromkeys(("old", "new", "length"), "DELTA_BINARY_PACKED"),
        write_page_checksum=True,
    )
    return out.getvalue()


def decode(data: bytes) -> tuple[pa.Table, str | None]:
    table = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read()
    previous = table.schema.metadata[_PREVIOUS].decode()
    return table.replace_schema_metadata().cast(RUNS), previous or None
