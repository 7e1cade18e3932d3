"""Let several processes take turns at the same works, so that the machine's drift falls on all of them alike."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache
from itertools import count
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

#: Seconds for which a process of the benchmark may run.
TIME_LIMIT = 3600
#: The arguments with which `subprocess` starts a process, its `env` among them.
Command = Mapping[str, Any]

_DESCRIPTOR = "SPARK_DE_BENCHMARK_TURNS"
_works = count()


def take_turns(*commands: Command) -> None:
    """One process works at a time: the one that is furthest behind."""
    #: The work and the run that each waits to do.
    waiting: dict[Connection, tuple[int, int]] = {}

    def hear(line: Connection) -> None:
        if not line.poll(TIME_LIMIT):
            raise subprocess.TimeoutExpired("a turn", TIME_LIMIT)
        try:
            waiting[line] = line.recv()
        except EOFError:
            waiting.pop(line, None)

    with ExitStack() as stack:
        processes = []
        for command in commands:
            line, far_end = Pipe()
            with far_end:
                variables = command["env"] | {_DESCRIPTOR: str(far_end.fileno())}
                process = subprocess.Popen(**{**command, "env": variables}, pass_fds=[far_end.fileno()])
            stack.callback(process.kill)
            processes.append(process)
            hear(line)
        while waiting:
            line = min(waiting, key=waiting.__getitem__)
            line.send(None)
            hear(line)
        for process in processes:
            if process.wait(TIME_LIMIT):
                raise subprocess.CalledProcessError(process.returncode, process.args)


def next_work() -> Callable[[int], None]:
    """Gives a function that waits until a run of that work may start. A process that works alone never waits."""
    work = next(_works)

    def wait_for(run: int) -> None:
        if line := _line():
            line.send((work, run))
            line.recv()

    return wait_for


@cache
def _line() -> Connection | None:
    return Connection(int(os.environ[_DESCRIPTOR])) if _DESCRIPTOR in os.environ else None
