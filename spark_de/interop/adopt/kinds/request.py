"""What a kind of source is given to list its files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from spark_de.interop.adopt.record import Origin, Seen
from spark_de.storage import Store
from spark_de.tasks import Runner


class Request(NamedTuple):
    #: The table's.
    store: Store
    origin: Origin
    runner: Runner
    #: The table's folder for data files, into which indexes go.
    index_folder: str
    #: The files that the table reads now.
    known: Sequence[Seen] = ()
    #: The state of the source to list, if not its latest.
    version: int | str | None = None
    #: The source's version that the table shows, if the history tells.
    shown_version: int | None = None
