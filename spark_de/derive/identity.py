"""Tell whether a function is the one that made a checkpoint. Only a digest is ever stored."""

from __future__ import annotations

import hashlib
import logging
import pickle
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_CLASS_NOISE = {"__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__", "__slotnames__"}
_CLASS_NOISE |= {"_abc_impl", "__dataclass_fields__", "__dataclass_params__", "__annotations__"}


def identify(code: Any) -> str | None:
    """A digest of the code and of every value it captures; None if one of them cannot be inspected.

    An installed library counts by its name and version.
    """
    try:
        return _digest(code, [])
    except Exception:
        return None


def name_of(code: Any) -> str:
    while not hasattr(code, "__name__") and hasattr(code, "func"):
        code = code.func
    return str(getattr(code, "__name__", type(code).__name__))


def _digest(value: Any, enclosing: list[Any]) -> str:
    walker = _Walker(enclosing)
    walker.dump(value)
    return walker.sink.digest.hexdigest()


class _Sink:
    def __init__(self) -> None:
        self.digest = hashlib.sha256()

    def write(self, data: Any) -> None:
        self.digest.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


class _Walker(pickle.Pickler):
    """Pickle walks the values. What it would write by name, or in no fixed order, is described instead."""

    def __init__(self, seen: list[Any]) -> None:
        self.sink, self._seen = _Sink(), seen
        super().__init__(self.sink, 5)
        self.fast = True  # no memo, which would tell equal values from identical ones

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, set | frozenset):
            return ",".join(sorted(_digest(each, list(self._seen)) for each in value))
        if isinstance(value, logging.Logger):
            return value.name
        if not isinstance(
            value, FunctionType | CodeType | ModuleType | type | property | staticmethod | classmethod
        ):
            return None
        for position, each in enumerate(self._seen):
            if each is value:
                return str(position)
        self._seen.append(value)
        return _digest(_parts(value), self._seen)


def _parts(value: Any) -> Any:
    if isinstance(value, CodeType):
        tables = value.co_names, value.co_varnames, getattr(value, "co_exceptiontable", b"")
        return value.co_code, value.co_consts, tables
    if isinstance(value, property):
        return value.fget
    if isinstance(value, staticmethod | classmethod):
        return value.__func__
    if isinstance(value, ModuleType):
        return _library(value.__name__) or _members(vars(value))
    if isinstance(value, type):
        library = _library(value.__module__)
        members = sorted((k, v) for k, v in vars(value).items() if k not in _CLASS_NOISE)
        return (library, value.__qualname__) if library else (value.__bases__, members)
    cells = []
    for cell in value.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            cells.append(cell.cell_contents)
    if library := _library(value.__globals__.get("__name__")):
        return library, value.__qualname__, cells
    names = sorted(_names(value.__code__))
    used = [(name, value.__globals__[name]) for name in names if name in value.__globals__]
    return (
        value.__code__,
        value.__defaults__,
        value.__kwdefaults__,
        cells,
        used,
        _imported(names),
        vars(value),
    )


def _members(namespace: dict[str, Any]) -> list[tuple[str, Any]]:
    return sorted((name, value) for name, value in namespace.items() if not name.startswith("__"))


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))


def _imported(names: list[str]) -> list[bytes]:
    """The source of the user's own modules that a function may import in its body."""
    folders = [Path(each or ".") for each in sys.path if not _is_installed(each or ".")]
    stems = [name.replace(".", "/") for name in names if name]
    paths = (
        folder / f"{stem}{end}" for folder in folders for stem in stems for end in (".py", "/__init__.py")
    )
    return [path.read_bytes() for path in paths if path.is_file()]


@cache
def _is_installed(path: str) -> bool:
    parts = Path(path).parts
    standard = path.startswith((sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib")))
    return standard or "site-packages" in parts or "dist-packages" in parts


def _library(module: str | None) -> str | None:
    """The name and version of an installed module; None for the user's own."""
    top = (module or "").partition(".")[0]
    loaded = sys.modules.get(top)
    file = getattr(loaded, "__file__", None)
    if top == "__main__" or not (
        top in sys.stdlib_module_names or top == "spark_de" or (file and _is_installed(file))
    ):
        return None
    return f"{module} {getattr(loaded, '__version__', '')}"
