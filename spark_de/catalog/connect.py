"""Open a catalog of any kind, and a table by its path or its name."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from spark_de.catalog.folder import FolderLog
from spark_de.catalog.log import Log
from spark_de.catalog.names import parse_name
from spark_de.catalog.registry import Registry
from spark_de.catalog.settings import Settings
from spark_de.catalog.warehouse import Warehouse
from spark_de.errors import InvalidInput
from spark_de.storage import Store


def open_registry(settings: Settings) -> Registry:
    """The clients are imported late, so that a table at a path opens quickly."""
    if settings.kind == "rest":
        from spark_de.catalog.rest.registry import RestRegistry

        return RestRegistry(settings)
    if settings.kind == "jdbc":
        from spark_de.catalog.jdbc.registry import JdbcRegistry

        return JdbcRegistry(settings)
    return Warehouse(settings)


def open_log(
    place: str | os.PathLike[str] | Sequence[str],
    branch: str | None,
    storage_options: Mapping[str, Any] | None,
    registry: Registry | None,
) -> Log:
    """`place` is a name, or its parts, if there is a registry, and otherwise a path. No table need be there."""
    if registry is None:
        return FolderLog(Store(place, storage_options), branch)  # type: ignore[arg-type]
    if storage_options and storage_options != registry.settings.given_storage_options:
        registry = open_registry(registry.settings.with_storage_options(storage_options))
    name, named_branch = parse_name(place, registry.settings.default_database)  # type: ignore[arg-type]
    if branch is not None and named_branch not in (None, branch):
        raise InvalidInput(
            f"The name says the branch {named_branch!r}, but `branch` is {branch!r}. Give one."
        )
    return registry.log(name, named_branch if branch is None else branch)
