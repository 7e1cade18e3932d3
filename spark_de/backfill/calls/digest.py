"""The digest by which a function is known again, weeks later and in another process.

It covers the user's own statements and every value that they reach. A library counts by its name.
The same walk tells whether the function holds an object that threads must not share.
"""

from __future__ import annotations

import copyreg
import hashlib
import inspect
import logging
import os
import pickle
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum
from functools import cached_property
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from spark_de.backfill.calls import bytecode, modules
from spark_de.values.hashing import digest

_PLAIN = {type(None), type(...), bool, int, float, complex, str}
#: Their objects are values, which threads can share, and their code is never the user's own.
_DATA_LIBRARIES = {"numpy", "pandas", "pyarrow", "pyspark", "spark_de"}
#: Threads can share the objects of these standard modules, unlike an open file or a parser.
_SHAREABLE = {
    "builtins",
    "collections",
    "datetime",
    "decimal",
    "fractions",
    "functools",
    "itertools",
    "operator",
}
_SHAREABLE |= {"pathlib", "re", "typing", "uuid", "zoneinfo", "threading", "_thread", "queue", "asyncio"}
_BUFFERS = (list, dict, bytearray, np.ndarray)
_ADDING = {"append", "extend", "add"}
#: Of the members that Python and libraries put into a class, these say what its user wrote.
_CLASS_SETTINGS = {"__annotations__", "__dataclass_fields__", "__pydantic_fields__"}

#: What the digest of a function became through its own calls in this process, and what it was before.
_before_calls: dict[str, str] = {}


class Digest(NamedTuple):
    text: str
    #: The classes of the objects that could not be looked into.
    opaque: tuple[str, ...]


def digest_of(code: Any) -> Digest:
    walk = _Walk(_unwrapped(code), opens_objects=True)
    text = walk.run()
    return Digest(_before_calls.get(text, text), tuple(sorted(walk.opaque)))


@contextmanager
def calling(code: Any, before: str | None = None) -> Iterator[str]:
    """Gives the digest. A function that loads a model or counts its calls within the block stays the same."""
    before = before or digest_of(code).text
    try:
        yield before
    finally:
        _before_calls[_Walk(_unwrapped(code), opens_objects=True).run()] = before


def holds_state(code: Any) -> bool:
    """Whether one call may leave something where another would find it."""
    walk = _Walk(code, opens_objects=False)
    walk.run()
    return walk.holds_state


def name_of(code: Any) -> str:
    return str(getattr(_innermost(code), "__name__", type(_innermost(code)).__name__))


def _unwrapped(code: Any) -> Any:
    return inspect.unwrap(code, stop=lambda each: not bytecode.passes_through(each))


def _innermost(code: Any) -> Any:
    while not hasattr(code, "__name__") and hasattr(code, "func"):
        code = code.func
    return code


