"""Tell the user's own modules from libraries, and hash their source. Nothing is imported."""

from __future__ import annotations

import ast
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from spark_de.values.hashing import digest

#: The sources that each loaded module has had. It may still run the code of any of them.
_history: dict[str, list[str]] = {}


def package_of(module: str | None) -> str:
    return (module or "").partition(".")[0]


def is_standard(package: str) -> bool:
    if package not in sys.stdlib_module_names:
        return False
    spec = _find(package)  # the user's own `code.py` or `token.py` comes first on the path
    return spec is None or not spec.has_location or _is_installed_path(str(spec.origin))


def is_installed(package: str) -> bool:
    spec = _find(package)
    places = [] if spec is None else spec.submodule_search_locations or [str(spec.origin)]
    return any(map(_is_installed_path, places))


def exists(name: str) -> bool:
    return all(part.isidentifier() for part in name.split(".")) and _find(name) is not None


def imported_names(module: str, members: Iterable[str], level: int, package: str) -> list[str]:
    """The modules that one import statement may run. Each member may be a module too."""
    try:
        parts = resolve_name("." * level + module, package).split(".")
    except ImportError:
        return []  # the statement fails too
    parents = [".".join(parts[: count + 1]) for count in range(len(parts))]
    return parents + [f"{parents[-1]}.{member}" for member in members]


def source_of(name: str) -> tuple[str, list[str]] | None:
    """A digest of a module's file, and the modules that it imports. None if it has no file."""
    spec = _find(name)
    if spec is None or not spec.has_location:
        return None
    content = spec.loader.get_data(spec.origin)  # type: ignore[union-attr]  # also reads from a zip file
    earlier = _history.get(name, []) if name in sys.modules else []
    present = digest(content)
    _history[name] = earlier if earlier[-1:] == [present] else [*earlier, present]
    package = name if spec.submodule_search_locations is not None else name.rpartition(".")[0]
    imported = list(_imports(content, package)) if str(spec.origin).endswith(".py") else []
    return " ".join(_history[name]), imported


def _find(name: str) -> ModuleSpec | None:
    parent = name.rpartition(".")[0]
    if name in sys.modules:
        return None if name == "__main__" else getattr(sys.modules[name], "__spec__", None)
    if not parent:
        return find_spec(name) if name else None
    outer = _find(parent)
    if outer is None or outer.submodule_search_locations is None:
        return None
    # By its last name alone, as the finder would look up the parent of a folder without __init__.py.
    return PathFinder.find_spec(name.rpartition(".")[2], list(outer.submodule_search_locations))


@cache
def _is_installed_path(path: str) -> bool:
    parts = Path(path).parts
    standard = path.startswith((sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib")))
    return standard or "site-packages" in parts or "dist-packages" in parts


def _imports(source: bytes, package: str) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return  # it imports nothing, since it cannot run
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from imported_names(alias.name, (), 0, package)
        elif isinstance(node, ast.ImportFrom):
            members = [each.name for each in node.names]
            yield from imported_names(node.module or "", members, node.level, package)
