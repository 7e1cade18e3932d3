"""A user's function, and the instances of it that a process keeps."""

from __future__ import annotations

import asyncio
import inspect
import os
import threading
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from spark_de.backfill.calls import credentials, udfs
from spark_de.errors import InvalidInput
from spark_de.internals.spark import UdfKind, is_udf, udf_body

_MESSAGE_LENGTH = 1000


class _Idle(NamedTuple):
    """One job's instances that are not in use."""

    instances: list[Any]
    #: None for the copies of a plain function, which any other job displaces.
    is_running: Callable[[], bool] | None


_lock = threading.Lock()
_idle: dict[str, _Idle] = {}


class Failure(NamedTuple):
    row_id: int
    message: str
    #: Whether the same inputs would fail again.
    is_permanent: bool = False


def describe(error: BaseException) -> str:
    """Without credentials, since every reader of the table may see it."""
    text = credentials.masked(f"{type(error).__name__}: {error}", credentials.within_reach(error))
    return text[:_MESSAGE_LENGTH].encode(errors="replace").decode()


@dataclass(frozen=True)
class Function:
    """`code` is a callable, or a class whose instances are. With `udf`, it is the body of such a Spark UDF."""

    code: Callable[..., Any]
    batch_format: str = "arrow"
    udf: UdfKind | None = None
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(cls, code: Any, batch_format: str) -> Function:
        if not callable(code):
            raise InvalidInput(
                f"Expected a function of a batch, or a class, not a {type(code).__name__}. "
                "To assign SQL, use update() or with_column()."
            )
        if isinstance(code, type) and not any("__call__" in vars(each) for each in code.__mro__):
            raise InvalidInput(f"The class {code.__name__} needs a method __call__(self, batch).")
        if batch_format not in ("arrow", "pandas", "row"):
            raise InvalidInput(
                f"`batch_format` is {batch_format!r}, but it must be 'arrow', 'pandas' or 'row'."
            )
        if not is_udf(code):
            return cls(code, batch_format)
        if batch_format == "row":
            raise InvalidInput("A Spark UDF takes its inputs as Spark passes them. Leave `batch_format` out.")
        return cls(udf_body(code), "arrow", udfs.kind_of(code))

    @property
    def has_instances(self) -> bool:
        return isinstance(self.code, type) or self.udf is not None

    @property
    def is_async(self) -> bool:
        kind = self.code if isinstance(self.code, type) else type(self.code)
        tests = (inspect.iscoroutinefunction, inspect.isasyncgenfunction)
        return any(test(code) for test in tests for code in (self.code, kind.__call__))

    @contextmanager
    def instance(self, time_zone: str, is_running: Callable[[], bool]) -> Iterator[Callable[..., Any]]:
        """No two tasks share an instance. `is_running` tells another job whether this one still needs them.

        A worker also keeps its first copy of any other function, which may have loaded a model by itself.
        """
        with _lock:
            own = _Idle([], is_running if self.has_instances else None)
            idle = _idle.setdefault(self.token, own).instances
            instance = idle.pop() if idle else None
        if instance is None:
            self._evict_others()
            instance = self._load(time_zone)
        try:
            yield instance
        finally:
            idle.append(instance)

    def release(self) -> None:
        with _lock:
            _idle.pop(self.token, None)

    def _evict_others(self) -> None:
        """A Spark worker outlives its jobs, and models are large."""
        with _lock:
            others = [(token, each.is_running) for token, each in _idle.items() if token != self.token]
        for token, is_running in others:
            if is_running is None or (self.has_instances and not is_running()):
                with _lock:
                    _idle.pop(token, None)

    def _load(self, time_zone: str) -> Callable[..., Any]:
        if self.udf:
            return udfs.Adapter(self.code, self.udf, time_zone)
        if not self.has_instances:
            return self.code

        async def on_the_loop() -> Any:  # where an asynchronous client expects to be made
            return self.code()

        try:
            return awaited(on_the_loop()) if self.is_async else self.code()
        except Exception as error:
            raise InvalidInput(f"{self.code.__name__}() raised {describe(error)}") from error


def awaited(result: Awaitable[Any]) -> Any:
    async def wait() -> Any:
        return await result

    with _lock:
        loop = _event_loop(os.getpid())
    return asyncio.run_coroutine_threadsafe(wait(), loop).result()


@cache
def _event_loop(process: int) -> asyncio.AbstractEventLoop:
    """One for all jobs of a process, since a client stays bound to the loop on which it was first used."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="spark-de-async", daemon=True).start()
    return loop
