"""Follow BLOB views to the descriptors of the cells that they point at."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_de.catalog.folder import FolderLog
from spark_de.catalog.keeper import keeper_of
from spark_de.catalog.log import Log
from spark_de.catalog.names import Name
from spark_de.catalog.registry import NamedLog
from spark_de.errors import InvalidInput, NotFound, Unsupported
from spark_de.format.data.descriptors import VIEW_SCHEME, as_view
from spark_de.format.options.external_paths import named_places
from spark_de.layout import ranges
from spark_de.read.deletes import hidden_rows
from spark_de.read.state import TableState, load_state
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


def check_may_open(store: Store, descriptors: pa.Array) -> None:
    for uri in descriptors.flatten()[0].unique().drop_null().to_pylist():
        if not uri.startswith(VIEW_SCHEME):
            store.check_may_open(uri)


def _look_up(store: Store, uri: str, row_ids: np.ndarray, hops: int) -> pa.Array:
    from spark_de.read.stitch import GroupReader  # which reads BLOBs, and so imports this module

    view = as_view(uri, 0)
    if view is None:
        raise InvalidInput(f"{uri!r} does not name a BLOB view. Make one with sys.blob_view.")
    state = load_state(_upstream(store, view.table))
    _check_unguarded(state, view.table)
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
    descriptors = resolved(state.store, pa.concat_arrays(found), hops + 1)
    check_may_open(state.store, descriptors)
    store.confine([state.store.root, *named_places(state.schema.options)])
    return descriptors


def _check_unguarded(state: TableState, table: str) -> None:
    """Only a REST catalog knows who may see which rows. Its own log has asked it, and hides the option."""
    is_by_name = isinstance(state.log, NamedLog) and state.log.registry.settings.kind == "rest"
    has_rules = state.schema.options.get("query-auth.enabled", "").lower() == "true"
    if has_rules or (not is_by_name and keeper_of(state.store) == "REST"):
        raise Unsupported(
            f"A BLOB view points at {table}, and a REST catalog decides who may read that. Open the view's table by "
            "its name in that catalog."
        )


def _upstream(store: Store, table: str) -> Log:
    """A view names its table in the catalog, or else in the warehouse folder, that holds the view's own."""
    name = _NAME.fullmatch(table)
    if not name:
        raise InvalidInput(f"A BLOB view points at {table!r}, which is not of the form database.table.")
    if store.catalog is not None:
        return store.catalog.log(Name(name[1], name[2]), name[3])
    database = store.root.rpartition("/")[0]
    if not database.endswith(".db"):
        raise Unsupported(
            f"A BLOB view points at {table}, but {store.root} does not lie in a warehouse, as "
            "<warehouse>/<database>.db/<table>, in which to find that. Leave the column out of the read."
        )
    path = f"{database.rpartition('/')[0]}/{name[1]}.db/{name[2]}"
    return FolderLog(Store(path, store.options), name[3])
