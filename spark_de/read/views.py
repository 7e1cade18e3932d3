"""Follow BLOB views to the descriptors of the cells that they point at."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_de.catalog.folder import FolderLog
from spark_de.errors import InvalidInput, NotFound, Unsupported
from spark_de.format.descriptors import VIEW_SCHEME, as_view
from spark_de.layout import ranges
from spark_de.read.deletes import hidden_rows
from spark_de.read.state import load_state
from spark_de.storage import Store

_MOST_HOPS = 8
_NAME = re.compile(r"([^./\\\0]+)\.([^./\\\0$][^/\\\0$]*)(?:\$branch_([^/\\\0]+))?")


def resolved(store: Store, descriptors: pa.Array, hops: int = 0) -> pa.Array:
    """Descriptors of files in place of those of views. A view of a NULL is NULL."""
    uris, row_ids, _ = descriptors.flatten()
    is_view = pc.starts_with(uris, VIEW_SCHEME)
    if not is_view.true_count:
        return descriptors
    if hops == _MOST_HOPS:
        raise InvalidInput("Some BLOB views point at each other in a circle. Set one of them to NULL.")
    parts = [descriptors]
    order = np.arange(len(descriptors))
    for uri in uris.filter(is_view).unique().to_pylist():
        rows = np.flatnonzero(pc.equal(uris, uri).fill_null(False).to_numpy(zero_copy_only=False))
        wanted, places = np.unique(row_ids.take(rows).to_numpy(), return_inverse=True)
        order[rows] = sum(map(len, parts)) + places
        parts.append(_look_up(store, uri, wanted, hops))
    return pa.concat_arrays(parts).take(order)


def _look_up(store: Store, uri: str, row_ids: np.ndarray, hops: int) -> pa.Array:
    from spark_de.read.stitch import GroupReader  # which reads BLOBs, and so imports this module

    view = as_view(uri, 0)
    if view is None:
        raise InvalidInput(f"{uri!r} does not name a BLOB view. Make one with sys.blob_view.")
    state = load_state(_upstream(store, view.table))
    field = state.schema.by_id.get(view.field_id)
    if field is None or field.type.kind != "BLOB":
        raise NotFound(f"A BLOB view points at a column of {view.table} that is no BLOB, or was dropped.")
    found = []
    missing = row_ids
    for group in ranges.overlapping(state.groups(), range(row_ids[0], row_ids[-1] + 1)):
        own = row_ids[ranges.inside(row_ids, group.rows)]
        own = np.setdiff1d(own, hidden_rows(state.store, state.schema, group.deletion, group.rows))
        if len(own):
            found.append(GroupReader(state.store, state.schema, group, [field]).take(own).column(0))
            missing = np.setdiff1d(missing, own)
    if len(missing):
        raise NotFound(
            f"A BLOB view points at `_ROW_ID` {missing[0]} of {view.table}, which was deleted or renumbered. "
            "Point the view elsewhere, or set it to NULL."
        )
    return resolved(state.store, pa.concat_arrays(found), hops + 1)


def _upstream(store: Store, table: str) -> FolderLog:
    """A view names its table within the warehouse that holds the view's own."""
    name = _NAME.fullmatch(table)
    if not name:
        raise InvalidInput(f"A BLOB view points at {table!r}, which is not of the form database.table.")
    database = store.root.rpartition("/")[0]
    if not database.endswith(".db"):
        raise Unsupported(
            f"A BLOB view points at {table}, but {store.root} does not lie in a warehouse, as "
            "<warehouse>/<database>.db/<table>, in which to find that. Leave the column out of the read."
        )
    path = f"{database.rpartition('/')[0]}/{name[1]}.db/{name[2]}"
    return FolderLog(Store(path, store.options), name[3])
