"""Run a job's tasks in one process for each GPU, which sees only that device and keeps its model.

CUDA picks its devices once in a process, and Spark hands any device to any of its Python workers. So a worker passes
its task on, through a socket in a folder that only this user can open. Tasks that share a device take a seat each.
"""

from __future__ import annotations

import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple, TypeVar

from spark_de.errors import Error
from spark_de.internals.spark import cloudpickle
from spark_de.tasks import Task
from spark_de.values.hashing import digest

T = TypeVar("T")

#: How often an idle process asks whether its job still runs.
_IDLE_SECONDS = 2
_PROGRAM = "from spark_de.spark.runner.device_process import serve; serve()"


class Job(NamedTuple):
    """`id` cannot be guessed. Without `is_running`, the job has one task."""

    id: str
    is_running: Callable[[], bool] | None


def run(job: Job, task: Task[T]) -> T:
    """In a Spark task that has GPUs."""
    from pyspark import TaskContext

    context = TaskContext.get()
    assert context is not None
    return run_on(",".join(sorted(context.resources()["gpu"].addresses)), job, task)


def run_on(devices: str, job: Job, task: Task[T]) -> T:
    with _seat(job, devices) as seat, _connected(seat, devices) as connection:
        try:
            connection.send_bytes(cloudpickle().dumps((job, task)))
            result, error = connection.recv()
        except (EOFError, OSError):
            raise Error(f"The process that ran the function on GPU {devices} ended early.") from None
    if error:
        raise error
    return result


@contextmanager
def _seat(job: Job, devices: str) -> Iterator[Path]:
    """The first that is free. Its lock ends with this process, should that be killed."""
    folder = Path(tempfile.gettempdir(), f"spark-de-{job.id}")
    folder.mkdir(0o700, exist_ok=True)
    for number in count():
        seat = folder / f"{digest(devices)[:8]}-{number}"
        with _lock(seat) as is_free:
            if is_free:
                yield seat
                return


@contextmanager
def _lock(seat: Path) -> Iterator[bool]:
    import fcntl

    with seat.with_suffix(".lock").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
            return
        yield True


@contextmanager
def _address(seat: Path) -> Iterator[str]:
    """A socket's path has at most 107 bytes, and an executor's temporary folder may be deeper."""
    if not os.path.isdir("/proc/self/fd"):
        yield str(seat)
        return
    folder = os.open(seat.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{seat.name}"
    finally:
        os.close(folder)


def _connected(seat: Path, devices: str) -> Connection:
    with socket.socket(socket.AF_UNIX) as client, _address(seat) as address:
        if client.connect_ex(address):
            seat.unlink(missing_ok=True)
            _start(seat, address, devices)
            client.connect(address)
        return Connection(client.detach())


def _start(seat: Path, address: str, devices: str) -> None:
    """It stays in the workers' process group, which Spark ends with the executor."""
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": devices, "PYTHONPATH": os.pathsep.join(sys.path)}
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        command = [sys.executable, "-c", _PROGRAM, str(listener.fileno()), str(seat)]
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, env=environment, pass_fds=[listener.fileno()]
        )
    threading.Thread(target=process.wait, name="spark-de-device", daemon=True).start()


def serve() -> None:
    """The device's process."""
    listener = socket.socket(fileno=int(sys.argv[1]))
    listener.settimeout(_IDLE_SECONDS)
    seat = Path(sys.argv[2])
    job = None
    while True:
        try:
            client, _ = listener.accept()
        except TimeoutError:
            if job and job.is_running and job.is_running():
                continue
            break
        with Connection(client.detach()) as connection:
            job, task = pickle.loads(connection.recv_bytes())
            with _ending_with(connection):
                answer = _answer(task)
            connection.send_bytes(answer)
    for remove in (seat.unlink, seat.with_suffix(".lock").unlink, seat.parent.rmdir):
        with suppress(OSError):  # the last seat's process removes the folder
            remove()
    os._exit(0)  # the function may have left threads


def _answer(task: Task[object]) -> bytes:
    try:
        return pickle.dumps((task(), None))
    except Error as error:
        return pickle.dumps((None, error))
    except Exception:
        return pickle.dumps((None, RuntimeError(traceback.format_exc())))


@contextmanager
def _ending_with(connection: Connection) -> Iterator[None]:
    """End this process if the worker goes during the block, as it does when Spark kills its task."""
    is_over = threading.Event()
    copy = Connection(os.dup(connection.fileno()))

    def watch() -> None:
        with copy:
            copy.poll(None)
        if not is_over.is_set():
            os._exit(1)

    threading.Thread(target=watch, name="spark-de-watch", daemon=True).start()
    try:
        yield
    finally:
        is_over.set()
