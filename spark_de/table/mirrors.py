"""`publish`: check the arguments, and open the mirror in its format."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec
from tempfile import TemporaryDirectory
from typing import Any

from spark_de.catalog.iceberg import check_installed
from spark_de.errors import InvalidInput, Unsupported
from spark_de.interop.publish import run
from spark_de.interop.publish.run import PublishResult, Request
from spark_de.read.scan.query import Columns
from spark_de.storage import Store
from spark_de.storage.secrets import scrub, secret_values
from spark_de.table.context import Context

_PACKAGES = {"delta": "deltalake", "iceberg": "pyiceberg"}


def publish(
    context: Context,
    target: str | os.PathLike[str],
    format: str | None,
    columns: Columns,
    where: str | None,
    catalog: Any,
    storage_options: Mapping[str, Any] | None,
) -> PublishResult:
    format = str(format or ("delta" if catalog is None else "iceberg")).lower()
    if format not in _PACKAGES:
        raise InvalidInput(f"`format` is {format!r}, but it must be 'delta' or 'iceberg'.")
    if not find_spec(_PACKAGES[format]):
        raise Unsupported(
            f"Publishing to {format.title()} needs {_PACKAGES[format]}: pip install 'spark-de[{format}]'."
        )
    store = context.state().store
    store.check_writable()
    if format == "iceberg":
        return run.publish(
            context.log, _to_iceberg(target, columns, where, catalog, storage_options), context.runner()
        )
    if catalog is not None:
        raise InvalidInput("`catalog` is for Iceberg. A Delta mirror goes by its path.")
    from spark_de.interop.publish.delta import DeltaMirror

    mirror = Store(target, store.options_for(target) if storage_options is None else storage_options)
    with TemporaryDirectory() as scratch:
        request = Request("delta", mirror.root, partial(DeltaMirror, mirror, scratch), columns, where)
        return run.publish(context.log, request, context.runner())


def _to_iceberg(
    target: Any, columns: Columns, where: str | None, catalog: Any, storage_options: object
) -> Request:
    from pyiceberg.catalog import Catalog

    from spark_de.interop.publish.iceberg import IcebergMirror

    if not isinstance(catalog, Catalog):
        raise InvalidInput("An Iceberg mirror needs `catalog`, as pyiceberg.catalog.load_catalog() gives it.")
    if not isinstance(target, str) or "/" in target or not all(target.rpartition(".")):
        raise InvalidInput('An Iceberg mirror goes by its name in the catalog, such as "ml.scores".')
    if storage_options:
        raise InvalidInput("An Iceberg mirror has its catalog's settings. Pass those to load_catalog().")
    return Request("iceberg", target, partial(IcebergMirror, catalog, target), columns, where)


def load_catalog(name: str | None, settings: Mapping[str, str]) -> Any:
    """For the command line."""
    check_installed()
    import pyiceberg.catalog

    try:
        return pyiceberg.catalog.load_catalog(name, **settings)
    except Exception as error:
        cause = scrub(f"{type(error).__name__}: {error}", secret_values(settings))
        raise InvalidInput(f"pyiceberg cannot load the catalog: {cause}") from None
