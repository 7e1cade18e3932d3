"""Time one piece of work, with the bytes it writes and the memory it takes. Runs in each system's process."""

from __future__ import annotations

import json
import os
import threading
import time
import tracemalloc
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.turns import next_work

RUNS = 5
#: Work is not repeated once it has taken this many seconds in all.
BUDGET = 15
#: The runs of work that the README quotes, however slow it is.
QUOTED_RUNS = 3
#: Short work needs more runs for a steady median.
QUICK_RUNS = 15

#: By data, system and work.
Works = dict[tuple[str, str, str], Callable[[], Any]]


def folder_bytes(folder: str | Path) -> int:
    return sum(os.path.getsize(Path(top, name)) for top, _, names in os.walk(folder) for name in names)


def consume(frame: Any) -> None:
    """Have Spark produce every row of a DataFrame, and drop them."""
    frame.write.format("noop").mode("overwrite").save()


class Memory(threading.Thread):
    """The peak resident size of this process and its children together, and of the largest Python child."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.total = self.worker = 0
        self._over = threading.Event()

    def run(self) -> None:
        me = psutil.Process()
        while True:
            sizes = []
            for process in (me, *me.children(recursive=True)):
                with suppress(psutil.Error):
                    sizes.append(process.memory_info().rss)
                    if process is not me and "python" in process.name():
                        self.worker = max(self.worker, sizes[-1])
            self.total = max(self.total, sum(sizes))
            if self._over.wait(0.25):
                return

    def __enter__(self) -> Memory:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._over.set()
        self.join()


class Recorder:
    """Appends one JSON line for each measurement."""

    def __init__(self, out: str, system: str, data: str, runs: int = RUNS) -> None:
        self.out = out
        self.system = system
        self.data = data
        self.runs = runs

    def note(self, work: str, **figures: Any) -> None:
        if "seconds" in figures:
            figures["seconds"] = [round(each, 6) for each in figures["seconds"]]
        line = {"data": self.data, "work": work, "system": self.system, **figures}
        with open(self.out, "a") as file:
            print(json.dumps(line), file=file)
        print(line, flush=True)

    def time(
        self,
        work: str,
        run: Callable[[int], Any],
        *,
        folder: str | Path | None = None,
        check: Callable[[int, Any], tuple[Any, Any]] | None = None,
        before: Callable[[], Any] | None = None,
        runs: int | None = None,
        at_least: int = 1,
        warm_ups: int = 0,
        in_one_turn: bool = False,
    ) -> None:
        """`run` gets the number of the run. `check` gives what the last run left, and what is right.

        `in_one_turn` is for results so large that only one process may hold one.
        """
        seconds: list[float] = []
        wait_for = next_work()
        for _ in range(warm_ups):
            wait_for(-1)
            run(0)
        with Memory() as memory:
            while len(seconds) < (runs or self.runs) and (len(seconds) < at_least or sum(seconds) < BUDGET):
                if not (in_one_turn and seconds):
                    wait_for(len(seconds))
                if before:
                    before()
                size = folder_bytes(folder) if folder else 0
                started = time.perf_counter()
                result = run(len(seconds))
                seconds.append(time.perf_counter() - started)
        written = folder_bytes(folder) - size if folder else None
        if check:
            found, right = check(len(seconds) - 1, result)
            if found != right:
                raise AssertionError(f"{self.system}, {work} on {self.data}: {found} where {right} is right")
        self.note(work, seconds=seconds, bytes=written, memory=memory.total, worker_memory=memory.worker)

    def time_warm(self, work: str, run: Callable[[], Any]) -> None:
        """After one untimed run, in which the JVM compiles the plan's code and grows its heap."""
        if self.runs > 1:
            run()
        self.time(work, lambda number: run())

    def trace(self, work: str, run: Callable[[], Any]) -> None:
        """The peak of this process's Python and NumPy allocations during some work. Tracing slows it down."""
        tracemalloc.start()
        run()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        self.note(f"{work}, driver's peak bytes", value=peak)


def in_turns(out: str, works: Works, runs: int, warm_ups: int) -> None:
    """Taking turns spreads the machine's noise evenly over the works that are compared."""
    seconds: dict[tuple[str, str, str], list[float]] = {key: [] for key in works}
    for _ in range(warm_ups + runs):
        for key, work in works.items():
            started = time.perf_counter()
            work()
            seconds[key].append(time.perf_counter() - started)
    for (data, system, name), each in seconds.items():
        Recorder(out, system, data).note(name, seconds=each[warm_ups:])
