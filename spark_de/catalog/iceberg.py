"""Find an adopted Iceberg table in its catalog again.

A table stores the catalog's name and address, and never a credential. Whoever writes the table chooses what it stores,
so the reader's own settings for a catalog are never mixed with the stored ones.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

from spark_de.errors import InvalidInput, NotFound, StorageError, Unsupported
from spark_de.storage import Store
from spark_de.storage.hadoop_names import s3_name
from spark_de.storage.options import is_credential
from spark_de.storage.secrets import scrub, secret_values

Settings = Mapping[str, Any]

_TYPES = {
    "RestCatalog": "rest",
    "HiveCatalog": "hive",
    "GlueCatalog": "glue",
    "DynamoDbCatalog": "dynamodb",
    "SqlCatalog": "sql",
    "InMemoryCatalog": "in-memory",
    "BigQueryMetastoreCatalog": "bigquery",
}
#: None of these signs in anywhere, or names code to load.
_STORED = (
    *("type", "uri", "warehouse", "table-name"),
    *("glue.id", "glue.region", "dynamodb.region", "client.region", "gcp.bigquery.project-id"),
)
#: pyiceberg's names for the storage options with which it reads a metadata file.
_FOR_PYICEBERG = {
    "key": "s3.access-key-id",
    "secret": "s3.secret-access-key",
    "token": "s3.session-token",
    "endpoint_url": "s3.endpoint",
    "region": "s3.region",
}
_SQLITE = "sqlite:///"
_FIX = (
    "Give the catalog's settings in the storage option `iceberg_catalog`, or configure it in .pyiceberg.yaml under "
    "its name."
)

_catalogs: dict[tuple[int, str, str], Any] = {}


class Address(NamedTuple):
    """It has either a catalog or `metadata`."""

    #: A table that is dropped and created again has another, and gives its field ids other meanings.
    uuid: str | None = None
    #: The URL of a metadata file, or of a table's folder that has a version hint.
    metadata: str | None = None
    catalog: str = ""
    settings: Settings | None = None
    name: Sequence[str] = ()
    #: The folders for which the catalog vends credentials.
    vended: Sequence[str] = ()


def check_installed() -> None:
    if not find_spec("pyiceberg"):
        raise Unsupported("An Iceberg catalog needs pyiceberg: pip install 'spark-de[iceberg]'.")


def settings_of(catalog: Any) -> dict[str, Any]:
    """All that loads it again. This process goes on using the very object."""
    settings = dict(catalog.properties)
    if "py-catalog-impl" not in settings and (kind := _TYPES.get(type(catalog).__name__)):
        settings["type"] = kind
    uri = settings.get("uri", "")
    if uri.startswith(_SQLITE) and not uri.endswith(":memory:"):
        settings["uri"] = _SQLITE + os.path.abspath(uri.removeprefix(_SQLITE))
    _catalogs[_key(catalog.name, settings)] = catalog
    return settings


def address_of(table: Any) -> Address:
    settings = _to_store(settings_of(table.catalog))
    return Address(catalog=table.catalog.name, settings=settings, name=table.name())


def readers_settings(store: Store, address: Address) -> Settings | None:
    """From the storage options, or else from pyiceberg's configuration."""
    given = store.iceberg_catalog
    if isinstance(given, Mapping):
        return given
    if not find_spec("pyiceberg"):
        return None
    from pyiceberg.utils.config import Config

    configured = Config().get_catalog_config(given or address.catalog)
    if given and not configured:
        raise InvalidInput(f"pyiceberg's configuration has no catalog {given!r}. Check `iceberg_catalog`.")
    return configured


def find_table(store: Store, address: Address) -> Any:
    if settings := readers_settings(store, address):
        return load_table(address, settings)
    login = {_FOR_PYICEBERG.get(s3_name(name)): value for name, value in store.options.items()}
    stored = {**_to_store(address.settings or {}), "init_catalog_tables": "false"}
    return load_table(address, stored | {name: value for name, value in login.items() if name})


def load_table(address: Address, settings: Settings) -> Any:
    check_installed()
    from pyiceberg.catalog import load_catalog
    from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError

    label = f"{'.'.join(address.name)} in the Iceberg catalog {address.catalog!r}"
    key = _key(address.catalog, settings)
    try:
        if key not in _catalogs:
            _catalogs[key] = load_catalog(address.catalog, **settings)
        return _catalogs[key].load_table(tuple(address.name))
    except (NoSuchTableError, NoSuchNamespaceError):
        raise NotFound(f"There is no table {label}. Was it dropped or renamed? If not: {_FIX}") from None
    except Exception as error:  # each catalog has its own, which may quote a credential
        cause = scrub(f"{type(error).__name__}: {error}", secret_values(settings))
        raise StorageError(f"Cannot load {label} ({cause}). {_FIX}") from None


def _to_store(settings: Settings) -> dict[str, str]:
    texts = {name: str(settings[name]) for name in _STORED if name in settings}
    return {name: text for name, text in texts.items() if not is_credential(name, text)}


def _key(name: str, settings: Settings) -> tuple[int, str, str]:
    """Connections die in a fork."""
    return os.getpid(), name, json.dumps(dict(settings), sort_keys=True, default=str)
