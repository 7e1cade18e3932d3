"""The files in which a commit records the rows that it gave new ids.

A *part* has the runs into one new group, and is written by the task that writes the group. In a run, `length` rows from
the id `old` on have the ids from `new` on. `changed` lists the columns in which these rows have other values than
before, by field id, and is NULL if the commit does not know. The commit's own file lists its parts.
"""

from __future__ import annotations

import io
import re
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

FOLDER = "_spark_de/moves"
RUNS = pa.schema(
    {"old": pa.int64(), "new": pa.int64(), "length": pa.int64(), "changed": pa.list_(pa.int32())}
)

_NAME = re.compile(r"moves-([0-9]{1,18})-[0-9a-f]{32}\.parquet")
PART_NAME = r"runs-[0-9a-f]{32}\.parquet"
_PREVIOUS = b"previous"
_SPAN = pa.list_(pa.int64())
_PARTS = pa.schema({"name": pa.string(), "shift": pa.int64(), "rows": _SPAN, "origins": pa.list_(_SPAN)})
_MOST_ORIGINS = 64


class Part(NamedTuple):
    name: str
    #: What to add to the new ids in its file.
    shift: int
    #: From its first new id to its last, with `shift` added.
    rows: range
    #: A few spans that have all its old ids.
    origins: tuple[range, ...]

    @property
    def path(self) -> str:
        return f"{FOLDER}/{self.name}"

    def shifted(self, by: int) -> Part:
        return self._replace(shift=self.shift + by, rows=range(self.rows.start + by, self.rows.stop + by))


def new_part(table: pa.Table) -> Part:
    """For some runs, which ascend by their new ids."""
    old, new, lengths = (table[name].to_numpy() for name in ("old", "new", "length"))
    order = np.argsort(old)
    starts = old[order]
    stops = starts + lengths[order]
    gaps = np.flatnonzero(starts[1:] - stops[:-1] > (stops[-1] - starts[0]) / _MOST_ORIGINS)
    origins = map(range, starts[np.r_[0, gaps + 1]].tolist(), stops[np.r_[gaps, -1]].tolist())
    return Part(f"runs-{uuid.uuid4().hex}.parquet", 0, range(new[0], new[-1] + lengths[-1]), tuple(origins))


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


def encode_runs(table: pa.Table) -> bytes:
    encodings = dict.fromkeys(("old", "new", "length"), "DELTA_BINARY_PACKED")
    return _encode(table, use_dictionary=False, column_encoding=encodings)


def decode_runs(data: bytes) -> pa.Table:
    return _decode(data).cast(RUNS)


def encode_parts(parts: Sequence[Part], previous: str | None) -> bytes:
    """`previous` names the file of the last commit before this one that moved rows."""

    def span(rows: range) -> list[int]:
        return [rows.start, rows.stop]

    rows = [
        part._asdict() | {"rows": span(part.rows), "origins": list(map(span, part.origins))} for part in parts
    ]
    return _encode(pa.Table.from_pylist(rows, _PARTS.with_metadata({_PREVIOUS: previous or ""})))


def decode_parts(data: bytes) -> tuple[list[Part], str | None]:
    table = _decode(data)
    parts = [
        Part(row["name"], row["shift"], range(*row["rows"]), tuple(range(*span) for span in row["origins"]))
        for row in table.to_pylist()
    ]
    if not all(re.fullmatch(PART_NAME, part.name) for part in parts):  # expiry deletes what this names
        raise ValueError("it names a file that is no part")
    return parts, table.schema.metadata[_PREVIOUS].decode() or None


def _encode(table: pa.Table, **options: object) -> bytes:
    out = io.BytesIO()
    pq.write_table(table, out, compression="zstd", write_page_checksum=True, **options)
    return out.getvalue()


def _decode(data: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read()
