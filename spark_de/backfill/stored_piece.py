"""Some rows of a group whose ids lie in a scratch file, so that the driver plans with their number alone."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyroaring import BitMap64

from spark_de.backfill.checkpoint.folder import dropped
from spark_de.layout import ranges
from spark_de.layout.groups import RangeGroup
from spark_de.layout.splits import Piece
from spark_de.storage import Store
from spark_de.write import sidecar

#: So few ids take no more room than the metadata of their group, and spare two requests.
_FEW_ROWS = 256


class StoredPiece(Piece):
    """Each use of `only` reads the file."""

    __slots__ = ("_path", "_size", "_store")

    def __init__(
        self, group: RangeGroup, store: Store, path: str, size: int, part: range | None = None
    ) -> None:
        self.group = group
        self.part = part
        self._store = store
        self._path = path
        self._size = size

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredPiece, (self.group, self._store, self._path, self._size, self.part)

    @property
    def only(self) -> np.ndarray:  # type: ignore[override]
        table = sidecar.read_table(self._store, self._path)
        if table is None:
            raise dropped()
        row_ids = np.array(BitMap64.deserialize(table[0][0].as_py()).to_array(), np.int64)
        return row_ids[ranges.inside(row_ids, self.rows)]

    @property
    def size(self) -> int:
        return self._size

    def cut_at(self, edges: Sequence[int]) -> list[Piece]:
        parts = super().cut_at(edges)
        return [StoredPiece(self.group, self._store, self._path, part.size, part.part) for part in parts]


def stored(store: Store, folder: str, group: RangeGroup, row_ids: np.ndarray) -> Piece:
    """`row_ids` ascend."""
    if len(row_ids) <= _FEW_ROWS:
        return Piece(group, row_ids)
    path = f"{folder}/{uuid.uuid4().hex}.arrows"
    bitmap = BitMap64(row_ids.tolist())
    bitmap.run_optimize()
    sidecar.write_table(store, path, pa.table({"row_ids": [bitmap.serialize()]}))
    return StoredPiece(group, store, path, len(row_ids))


def loaded(piece: Piece) -> Piece:
    return Piece(piece.group, piece.only, piece.part)
