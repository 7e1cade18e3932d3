"""What a function's bytecode does, in terms that do not depend on the file or notebook cell around it."""

from __future__ import annotations

import dis
import inspect
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any

Steps = list[dis.Instruction]

#: The compiler emits these or not, depending on what else is in the file or the notebook cell.
_INCIDENTAL = {"PUSH_NULL", "EXTENDED_ARG", "NOP"}
_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME"}
_LOADS = {*_GLOBAL_LOADS, "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_CALLING = {"PRECALL", "CALL", "CALL_FUNCTION", "CALL_FUNCTION_EX", "BUILD_MAP", "DICT_MERGE"}
_STORES = {"STORE_GLOBAL", "STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE"}


def all_steps(code: CodeType) -> Steps:
    """A function's own, and those of the functions and comprehensions inside it."""
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return _steps(code) + [step for each in inner for step in all_steps(each)]


def _steps(code: CodeType) -> Steps:
    """`argval` is the constant itself for every step that names one."""
    return [
        step._replace(
            opname=step.opname.replace("LOAD_METHOD", "LOAD_ATTR"),
            argval=code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval,
        )
        for step in dis.get_instructions(code)
        if step.opname not in _INCIDENTAL
    ]


def statements(code: CodeType) -> tuple[Any, ...]:
    """Places are counted in steps, so they do not depend on the incidental ones."""
    steps = _steps(code)
    offsets = [step.offset for step in steps]
    jumps = {*dis.hasjrel, *dis.hasjabs}
    operands = [bisect_left(offsets, step.argval) if step.opcode in jumps else step.argval for step in steps]
    handlers = [
        [bisect_left(offsets, place) for place in (each.start, each.end, each.target)]
        for each in getattr(dis.Bytecode(code), "exception_entries", ())
    ]
    return code.co_varnames, [step.opname for step in steps], operands, handlers


def captured(function: FunctionType) -> dict[str, Any]:
    """The variables of enclosing functions that it uses."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            values[name] = cell.cell_contents
    return values


def outer_values(function: FunctionType, steps: Steps) -> dict[str, Any]:
    """The globals and captured variables that it reads, without such as `__file__`."""
    names = sorted({step.argval for step in steps if step.opname in _GLOBAL_LOADS})
    known = (name for name in names if name in function.__globals__ and not is_special(name))
    return {name: function.__globals__[name] for name in known} | captured(function)


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def uses(steps: Steps) -> dict[str, set[str | None]]:
    """The attributes that are read of each outer name. None stands for any other use."""
    found: dict[str, set[str | None]] = {}
    for step, following in pairwise(steps):
        if step.opname in _LOADS:
            attribute = following.argval if following.opname == "LOAD_ATTR" else None
            found.setdefault(step.argval, set()).add(attribute)
    return found


def imports(steps: Steps) -> Iterator[tuple[str, tuple[str, ...], int]]:
    """The module, the members and the level of each import statement."""
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            yield step.argval, members.argval or (), level.argval


def assigns_outer(function: FunctionType, steps: Steps) -> bool:
    outer = function.__code__.co_freevars
    return any(
        step.opname == "STORE_GLOBAL" or (step.opname == "STORE_DEREF" and step.argval in outer)
        for step in steps
    )


def fills_a_buffer(steps: Steps) -> bool:
    """By index, by NumPy's keyword `out`, or after emptying it."""
    return any(
        step.opname in ("STORE_SUBSCR", "STORE_SLICE")
        or (step.opname == "LOAD_ATTR" and step.argval in ("clear", "fill", "copyto"))
        or (isinstance(step.argval, tuple) and "out" in step.argval)
        for step in steps
    )


def passes_through(wrapper: Any) -> bool:
    """Whether a wrapper made with `functools.wraps` only ever returns `wrapped(its own arguments)`."""
    if not isinstance(wrapper, FunctionType) or not hasattr(wrapper, "__wrapped__"):
        return False
    steps = _steps(wrapper.__code__)
    arguments = inspect.getargs(wrapper.__code__)
    parameters = [*arguments.args, *filter(None, (arguments.varargs, arguments.varkw))]
    for step in steps:
        if step.opname in _STORES or (step.opname.startswith("STORE") and step.argval in parameters):
            return False
    outer = outer_values(wrapper, steps)
    returns = [place for place, step in enumerate(steps) if step.opname.startswith("RETURN")]

    def returns_the_call(place: int) -> bool:
        passed: list[str] = []
        for step, following in zip(steps[:place][::-1], steps[place::-1], strict=False):
            if following.is_jump_target:
                return False
            if step.opname in _LOADS:
                return outer.get(step.argval) is wrapper.__wrapped__ and passed[::-1] == parameters
            if step.opname.startswith("LOAD_FAST"):
                passed.append(step.argval)
            elif step.opname not in _CALLING:
                return False
        return False

    return bool(returns) and all(
        steps[at].opname == "RETURN_VALUE" and returns_the_call(at) for at in returns
    )
