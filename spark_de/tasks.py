"""Independent pieces of work, and where they run."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, BrokenExecutor, Executor, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pickle import PicklingError
from typing import Any, Protocol, TypeVar

from spark_de.errors import Error, InvalidInput, Unsupported
from spark_de.exchange import Stage, on_one_machine

T = TypeVar("T")

#: Picklable, safe to run twice, and returns metadata only: row data never reaches the driver.
Task = Callable[[], T]


#: A pool's processes end by themselves after this long, should their parent have been killed.
_IDLE_SECONDS = 300
_current = threading.local()
#: A cluster counts as at least this large, since it grows only for tasks that wait.
_LEAST_CLUSTER_SLOTS = 16


@dataclass
class JobHandle:
    """Stands for the Spark jobs that a block of code starts."""

    #: For Spark's UI.
    name: str | None = None
    #: Picklable. While it says so, a process that holds a model waits for more tasks.
    is_running: Callable[[], bool] | None = None
    #: Set by the runner while a job runs.
    on_cancel: Callable[[], object] | None = None
    is_cancelled: bool = False

    def cancel(self) -> None:
        """From any thread. Spark kills the job's tasks, and `Runner.run` raises `Cancelled`."""
        if cancel := self.on_cancel:
            self.is_cancelled = True
            cancel()


_job: ContextVar[JobHandle | None] = ContextVar("job", default=None)


class Cancelled(Exception):
    """A task noticed that it is to stop."""


def stop_signal() -> threading.Event:
    """For a long task to watch. It is set once another task of this process has failed, or on Ctrl-C."""
    return getattr(_current, "stop", None) or threading.Event()


def current_job() -> JobHandle:
    return _job.get() or JobHandle()


@contextmanager
def named_jobs(name: str, is_running: Callable[[], bool] | None = None) -> Iterator[JobHandle]:
    """Spark's UI shows `name` for the jobs that the block starts."""
    job = JobHandle(name, is_running)
    token = _job.set(job)
    try:
        yield job
    finally:
        _job.reset(token)


class Runner(Protocol):
    @property
    def slots(self) -> int:
        """How many tasks can run at once just now."""

    @property
    def is_cluster(self) -> bool:
        """Whether slots may come and go."""

    @property
    def time_zone(self) -> str:
        """The zone in which timestamps without one are meant."""

    @property
    def local(self) -> Runner:
        """For work on data that is in this process."""

    def run(self, tasks: Sequence[Task[T]]) -> list[T]:
        """The tasks' results in their order, or the first error."""

    def exchange(self, stages: Sequence[Stage]) -> list[Any]:
        """The results of the last stage's steps. Each stage has at least one."""

    def for_calls(self, gpus: float | None, processes: bool) -> AbstractContextManager[Runner]:
        """For the tasks that call a user's function: each with devices, or in a process of its own."""


def parallelism(runner: Runner) -> int:
    """How many tasks to make of a job that has enough work for them."""
    return max(runner.slots, _LEAST_CLUSTER_SLOTS) if runner.is_cluster else runner.slots


def task_count(runner: Runner, work: int, least: int, most: int) -> int:
    """So many that none gets much less of `work` than `least`, or more than `most`."""
    return max(min(parallelism(runner), work // least), math.ceil(work / most), 1)


def cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LocalRunner:
    """Threads in this process. Arrow releases the interpreter lock while it works."""

    is_cluster = False

    def __init__(self, slots: int | None = None, time_zone: str | None = None) -> None:
        self.slots = slots or cpu_count()
        self._time_zone = time_zone

    @property
    def time_zone(self) -> str:
        from spark_de.expr import local_time_zone

        return self._time_zone or local_time_zone()

    @property
    def local(self) -> LocalRunner:
        return self

    def run(self, tasks: Sequence[Task[T]]) -> list[T]:
        if len(tasks) <= 1 or self.slots == 1:
            return [task() for task in tasks]
        stop = threading.Event()
        pool = ThreadPoolExecutor(self.slots, "spark-de", partial(setattr, _current, "stop", stop))
        try:
            futures = [pool.submit(task) for task in tasks]
            wait(futures, return_when=FIRST_EXCEPTION)
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
        return [future.result() for future in futures]

    def exchange(self, stages: Sequence[Stage]) -> list[Any]:
        return on_one_machine(self.run, stages)

    @contextmanager
    def for_calls(self, gpus: float | None, processes: bool) -> Iterator[Runner]:
        if gpus:
            raise Unsupported(
                "`gpus` asks a Spark cluster for devices, and this table runs its tasks without Spark. Leave it "
                "out, and choose the device in the function."
            )
        if not processes:
            yield self
            return
        with process_pool(self.slots) as pool:
            yield _OnProcesses(self, pool)


class _OnProcesses(LocalRunner):
    def __init__(self, threads: LocalRunner, pool: Executor) -> None:
        super().__init__(threads.slots, threads._time_zone)
        self._pool = pool

    def run(self, tasks: Sequence[Task[T]]) -> list[T]:
        return run_in(self._pool, tasks)


@contextmanager
def process_pool(size: int, environment: Mapping[str, str] | None = None) -> Iterator[Executor]:
    """Fresh interpreters. Unlike multiprocessing's, they take a notebook's functions and rerun no script."""
    from loky import ProcessPoolExecutor

    with ProcessPoolExecutor(size, timeout=_IDLE_SECONDS, env=environment) as pool:
        yield pool


def run_in(pool: Executor, tasks: Sequence[Task[T]]) -> list[T]:
    try:
        futures = [pool.submit(task) for task in tasks]
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            future.result()
        return [future.result() for future in futures]
    except PicklingError as error:
        raise InvalidInput(
            "The function cannot be sent to another process. Let it load what it needs itself, in a class."
        ) from error
    except BrokenExecutor as error:
        raise Error(f"A process that ran the function ended early: {error}") from error
