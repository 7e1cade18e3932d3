"""Match the functions that a refresh is given with those that tables have declared."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from types import ModuleType
from typing import Any

from spark_de.backfill.calls import modules
from spark_de.backfill.calls.digest import name_of
from spark_de.errors import InvalidInput

Code = Callable[..., Any]
Given = Mapping[Any, Code] | Iterable[Code] | ModuleType | Code | None


class Functions:
    """A table names a function, and never chooses one that its user has not offered."""

    def __init__(self, given: Given) -> None:
        #: Each with the columns that it is for, or None for any.
        self._offers: list[tuple[set[str] | None, Code]]
        if isinstance(given, ModuleType):
            self._offers = [(None, code) for code in _in_module(given)]
        elif isinstance(given, Mapping):
            self._offers = [(_columns(key), code) for key, code in given.items()]
        else:
            self._offers = [(None, code) for code in _listed(given)]
        if wrong := [code for _, code in self._offers if not callable(code)]:
            raise InvalidInput(
                f"Give the functions as a list, a module, or a dict by column, not {wrong[0]!r:.80}."
            )
        self._unused = set() if isinstance(given, ModuleType) else set(range(len(self._offers)))

    def find(self, name: str, columns: Collection[str]) -> Code | None:
        """The function that is declared under this name for some columns."""
        wanted = set(map(str.lower, columns))
        found = {}
        for place, (own, code) in enumerate(self._offers):
            if name_of(code) == name and (own is None or own & wanted):
                found[id(code)] = code
                self._unused.discard(place)
        if len(found) > 1:
            raise InvalidInput(
                f"{len(found)} of the functions are called `{name}`, as a class and its instances are. Pass a dict by "
                "column, or list the right one in the module's __all__."
            )
        return next(iter(found.values()), None)

    def check_all_used(self, declared: Iterable[str]) -> None:
        for place in sorted(self._unused):
            columns, code = self._offers[place]
            use = f" for `{min(columns)}`" if columns else ""
            raise InvalidInput(
                f"No function called `{name_of(code)}` is declared{use}, in this table or its parents. "
                f"The declared ones are: {', '.join(sorted(set(declared))) or 'none'}."
            )


def _listed(given: Any) -> list[Code]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _columns(key: object) -> set[str]:
    return {str(each).lower() for each in (key if isinstance(key, tuple) else [key])}


def _in_module(module: ModuleType) -> list[Code]:
    """Without `__all__`, its own and its user's. A table could name `system`, which a module may have imported."""
    if hasattr(module, "__all__"):
        return [code for name in module.__all__ if callable(code := getattr(module, name))]
    home = modules.package_of(module.__name__)

    def is_users(code: Any) -> bool:
        package = modules.package_of(getattr(getattr(code, "func", code), "__module__", None))
        return package == home or not (modules.is_standard(package) or modules.is_installed(package))

    return [
        code
        for name, code in vars(module).items()
        if callable(code) and not name.startswith("__") and is_users(code)
    ]
