"""A shuffle between stages of tasks, for matching rows that no one process may hold.

A step of the first stage takes nothing. Every later one takes the list of its messages, in the order of their senders.
A step of the last stage gives a small result. Every earlier one yields pairs: the number of a step of the next stage,
and a message for it. Messages are pickled, and never touch the table's store.
"""

from __future__ import annotations

import pickle
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spark_de.layout.splits import pack

_BYTES_IN_MEMORY = 2**28

Mail = Iterable[tuple[int, Any]]
#: Some steps of a stage with their numbers, which one task runs in turn.
Share = list[tuple[int, Callable[..., Any]]]


class Stage(NamedTuple):
    steps: Sequence[Callable[..., Any]]
    #: At most so many tasks share the steps, evenly by their `sizes`.
    tasks: int
    sizes: Sequence[int] | None = None

    def shares(self) -> list[Share]:
        return pack(list(enumerate(self.steps)), self.sizes or [1] * len(self.steps), self.tasks)


def by_value(numbers: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each value of the array, with the ascending positions that have it."""
    order = np.argsort(numbers, kind="stable")
    for positions in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(order) else ():
        yield int(numbers[positions[0]]), positions


def by_hash(hashes: np.ndarray, buckets: int) -> Iterator[tuple[int, np.ndarray]]:
    return by_value(hashes % np.uint64(buckets))


#: A message's pickle, or the file and the offset at which that lies.
_Sent = bytes | tuple[str, int]


def on_one_machine(
    run: Callable[[Sequence[Callable[[], Any]]], list[Any]], stages: Sequence[Stage]
) -> list[Any]:
    """`run` runs a stage's tasks. The messages that do not fit in memory wait in temporary files."""
    prefix = f"spark-de-{uuid.uuid4().hex}-"
    try:
        inboxes: dict[int, list[_Sent]] | None = None
        for stage in stages[:-1]:
            shares = [_with_messages(share, inboxes) for share in stage.shares()]
            inboxes = {}
            room = _BYTES_IN_MEMORY // len(shares)
            for sent in run([partial(_send, share, room, prefix) for share in shares]):
                for receiver, message in sent:
                    inboxes.setdefault(receiver, []).append(message)
        shares = [_with_messages(share, inboxes) for share in stages[-1].shares()]
        return [
            result for results in run([partial(_finish, share) for share in shares]) for result in results
        ]
    finally:
        with suppress(OSError):  # on a full disk, Python finds no temporary folder
            for path in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
                path.unlink()


def _with_messages(share: Share, inboxes: dict[int, list[_Sent]] | None) -> list[Callable[[], Any]]:
    if inboxes is None:
        return [step for _, step in share]
    return [partial(_receive, step, inboxes.get(number, [])) for number, step in share]


def _receive(step: Callable[[list[Any]], Any], inbox: Sequence[_Sent]) -> Any:
    return step(list(map(_loaded, inbox)))


def _loaded(sent: _Sent) -> Any:
    if isinstance(sent, bytes):
        return pickle.loads(sent)
    with open(sent[0], "rb") as file:
        file.seek(sent[1])
        return pickle.load(file)


def _send(steps: Sequence[Callable[[], Mail]], room: int, prefix: str) -> list[tuple[int, _Sent]]:
    sent: list[tuple[int, _Sent]] = []
    with ExitStack() as stack:
        file = None
        for receiver, message in (pair for step in steps for pair in step()):
            data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
            room -= len(data)
            if room >= 0:
                sent.append((receiver, data))
                continue
            file = file or stack.enter_context(tempfile.NamedTemporaryFile(prefix=prefix, delete=False))
            sent.append((receiver, (file.name, file.tell())))
            file.write(data)
    return sent


def _finish(steps: Sequence[Callable[[], Any]]) -> list[Any]:
    return [step() for step in steps]
