"""The databases and tables of a REST catalog."""

from __future__ import annotations

from spark_de.catalog.names import Name
from spark_de.catalog.registry import Registry
from spark_de.catalog.rest import auth
from spark_de.catalog.rest.client import Client, Missing, Taken
from spark_de.catalog.rest.log import RestLog, identifier
from spark_de.catalog.settings import Settings


class RestRegistry(Registry):
    def __init__(self, settings: Settings) -> None:
        settings.check_known(*auth.OPTIONS, "header.", "prefix", "data-token.enabled", "dlf.oss-endpoint")
        settings.check_location("uri")
        super().__init__(settings)
        self.client = Client(settings)

    def databases(self) -> list[str]:
        return self.client.listed("databases")

    def has_database(self, database: str) -> bool:
        try:
            self.client.get("databases", database)
        except Missing:
            return False
        return True

    def create_database(self, database: str) -> bool:
        if self.has_database(database):  # its user may have no right to create one
            return False
        try:
            self.client.post("databases", body={"name": database, "options": {}})
        except Taken:
            return False
        return True

    def drop_database(self, database: str) -> None:
        self.client.delete("databases", database)

    def tables(self, database: str) -> list[str]:
        try:
            names = self.client.listed("databases", database, "tables")
        except Missing:
            return []
        return sorted({name.partition("$")[0] for name in names})  # a server may list each branch too

    def log(self, name: Name, branch: str | None) -> RestLog:
        return RestLog(self, name, self.client, branch)

    def rename(self, old: Name, new: Name) -> None:
        self.client.post("tables", "rename", body={"source": identifier(old), "destination": identifier(new)})
