"""Open an adopted Iceberg table's files as pyiceberg would: with its catalog's settings, or with what that vends.

Only a catalog that the reader has set up is asked, so reading a table contacts no address that it stores.
"""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from spark_de.catalog.iceberg import Address, Settings, load_table, readers_settings
from spark_de.catalog.leases import Lease, leased
from spark_de.storage import Store
from spark_de.storage.confinement import bucket_of, holds
from spark_de.storage.location import Location, parse_root
from spark_de.storage.secrets import is_secret

#: The drivers' names for Iceberg's settings. A later one wins.
_NAMES = {
    "s3": {
        **{
            f"{prefix}.{theirs}": ours
            for prefix in ("client", "s3")
            for theirs, ours in (
                ("access-key-id", "key"),
                ("secret-access-key", "secret"),
                ("session-token", "token"),
                ("region", "region"),
                ("profile-name", "profile"),
            )
        },
        "s3.endpoint": "endpoint_url",
        "s3.path-style-access": "path_style_access",
        "s3.anonymous": "anon",
    },
    "gs": {"gcs.oauth2.token": "token", "gcs.project-id": "project", "gcs.service.host": "endpoint_url"},
    "abfs": {
        f"adls.{name}": name.replace("-", "_")
        for name in (
            *("account-name", "account-key", "sas-token", "connection-string"),
            *("tenant-id", "client-id", "client-secret"),
        )
    },
}
_EXPIRY = re.compile(r"(s3\.session-token|gcs\.oauth2\.token|adls\.sas-token)-expires-at(-ms)?(\..*)?")
#: For credentials that come without an expiry. AWS gives none for less.
_LEAST_SECONDS = 900


@dataclass(frozen=True)
class _Lender:
    location: str
    address: Address
    #: The reader's. They travel to the workers, which may lack pyiceberg's configuration.
    settings: Settings | None

    def login_for(self, place: Location) -> Mapping[str, Any]:
        if self.settings is None:
            return {}
        if any(holds(parse_root(folder)[0], place) for folder in self.address.vended):
            key = json.dumps([self.address, self.settings], default=str)
            return _translated(leased(key, self._fetch), place)
        is_beside = holds(bucket_of(parse_root(self.location)[0]), place)
        return _translated(self.settings, place) if is_beside else {}

    def _fetch(self) -> Lease:
        assert self.settings is not None
        vended = _vended(load_table(self.address, self.settings))
        ends = [int(value) / 1000 for name, value in vended.items() if _EXPIRY.fullmatch(name)]
        return Lease({**self.settings, **vended}, min(ends, default=time.time() + _LEAST_SECONDS))


def borrow_login(store: Store, location: str, address: Address) -> None:
    if address.metadata or parse_root(location)[0].scheme == "file":
        return
    lender = store.lender
    if not isinstance(lender, _Lender) or (lender.location, lender.address) != (location, address):
        store.lender = _Lender(location, address, readers_settings(store, address))


def vended_folders(table: Any) -> list[str]:
    if not any(
        is_secret(name) and any(name.startswith(tuple(own)) for own in _NAMES.values())
        for name in _vended(table)
    ):
        return []
    return list(filter(None, (table.location(), table.properties.get("write.data.path"))))


def _vended(table: Any) -> dict[str, str]:
    """What the catalog has added to the settings for this table's files. The table's own properties do not count."""
    given = (table.catalog.properties, table.properties)
    settings = table.io.properties.items()
    return {name: value for name, value in settings if all(own.get(name) != value for own in given)}


def _translated(settings: Settings, place: Location) -> dict[str, Any]:
    names = _NAMES.get(place.protocol, {})
    found = {ours: settings[theirs] for theirs, ours in names.items() if theirs in settings}
    if for_account := settings.get(f"adls.sas-token.{place.authority.partition('@')[2]}"):
        found["sas_token"] = for_account
    return found
