"""The names of databases and tables. Each becomes a folder, so it may not lead anywhere else."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from spark_de.errors import InvalidInput
from spark_de.format.ddl import parse_path
from spark_de.format.types import quote

#: What Spark users write before a database: the name of Paimon's catalog, or of our format.
_CATALOGS = ("paimon", "paimon_de")
_BRANCH = "$branch_"
_SYSTEM_DATABASE = "sys"


class Name(NamedTuple):
    database: str
    table: str

    def __str__(self) -> str:
        return ".".join(part if re.fullmatch(r"[\w-]+", part) else quote(part) for part in self)


def parse_name(given: str | Sequence[str], default_database: str) -> tuple[Name, str | None]:
    """`[paimon.][database.]table[$branch_name]`, or its parts, as a name and a branch."""
    if not isinstance(given, str | list | tuple) or (isinstance(given, str) and "/" in given):
        raise InvalidInput(
            f"{str(given)!r} is not a table name such as 'ml.reviews'. A path is opened without a catalog."
        )
    parts = parse_path(given) if isinstance(given, str) else list(given)
    if len(parts) == 3 and parts[0].lower() in _CATALOGS:
        del parts[0]
    if len(parts) == 1:
        parts.insert(0, default_database)
    if len(parts) != 2:
        raise InvalidInput(
            f"{given!r} has too many parts. Write database.table, with back-ticks around a dot."
        )
    table, has_branch, branch = parts[1].partition(_BRANCH)
    name = Name(check_database(parts[0]), _checked("table", table))
    return name, branch if has_branch else None


def check_database(name: str) -> str:
    if name == _SYSTEM_DATABASE:
        raise InvalidInput("Paimon keeps the database `sys` for itself. Choose another name.")
    return _checked("database", name)


def _checked(what: str, name: str) -> str:
    if not isinstance(name, str) or re.search(r"[/\\$:\x00-\x1f]|^[.\s]*$", name):
        raise InvalidInput(
            f"{name!r} cannot name a {what}. Use text without slashes, `$`, `:` or control characters."
        )
    return name


def warn_if_name(path: object, stacklevel: int) -> None:
    """For a call that is about to make a folder. `stacklevel` is as for that call's own warning."""
    if isinstance(path, str) and re.fullmatch(r"\w+(\.\w+){1,2}", path) and not os.path.exists(path):
        warnings.warn(
            f"{path!r} looks like a table name, but without a catalog it is the folder {os.path.abspath(path)}. "
            f"For a name, give a catalog: de.Catalog(warehouse), or --catalog. For the folder, write './{path}'.",
            stacklevel=stacklevel + 1,
        )
