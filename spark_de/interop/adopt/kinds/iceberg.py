"""The state of an Iceberg table that is to be followed, from its catalog or its metadata file."""

from __future__ import annotations

import gzip
import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from spark_de.catalog.iceberg import Address, find_table
from spark_de.catalog.iceberg_login import borrow_login, vended_folders
from spark_de.errors import Error, InvalidInput, NotFound, Unsupported
from spark_de.interop.adopt.kinds.iceberg_columns import Columns, Footers
from spark_de.interop.adopt.kinds.iceberg_files import LiveFiles, live_files
from spark_de.interop.adopt.kinds.request import Request
from spark_de.interop.adopt.listing import Listing
from spark_de.interop.adopt.record import Origin
from spark_de.storage import Store

_FORMAT_VERSION = 3
_ENDINGS = (".metadata.json", ".metadata.json.gz")
_HINT = "metadata/version-hint.text"
#: The operations that change no row that is there.
_HARMLESS = ("append", "replace")

Json = Mapping[str, Any]


def is_iceberg(store: Store, url: str) -> bool:
    return url.endswith(_ENDINGS) or store.exists(f"{url}/{_HINT}")


def list_iceberg(request: Request) -> tuple[Origin, Listing]:
    try:
        origin, metadata = _located(request)
        return origin, _listing(request._replace(origin=origin), metadata)
    except Error:
        raise
    except FileNotFoundError as error:
        cause = f"{error.filename} is missing"
    except (KeyError, TypeError, AttributeError, ValueError, EOFError, OSError) as error:
        cause = f"a file of it is damaged ({type(error).__name__}: {error})"
    raise InvalidInput(
        f"Cannot read the Iceberg metadata of {request.origin.url}: {cause}. If its snapshots were expired meanwhile, "
        "try again, with the latest metadata."
    )


def _located(request: Request) -> tuple[Origin, Json]:
    store = request.store
    address = request.origin.iceberg
    assert address is not None
    if isinstance(request.version, str):
        if not address.metadata or not request.version.endswith(_ENDINGS):
            raise InvalidInput(
                f"`source_version` is {request.version!r}, but it must be the id of an Iceberg snapshot. A table "
                "that was adopted by a metadata file also takes the path of a later one."
            )
        address = address._replace(metadata=Store(request.version).root)
    if address.metadata:
        metadata = _read_metadata(store, Store(address.metadata).root)
    else:
        table = find_table(store, address)
        metadata = table.metadata.model_dump(mode="json", by_alias=True, exclude_none=True)
        address = address._replace(vended=vended_folders(table))
    url = Store(metadata["location"]).root
    _check_same_table(address, metadata, url)
    address = address._replace(uuid=metadata.get("table-uuid"))
    borrow_login(store, url, address)
    return replace(request.origin, url=url, iceberg=address), metadata


def _check_same_table(address: Address, metadata: Json, url: str) -> None:
    if metadata["format-version"] > _FORMAT_VERSION:
        raise Unsupported(
            f"The Iceberg table {url} has format version {metadata['format-version']}. Read it with Spark and append "
            "the rows."
        )
    if address.uuid not in (None, metadata.get("table-uuid")):
        raise Unsupported(
            f"The Iceberg table {url} is not the one that was adopted, which may have been dropped. Nothing was "
            "changed. Adopt it anew, and merge your columns into the new table."
        )


def _read_metadata(store: Store, url: str) -> Json:
    url = url if url.endswith(_ENDINGS) else _hinted(store, url)
    data = store.read(url)
    return dict(json.loads(gzip.decompress(data) if url.endswith((".gz.metadata.json", ".gz")) else data))


def _hinted(store: Store, folder: str) -> str:
    """In a Hadoop catalog, a commit is the next numbered file. The hint is written later, and may lag."""
    if not store.exists(f"{folder}/{_HINT}"):
        raise NotFound(
            f"{folder} has no {_HINT}, so only a catalog knows its latest state. Adopt the table that pyiceberg "
            "loads from there, or one of its metadata files."
        )
    hint = store.read(f"{folder}/{_HINT}").decode().strip()
    if not hint.isdecimal():
        return f"{folder}/metadata/{hint.removesuffix(_ENDINGS[0])}{_ENDINGS[0]}"
    names = (name for name in store.list(f"{folder}/metadata") if name.endswith(_ENDINGS))
    numbered = {
        int(number): name
        for name in names
        if (number := name.partition(".")[0].removeprefix("v")).isdecimal()
    }
    return f"{folder}/metadata/{numbered[max(numbered)]}"


def _listing(request: Request, metadata: Json) -> Listing:
    """As in Spark, an earlier snapshot has the schema that it had then."""
    snapshots = {each["snapshot-id"]: each for each in metadata.get("snapshots") or ()}
    schemas = {each.get("schema-id", 0): each for each in metadata.get("schemas") or [metadata["schema"]]}
    snapshot = snapshots.get(metadata.get("current-snapshot-id"))
    schema_id = metadata.get("current-schema-id", 0)
    if isinstance(request.version, int):
        if (snapshot := snapshots.get(request.version)) is None:
            raise NotFound(
                f"The Iceberg table {request.origin.url} has no snapshot {request.version}. It may have expired."
            )
        schema_id = snapshot.get("schema-id", schema_id)
    columns = Columns(schemas[schema_id])
    live = live_files(request, metadata, snapshot) if snapshot else LiveFiles([], {})
    mapping = json.loads((metadata.get("properties") or {}).get("schema.name-mapping.default", "[]"))
    version = snapshot["snapshot-id"] if snapshot else None
    return Listing(
        live.files,
        fields=columns.fields,
        names_by_id=columns.names_by_id,
        unreadable=columns.unreadable,
        version=version,
        as_read=Footers(columns, mapping, live.partition_ids),
        only_rearranged=partial(_only_rearranged, snapshots, version, request.shown_version),
    )


def _only_rearranged(
    snapshots: Mapping[Any, Json], version: int | None, shown: int | None, deleted_rows: Mapping[str, int]
) -> set[str]:
    """All, if the source has only appended and compacted since the snapshot that the table shows."""
    unseen = dict(snapshots)
    while version != shown and (snapshot := unseen.pop(version, None)):
        if (snapshot.get("summary") or {}).get("operation") not in _HARMLESS:
            return set()
        version = snapshot.get("parent-snapshot-id")
    return set(deleted_rows) if shown is not None and version == shown else set()
