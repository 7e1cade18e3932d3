"""Drop the lines that every Spark start prints, and pass on all others.

No setting silences the JVM's line about incubator modules, so they are taken out of its standard error.
"""

from __future__ import annotations

import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from spark_de.sessions.extend import session
from spark_de.spark import startup

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_ROUTINE = re.compile(
    rb"WARNING: Using incubator modules"
    rb"|Using Spark's default log4j profile"
    rb"|Setting (default|Spark) log level to"
    rb"|To adjust logging level use"
    rb"|\S+ \S+ WARN (Utils: (Your hostname|Set SPARK_LOCAL_IP)|NativeCodeLoader: Unable to load native-hadoop)"
)


def quiet_session() -> SparkSession:
    """For the command line alone, which owns its process."""
    # Our calls hand Spark Arrow data, never pandas.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    with _routine_lines_dropped():
        startup.session({"spark.log.level": "FATAL"})  # a failure is printed once, as one line
        return session()


@contextmanager
def _routine_lines_dropped() -> Iterator[None]:
    """A process started inside this has its standard error filtered for as long as it lives."""
    try:
        real = os.dup(2)
    except OSError:  # there is no standard error
        yield
        return
    source, sink = os.pipe()
    pump = threading.Thread(target=_pass_on, args=(source, os.dup(real)), daemon=True)
    pump.start()
    os.dup2(sink, 2)
    os.close(sink)
    started = False
    try:
        yield
        started = True
    finally:
        os.dup2(real, 2)
        os.close(real)
        if not started:
            pump.join(2)  # let the process's last words out before the caller's own


def _pass_on(source: int, target: int) -> None:
    def write(lines: list[bytes]) -> None:
        with suppress(OSError):  # keep reading, or the JVM would block
            os.write(target, b"".join(line for line in lines if not _ROUTINE.match(line)))

    unfinished = b""
    while chunk := os.read(source, 65536):
        lines = (unfinished + chunk).splitlines(keepends=True)
        unfinished = b"" if lines[-1].endswith((b"\n", b"\r")) else lines.pop()
        write(lines)
    write([unfinished])
    os.close(source)
    os.close(target)
