"""A catalog's location and options, under Paimon's own names."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from spark_de.errors import InvalidInput, Unsupported, unknown_name
from spark_de.format.options import as_text, flag
from spark_de.storage.hadoop_names import is_hadoop_name
from spark_de.storage.secrets import scrub, secret_values

T = TypeVar("T")

_KINDS = ("filesystem", "hive", "rest", "jdbc")
_COMMON = ("type", "metastore", "uri", "warehouse", "default-database", "defaultDatabase", "case-sensitive")
#: Options that tune only Java's own caches, pools and Flink's planner.
_JAVAS_OWN = re.compile(
    r"(local-|io-)?cache[.-].*|client-pool-.*|file-io\.allow-cache|resolving-file-io\.enabled"
    r"|format-table\.enabled|catalog-options-table\.enabled|disable-create-table-in-default-db"
)
_TABLE_DEFAULT = "table-default."


@dataclass(frozen=True)
class Settings:
    """Everything that opens a catalog again, in a worker too."""

    location: str = field(repr=False)
    options: Mapping[str, str] = field(repr=False)
    given_storage_options: Mapping[str, Any] = field(repr=False)

    @classmethod
    def of(
        cls,
        location: str | os.PathLike[str],
        options: Mapping[str, object] | None,
        storage_options: Mapping[str, Any] | None,
    ) -> Settings:
        if not isinstance(location, str | os.PathLike):
            raise InvalidInput("A catalog's location is a warehouse folder, http(s)://... or jdbc:...")
        for what, given in (("options", options), ("storage_options", storage_options)):
            if not isinstance(given, Mapping | None):
                raise InvalidInput(f"`{what}` must be a dict of option names and values.")
        return cls(os.fspath(location), as_text(options or {}), dict(storage_options or {}))

    @property
    def kind(self) -> str:
        """Paimon's `metastore`."""
        scheme = self.location.partition(":")[0].lower()
        implied = {"http": "rest", "https": "rest", "jdbc": "jdbc", "thrift": "hive"}.get(scheme)
        stated = self.options.get("metastore", implied or "filesystem").lower()
        if stated not in _KINDS:
            raise unknown_name("kind of metastore", stated, _KINDS)
        if stated != (implied or "filesystem") and (implied or stated != "hive"):
            raise InvalidInput(
                f"`metastore` is {stated!r}, but {self.shown} is not such a catalog. The location of a REST or "
                "JDBC catalog is its `uri`, and that of the others their warehouse folder."
            )
        return stated

    @property
    def shown(self) -> str:
        """The location, without credentials."""
        return scrub(self.location).partition("?")[0]

    @property
    def default_database(self) -> str:
        return self.options.get("default-database") or self.options.get("defaultDatabase") or "default"

    @property
    def table_defaults(self) -> dict[str, str]:
        return self.prefixed(_TABLE_DEFAULT)

    @property
    def storage_options(self) -> dict[str, Any]:
        """Paimon gives a file system's settings among the catalog's."""
        return {**storage_options_in(self.options), **self.given_storage_options}

    def parsed(self, option: str, default: str, parse: Callable[[str], T]) -> T:
        text = self.options.get(option, default)
        try:
            return parse(text)
        except ValueError as error:
            raise InvalidInput(
                f"The catalog option `{option}` is {text!r}, but it must be {error}."
            ) from None

    def prefixed(self, prefix: str) -> dict[str, str]:
        return {
            key.removeprefix(prefix): text for key, text in self.options.items() if key.startswith(prefix)
        }

    def with_storage_options(self, more: Mapping[str, Any]) -> Settings:
        return replace(self, given_storage_options={**self.given_storage_options, **more})

    def check_known(self, *own: str) -> None:
        """Refuse an option that would be ignored. One of `own` that ends in a dot is a prefix."""
        if not self.parsed("case-sensitive", "true", flag):
            raise Unsupported(
                "spark-de always tells the letter cases of table names apart. Leave out `case-sensitive`."
            )
        known = (*_COMMON, _TABLE_DEFAULT, *own)
        prefixes = tuple(each for each in known if each.endswith("."))
        for key in self.options:
            is_known = key in known or key.startswith(prefixes)
            if not (is_known or _JAVAS_OWN.fullmatch(key) or is_hadoop_name(key)):
                raise unknown_name(f"option of a {self.kind} catalog named", key, known)

    def check_location(self, option: str) -> None:
        """Pasted settings may repeat the location, but not contradict it."""
        if self.options.get(option, self.location).rstrip("/") != self.location.rstrip("/"):
            raise InvalidInput(f"The option `{option}` differs from the location {self.shown}. Leave it out.")

    def scrub(self, text: str) -> str:
        credentials = {key: value for key, value in self.options.items() if _is_credential(key)}
        return scrub(text, secret_values(credentials))


def storage_options_in(options: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in options.items() if is_hadoop_name(key)}


def _is_credential(key: str) -> bool:
    """Some options only sound secret, and their values are common words."""
    return key not in ("catalog-key", "token.provider", "dlf.token-loader", "lock-key-max-length")