class _Walk:
    """Objects are taken apart as pickle would do it. Nothing is ever unpickled."""

    def __init__(self, code: Any, *, opens_objects: bool) -> None:
        self.opaque: set[str] = set()
        self.holds_state = False
        self._code = code
        self._opens_objects = opens_objects
        #: The function's package is the user's own, even if it is installed.
        self._home = modules.package_of(getattr(_innermost(code), "__module__", None))
        self._imported: list[str] = []
        #: By id. Each value is kept, so that no other gets its id.
        self._seen: dict[int, tuple[Any, str]] = {}

    def run(self) -> str:
        return digest(self._digest(self._code), self._sources())

    def _is_library(self, module: str | None) -> bool:
        package = modules.package_of(module)
        if package in _DATA_LIBRARIES or modules.is_standard(package):
            return True
        return package != self._home and modules.is_installed(package)

    def _digest(self, value: Any) -> str:
        if type(value) in _PLAIN:
            return ascii(value)
        if type(value) in (bytes, bytearray, pickle.PickleBuffer):
            return hashlib.sha256(pickle.PickleBuffer(value).raw()).hexdigest()
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "a cycle"
            self._seen[id(value)] = value, digest(type(value).__name__, self._contents(value))
        return self._seen[id(value)][1]

    def _contents(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return self._each(value)
        if type(value) in (dict, MappingProxyType):
            return self._each(tuple(value)), self._each(tuple(value.values()))
        if isinstance(value, set | frozenset):
            return sorted(map(self._digest, tuple(value)))
        try:
            return self._each(self._parts(value))
        except Exception:
            kind = type(value)
            if not modules.is_standard(modules.package_of(kind.__module__)):  # a lock or a file is no setting
                self.opaque.add(kind.__qualname__)
            return None

    def _each(self, values: list[Any] | tuple[Any, ...]) -> Any:
        return values if set(map(type, values)) <= _PLAIN else list(map(self._digest, values))

    def _parts(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, CodeType):
            return bytecode.statements(value)
        if isinstance(value, FunctionType):
            return self._function_parts(value)
        if isinstance(value, type):
            return self._class_parts(value)
        if isinstance(value, ModuleType):
            return (value.__name__,) if self._is_library(value.__name__) else _members(vars(value))
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, cached_property):
            return (value.func,)
        if isinstance(value, staticmethod | classmethod):
            return (value.__func__,)
        if inspect.ismethod(value):
            return value.__func__, value.__self__
        if isinstance(value, ContextVar):
            return (_value_of(value),)
        if isinstance(value, logging.Logger) or value is os.environ:
            return ()
        return self._object_parts(value)

    def _object_parts(self, value: Any) -> tuple[Any, ...]:
        kind = type(value)
        package = modules.package_of(kind.__module__)
        if package == "spark_de":  # a table, like a file, is data that the function reads
            return ()
        if hasattr(kind, "cache_info"):
            self.holds_state = True
            return (value.__wrapped__,)
        if not (package in _DATA_LIBRARIES or package in _SHAREABLE or _is_immutable(value)):
            self.holds_state = True
        is_container = package in ("builtins", "collections", "functools") or _is_immutable(value)
        if not self._opens_objects and not is_container:
            return ()
        reduce = copyreg.dispatch_table.get(kind)
        reduced = reduce(value) if reduce else value.__reduce_ex__(5)
        if isinstance(reduced, str):
            return getattr(value, "__module__", None), reduced
        return kind, *(list(part) if isinstance(part, Iterator) else part for part in reduced)

    def _class_parts(self, value: type) -> tuple[Any, ...]:
        if self._is_library(value.__module__):
            return modules.package_of(value.__module__), value.__qualname__
        members = {
            name: member
            for name, member in vars(value).items()
            if not name.startswith(("__", "_abc_"))
            or isinstance(member, FunctionType)
            or name in _CLASS_SETTINGS
        }
        return value.__bases__, sorted(members.items())

    def _function_parts(self, function: FunctionType) -> tuple[Any, ...]:
        module = function.__globals__.get("__name__")
        if self._is_library(module):  # a decorator holds its settings and the user's function
            return modules.package_of(module), function.__qualname__, bytecode.captured(function)
        steps = bytecode.all_steps(function.__code__)
        uses = bytecode.uses(steps)
        outer = bytecode.outer_values(function, steps)
        if uses.keys() & {"globals", "eval", "exec"}:  # it may reach any global by a name that it computes
            outer["*"] = _members(function.__globals__)
        self._note_imports(steps, function.__globals__.get("__package__") or "")
        has_buffer = any(
            isinstance(each, _BUFFERS) for each in (*outer.values(), *(function.__defaults__ or ()))
        )
        if bytecode.assigns_outer(function, steps) or (has_buffer and bytecode.fills_a_buffer(steps)):
            self.holds_state = True
        used = {name: self._as_used(value, uses.get(name, {None})) for name, value in outer.items()}
        return function.__code__, function.__defaults__, function.__kwdefaults__, used, vars(function)

    def _as_used(self, value: Any, attributes: set[str | None]) -> Any:
        """As much of a value as can reach the function's results."""
        if type(value) in (list, set, deque) and attributes <= _ADDING:
            return None
        if isinstance(value, ModuleType) and None not in attributes and not self._is_library(value.__name__):
            return {name: member for name, member in _members(vars(value)) if name in attributes}
        return value

    def _note_imports(self, steps: bytecode.Steps, package: str) -> None:
        for module, members, level in bytecode.imports(steps):
            self._imported += modules.imported_names(module, members, level, package)
        texts = [step.argval for step in steps if isinstance(step.argval, str)]
        if {"import_module", "__import__"}.intersection(texts):
            constants = [step.argval for step in steps if step.opname == "LOAD_CONST"]
            named = [each for each in constants if isinstance(each, str) and modules.exists(each)]
            self._imported += [name for each in named for name in modules.imported_names(each, (), 0, "")]
            if not named:
                self.opaque.add("module")

    def _sources(self) -> list[tuple[str, str]]:
        """Digests of the user's modules that functions import in their bodies, and of what these import."""
        found: dict[str, str] = {}
        while self._imported:
            name = self._imported.pop()
            if name not in found and not self._is_library(name) and (source := modules.source_of(name)):
                found[name], imported = source
                self._imported += imported
                self.holds_state = True
        return sorted(found.items())


def _value_of(variable: ContextVar[Any]) -> Any:
    """`get(None)` would pass over the variable's own default."""
    try:
        return variable.get()
    except LookupError:
        return None


def _is_immutable(value: Any) -> bool:
    is_frozen = getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False)
    return is_frozen or isinstance(value, Enum | tuple)


def _members(namespace: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    return tuple(sorted(each for each in tuple(namespace.items()) if not bytecode.is_special(each[0])))
