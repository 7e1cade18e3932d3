"""Connections to the database that a `jdbc:` URI names, through Python's own drivers."""

from __future__ import annotations

import os
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import parse_qsl

from spark_de.catalog.settings import Settings
from spark_de.errors import InvalidInput, StorageError, Unsupported, unknown_name

#: The Java driver's names, and libpq's.
_POSTGRES_NAMES = {
    **{
        name: name
        for name in ("user", "password", "sslmode", "sslcert", "sslkey", "sslpassword", "sslrootcert")
    },
    "options": "options",
    "connectTimeout": "connect_timeout",
    "ApplicationName": "application_name",
}


class Session:
    """One connection. Each statement commits at once, and `?` marks its arguments."""

    def __init__(self, connection: Any, marker: str) -> None:
        self._connection = connection
        self._marker = marker

    def rows(self, statement: str, *arguments: object) -> list[tuple[Any, ...]]:
        return self._execute(statement, arguments).fetchall()

    def change(self, statement: str, *arguments: object) -> int:
        """How many rows it changed."""
        return self._execute(statement, arguments).rowcount

    def _execute(self, statement: str, arguments: tuple[object, ...]) -> Any:
        return self._connection.execute(statement.replace("?", self._marker), arguments)


class Database(ABC):
    """Picklable: it holds no connection."""

    #: SQL for the age in seconds of a lock's row, as Java's dialect has it.
    lock_age: str
    #: SQL that gives a row if the table that is its argument exists.
    find_table: str
    _marker: str

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        #: The URI, as it holds in any working directory.
        self.location = settings.location

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def _driver_error(self) -> type[Exception]: ...

    @contextmanager
    def session(self) -> Iterator[Session]:
        driver_error = self._driver_error()
        try:
            with closing(self._connect()) as connection:
                yield Session(connection, self._marker)
        except driver_error as error:
            reason = self.settings.scrub(" ".join(str(error).split()))
            raise StorageError(f"Cannot use the catalog {self.settings.shown}: {reason}") from None


class _Sqlite(Database):
    lock_age = "strftime('%s', 'now') - strftime('%s', acquired_at)"
    find_table = "SELECT 1 FROM sqlite_master WHERE name = ?"
    _marker = "?"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        path = settings.location.split(":", 2)[2].removeprefix("file:")
        if not path or path.startswith(":") or "?" in path:
            raise InvalidInput(
                f"{settings.shown} must name a file and nothing else, as in jdbc:sqlite:/data/names.db."
            )
        self._path = os.path.abspath(path)
        self.location = f"jdbc:sqlite:{self._path}"

    def _connect(self) -> Any:
        return sqlite3.connect(self._path, timeout=60, isolation_level=None)

    def _driver_error(self) -> type[Exception]:
        return sqlite3.Error


class _Postgres(Database):
    lock_age = "EXTRACT(EPOCH FROM AGE(NOW(), acquired_at))"
    find_table = "SELECT 1 WHERE to_regclass(?) IS NOT NULL"
    _marker = "%s"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        address, _, query = settings.location.partition(":")[2].partition("?")
        self._address = address if "//" in address else address.replace(":", "://localhost/", 1)
        given = settings.prefixed("jdbc.") | dict(parse_qsl(query))
        self._schema = given.pop("currentSchema", None)
        self._arguments = {"connect_timeout": "10"}
        if given.pop("ssl", "false").lower() != "false":
            self._arguments["sslmode"] = "verify-full"
        for name, value in given.items():
            if name not in _POSTGRES_NAMES:
                raise unknown_name("PostgreSQL setting", name, (*_POSTGRES_NAMES, "ssl", "currentSchema"))
            self._arguments[_POSTGRES_NAMES[name]] = value

    def _connect(self) -> Any:
        from tzlocal import get_localzone_name

        connection = _psycopg().connect(self._address, autocommit=True, **self._arguments)
        # A lock's time is stored without a zone, and Java's driver sets its machine's.
        for name, value in (("TimeZone", get_localzone_name()), ("search_path", self._schema)):
            if value:
                connection.execute("SELECT set_config(%s, %s, false)", (name, value))
        return connection

    def _driver_error(self) -> type[Exception]:
        return _psycopg().Error


def _psycopg() -> Any:
    try:
        import psycopg
    except ImportError:
        raise Unsupported(
            "The driver for PostgreSQL is not installed here: pip install 'spark-de[postgres]'"
        ) from None
    return psycopg


def open_database(settings: Settings) -> Database:
    parts = settings.location.split(":", 2)
    kinds = {"sqlite": _Sqlite, "postgresql": _Postgres}
    if len(parts) < 3 or parts[1] not in kinds:
        raise Unsupported(
            f"{settings.shown} is not supported. A JDBC catalog is jdbc:postgresql: or jdbc:sqlite:."
        )
    return kinds[parts[1]](settings)
