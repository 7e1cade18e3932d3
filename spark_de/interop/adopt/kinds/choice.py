"""Tell which kind a source is, and have that list it."""

from __future__ import annotations

import os
from typing import Any

from spark_de.catalog.iceberg import Address, address_of
from spark_de.errors import InvalidInput, unknown_name
from spark_de.format.metadata.adopted import LINKED, MEDIA, SHARDS
from spark_de.interop.adopt.kinds import delta, folder, hub, iceberg, media, shards
from spark_de.interop.adopt.kinds.request import Request
from spark_de.interop.adopt.listing import Listing
from spark_de.interop.adopt.record import Origin
from spark_de.storage import Store
from spark_de.storage.location import HUB

_ICEBERG = "iceberg"
FORMATS = ("parquet", "delta", _ICEBERG, *LINKED)


def is_in_catalog(source: Any) -> bool:
    """Whether it is a pyiceberg table, and no static one."""
    return _is_pyicebergs(source) and type(source.catalog).__name__ != "NoopCatalog"


def _is_pyicebergs(source: Any) -> bool:
    return any(
        each.__module__ == "pyiceberg.table" and each.__name__ == "Table" for each in type(source).mro()
    )


def new_origin(store: Store, source: Any, format: str | None) -> Origin:
    """It has no columns yet."""
    format = None if format is None else str(format).lower()
    if format not in (None, *FORMATS):
        raise unknown_name("format", str(format), FORMATS)
    if _is_pyicebergs(source):
        if format not in (None, _ICEBERG):
            raise InvalidInput(f"The source is an Iceberg table, but `format` is {format!r}. Leave that out.")
        address = address_of(source) if is_in_catalog(source) else Address(metadata=source.metadata_location)
        return Origin(Store(source.location()).root, format=_ICEBERG, iceberg=address)
    if not isinstance(source, str | os.PathLike):
        raise InvalidInput(
            f"The source must be a path, a URL or a pyiceberg table, not {type(source).__name__}."
        )
    url = Store(source).root
    if url.startswith(f"{HUB}://"):
        if format not in (None, "parquet"):
            raise InvalidInput(
                "Of a Hugging Face data set, only Parquet files can be adopted. Leave `format` out."
            )
        return Origin(url, format=HUB)
    if format in LINKED:
        return Origin(url, format=format)
    is_delta = delta.is_delta(store, url)  # one with UniForm has Iceberg's metadata too
    if format == _ICEBERG or (format is None and not is_delta and iceberg.is_iceberg(store, url)):
        return Origin(url, format=_ICEBERG, iceberg=Address(metadata=url))
    if format and (format == "delta") != is_delta:
        has = "has no" if format == "delta" else "has a"
        raise InvalidInput(
            f"`format` is {format!r}, but {url} {has} Delta log. Check the path and the format."
        )
    return Origin(url)


def list_source(request: Request) -> tuple[Origin, Listing]:
    """An Iceberg table may have moved."""
    store, origin, version = request.store, request.origin, request.version
    if origin.format == _ICEBERG:
        return iceberg.list_iceberg(request)
    if origin.format == HUB:
        return origin, hub.list_hub(request)
    if origin.format not in (None, *LINKED):
        raise InvalidInput(
            f"This release cannot follow a source of the format {origin.format!r}. Upgrade spark-de."
        )
    if origin.format is None and delta.is_delta(store, origin.url):
        if isinstance(version, str):
            raise InvalidInput(f"`source_version` is the number of a Delta version, not {version!r}.")
        return origin, delta.list_delta(store, origin.url, version)
    if version is not None:
        raise InvalidInput(
            f"{origin.url} is no Delta table, so it has no versions. Leave `source_version` out."
        )
    if origin.format == MEDIA:
        return origin, media.list_media(request)
    if origin.format == SHARDS:
        return origin, shards.list_shards(request)
    return origin, folder.list_folder(store, origin.url, {each.file.url for each in request.known})
