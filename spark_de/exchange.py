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
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spark_de.layout.splits import pack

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


class _Place(NamedTuple):
    """Where a message lies."""

    file: str
    offset: int


def through_files(
    run: Callable[[Sequence[Callable[[], Any]]], list[Any]], stages: Sequence[Stage]
) -> list[Any]:
    """On one machine, where the messages wait in a temporary folder. `run` runs a stage's tasks."""
    with tempfile.TemporaryDirectory(prefix="spark-de-") as folder:
        inboxes: dict[int, list[_Place]] | None = None
        for stage in stages[:-1]:
            shares = [_with_messages(share, inboxes) for share in stage.shares()]
            inboxes = {}
            for sent in run([partial(_send, share, folder) for share in shares]):
                for receiver, place in sent:
                    inboxes.setdefault(receiver, []).append(place)
        shares = [_with_messages(share, inboxes) for share in stages[-1].shares()]
        return [
            result for results in run([partial(_finish, share) for share in shares]) for result in results
        ]


def _with_messages(share: Share, inboxes: dict[int, list[_Place]] | None) -> list[Callable[[], Any]]:
    if inboxes is None:
        return [step for _, step in share]
    return [partial(_receive, step, inboxes.get(number, [])) for number, step in share]


def _receive(step: Callable[[list[Any]], Any], places: Sequence[_Place]) -> Any:
    messages = []
    for name, offset in places:
        with open(name, "rb") as file:
            file.seek(offset)
            messages.append(pickle.load(file))
    return step(messages)


def _send(steps: Sequence[Callable[[], Mail]], folder: str) -> list[tuple[int, _Place]]:
    path = str(Path(folder, uuid.uuid4().hex))
    sent = []
    with open(path, "wb") as file:
        for step in steps:
            for receiver, message in step():
                sent.append((receiver, _Place(path, file.tell())))
                pickle.dump(message, file, pickle.HIGHEST_PROTOCOL)
    return sent


def _finish(steps: Sequence[Callable[[], Any]]) -> list[Any]:
    return [step() for step in steps]
