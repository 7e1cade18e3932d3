"""Tell which names are Paimon tables, and where those lie."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote, urlsplit
from weakref import WeakKeyDictionary

from spark_de.catalog.log import Log
from spark_de.catalog.names import parse_name
from spark_de.errors import InvalidInput, Unsupported
from spark_de.format.ddl import parse_path
from spark_de.ops.system_tables import split_name
from spark_de.read.state import Version
from spark_de.spark import versions
from spark_de.spark.source import catalog as sparks
from spark_de.spark.source import settings
from spark_de.spark.unextended import unextended
from spark_de.table.catalog import Catalog, registry_of
from spark_de.table.context import context_of
from spark_de.table.table import Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

FORMAT = "paimon_de"
PAIMON = "paimon"
WAREHOUSE_SETTING = "spark.paimon_de.warehouse"

_BRANCH = "$branch_"


class Place(NamedTuple):
    """A table by its path, or by its database and name in the catalog."""

    table: str | tuple[str, str]
    branch: str | None = None
    system: str | None = None

    def writable(self) -> Place:
        if self.system:
            raise InvalidInput(f"${self.system} is a system table, which can only be read.")
        return self


class Current(NamedTuple):
    """What USE has chosen. After `USE paimon`, new tables and databases are ours without saying so."""

    database: str | None = None
    is_paimon: bool = False


#: The extended sessions, each with the catalog that it was given.
extended: WeakKeyDictionary[SparkSession, Catalog | None] = WeakKeyDictionary()
#: By session, and by the catalog's location.
_current: WeakKeyDictionary[SparkSession, dict[str, Current]] = WeakKeyDictionary()


class Tables:
    """paimon_de.`/path`, or [paimon.][db.]table in a catalog. `table$branch_b` is a branch.

    `takes_all` is for `de.sql`, where a new table goes to the catalog that the user gave, if there is one.
    """

    def __init__(
        self,
        spark: SparkSession,
        catalog: Catalog | None = None,
        storage_options: Mapping[str, Any] | None = None,
        *,
        takes_all: bool = False,
    ) -> None:
        self.spark = spark
        self.storage_options = storage_options
        #: DataFrames that a statement may name.
        self.frames: dict[str, DataFrame] = {}
        self._given = catalog or extended.get(spark)
        self._takes_all = takes_all
        self._fixed: Current | None = None
        self._found: dict[tuple[str, ...], Place | None] = {}

    def forget(self) -> None:
        """After a statement, which may have changed any name or setting."""
        self._found.clear()
        for name in ("_settings", "_chosen", "catalog", "database", "sparks_database"):
            vars(self).pop(name, None)

    def fixed(self) -> Tables:
        """A copy for which no later USE changes the database of a bare name."""
        tables = Tables(self.spark, self.catalog, self.storage_options, takes_all=self._takes_all)
        tables.frames = dict(self.frames)
        tables._fixed = self.current._replace(database=self.database) if self.catalog else self.current
        return tables

    # The catalog

    @cached_property
    def _chosen(self) -> Catalog | None:
        folder = None if self._given else versions.setting(self.spark, WAREHOUSE_SETTING)
        return Catalog(folder, storage_options=self.storage_options) if folder else self._given

    @cached_property
    def catalog(self) -> Catalog | None:
        """An extended session that was given none uses Spark's warehouse folder, if that is local."""
        if self._chosen or self.spark not in extended:
            return self._chosen
        folder = urlsplit(versions.setting(self.spark, "spark.sql.warehouse.dir") or "")
        return Catalog(unquote(folder.path)) if folder.scheme == "file" else None

    def needed_catalog(self) -> Catalog:
        if self.catalog is None:
            raise InvalidInput(
                f"A table name needs a catalog. Pass `catalog` or `warehouse`, set {WAREHOUSE_SETTING}, or name the "
                f"table by its path: {FORMAT}.`/path`."
            )
        return self.catalog

    @property
    def current(self) -> Current:
        if self._fixed:
            return self._fixed
        chosen = _current.get(self.spark)
        return chosen.get(repr(self.catalog), Current()) if chosen else Current()

    @current.setter
    def current(self, chosen: Current) -> None:
        _current.setdefault(self.spark, {})[repr(self.catalog)] = chosen

    @cached_property
    def database(self) -> str:
        """That of a name with one part."""
        if self.current.database:
            return self.current.database
        if self.spark in extended and not self.is_only_catalog and self.sparks_database != "default":
            return self.sparks_database
        return self.needed_catalog().default_database

    @cached_property
    def sparks_database(self) -> str:
        return unextended(self.spark).catalog.currentDatabase()

    @property
    def has_left_spark(self) -> bool:
        """Whether USE chose a database that Spark could not follow to. Spark's own current one is then stale."""
        current = self.current
        return current.is_paimon or (
            current.database is not None and current.database.lower() != self.sparks_database.lower()
        )

    def not_sparks(self, parts: Sequence[str]) -> Unsupported:
        return Unsupported(
            f"Spark cannot find or keep {'.'.join(parts)} in a Paimon database, which holds only Paimon tables. "
            "Write the name with one of Spark's databases."
        )

    def names_here(self) -> list[str]:
        """The tables of the current database."""
        return registry_of(self.catalog).tables(self.database) if self.catalog else []

    @property
    def is_only_catalog(self) -> bool:
        return self.current.is_paimon or (self._takes_all and self._chosen is not None)

    @property
    def stands_in_for_paimon(self) -> bool:
        """Whether `paimon` means us, as a catalog and as a format."""
        if self._takes_all and self._chosen is not None:
            return True
        return self.catalog is not None and not self._has_javas_catalog

    @property
    def takes_sys(self) -> bool:
        """Whether a bare `sys` means our procedures and functions."""
        return self._takes_all or not self._has_javas_catalog

    @property
    def _has_javas_catalog(self) -> bool:
        return versions.setting(self.spark, f"spark.sql.catalog.{PAIMON}") is not None

    def is_prefix(self, part: str) -> bool:
        return part.lower() == FORMAT or (part.lower() == PAIMON and self.stands_in_for_paimon)

    def has_database(self, name: str) -> bool:
        return self.catalog is not None and name in self.catalog.databases()

    # Names

    def place(self, parts: Sequence[str]) -> Place | None:
        """Where a table of this name would lie."""
        if self._is_path(parts):
            path, system = split_name(parts[1])
            path, _, branch = path.partition(_BRANCH)
            return Place(path, branch or None, system)
        if self._is_explicit(parts):
            return self._named(parts[1:])
        if self.catalog is not None and len(parts) <= 2:
            with suppress(InvalidInput):
                return self._named(parts)
        return None

    def _is_path(self, parts: Sequence[str]) -> bool:
        return len(parts) == 2 and (
            parts[0].lower() == FORMAT or ("/" in parts[1] and self.is_prefix(parts[0]))
        )

    def _is_explicit(self, parts: Sequence[str]) -> bool:
        return self._is_path(parts) or (len(parts) == 3 and self.is_prefix(parts[0]))

    def _named(self, parts: Sequence[str]) -> Place:
        self.needed_catalog()
        match = re.fullmatch(r"(?s)(.*?)(?:\$(?!branch_)(\w+))?", parts[-1])
        assert match is not None
        name, branch = parse_name([*(parts[:-1] or [self.database]), match[1]], "")
        return Place(name, branch, match[2] and match[2].lower())

    def find(self, parts: Sequence[str]) -> Place | None:
        """The Paimon table that a name stands for; None leaves the name to Spark."""
        key = tuple(parts)
        if key not in self._found:
            self._found[key] = self._find(parts)
        return self._found[key]

    def _find(self, parts: Sequence[str]) -> Place | None:
        place = self.place(parts)
        if self._is_explicit(parts):
            return place
        if len(parts) == 1 and self.has_left_spark:
            return None if sparks.is_temporary(self.spark, parts) else place or self._named(parts)
        # A bare name is first of all one of Spark's views or tables.
        if place and self.exists(place) and (len(parts) > 1 or not sparks.knows(self.spark, parts)):
            return place
        registered = sparks.registered(self.spark, parts)
        return registered and Place(*registered)

    def find_in_text(self, text: str) -> Place | None:
        """For a name or a path that is given as a string."""
        if "/" in text and not text.lower().startswith(f"{FORMAT}."):
            place = Place(text)
            return place if self.exists(place) else None
        with suppress(InvalidInput):
            parts = parse_path(text)
            return self.find(parts)
        return None

    def needed_in_text(self, text: object) -> Place:
        if not isinstance(text, str):
            raise InvalidInput(f"A table is given as text, such as 'db.table', not as {text!r}.")
        if place := self.find_in_text(text):
            return place
        place = Place(text) if "/" in text else self.place(parse_path(text))
        if place is None:
            raise InvalidInput(f"{text!r} is not a Paimon table. Give its path, or pass `catalog`.")
        raise self.log(place).no_table()

    def claims(self, parts: Sequence[str]) -> bool:
        """Whether a new table of this name is ours though it names no format."""
        if self._is_explicit(parts):
            return True
        place = self.place(parts)
        if place is None:
            return False
        database = place.table[0]
        return self.is_only_catalog or (
            self.has_database(database) and not sparks.has_database(self.spark, database)
        )

    def new_place(self, parts: Sequence[str]) -> Place:
        """For a table that is to be created in the catalog."""
        if self._is_explicit(parts):
            return (self.place(parts) or self._named(parts)).writable()
        place = self._named(parts).writable()
        if not self.is_only_catalog and not self.exists(place):
            self.check_free(parts)
        return place

    def check_free(self, parts: Sequence[str]) -> None:
        if sparks.knows(self.spark, parts):
            raise InvalidInput(
                f"Spark already has a table or view {'.'.join(parts)}. Drop it, or choose another name."
            )

    # Tables

    def log(self, place: Place) -> Log:
        """Without the session's settings."""
        return context_of(self._table(place)).log

    def open(self, place: Place) -> Table:
        table = self._table(place)
        context_of(table).log = settings.applied(context_of(table).log, self.settings(table))
        return table

    def _table(self, place: Place) -> Table:
        return Table(
            place.table,  # type: ignore[arg-type]
            spark=self.spark,
            storage_options=self.storage_options,
            branch=place.branch,
            catalog=None if isinstance(place.table, str) else self.catalog,
        )

    def exists(self, place: Place) -> bool:
        return bool(self.log(place._replace(branch=None)).schema_ids())

    @cached_property
    def _settings(self) -> dict[str, str]:
        return settings.of_session(self.spark)

    def settings(self, table: Table) -> dict[str, str]:
        return settings.of_table(self._settings, context_of(table).log)

    def pinned(self, table: Table) -> Version:
        """The version that the session's settings choose."""
        chosen = self.settings(table)
        return (
            settings.version(context_of(table).log, chosen, versions.time_zone(self.spark))
            if chosen
            else None
        )

    def merges_schema(self, table: Table) -> bool:
        return settings.merges_schema(self.settings(table), table.options)
