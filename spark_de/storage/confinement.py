"""Where the paths in a remote table may lead. Whoever can write a table chooses them, but its reader opens them."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from spark_de.errors import Error
from spark_de.storage import volumes
from spark_de.storage.location import HUB, OBJECT_STORES, Location, is_absolute, parse


def bucket_of(place: Location) -> Location:
    """The bucket, container, cluster or volume that holds a place."""
    if place.scheme != "file":
        return replace(place, path="")
    volume = place.path.removeprefix(volumes.ROOT).split("/")[:3]
    return replace(place, path=volumes.ROOT + "/".join(volume))


def holds(folder: Location, place: Location) -> bool:
    """A server or a mount may resolve `..`, so a path with one lies nowhere."""
    is_same_store = (folder.protocol, folder.authority) == (place.protocol, place.authority)
    is_below = f"{place.path}/".startswith(f"{folder.path.rstrip('/')}/")
    return is_same_store and is_below and ".." not in place.path.split("/")


def owners_buckets(table: Location, named: Iterable[str]) -> set[Location]:
    """The buckets of the places that a table's owner has named. A reader's own machine is not the owner's to name."""
    found = set()
    for text in filter(is_absolute, named):
        with suppress(Error):
            place = parse(text)[0]
            if place.scheme == "file":
                is_shared = table.scheme == "file" and place.path.startswith(volumes.ROOT)
            else:
                is_shared = place.protocol in (*OBJECT_STORES, "hdfs", HUB, table.protocol)
            if is_shared:
                found.add(bucket_of(place))
    return found
