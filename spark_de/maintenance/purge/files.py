"""The files that a purge removes.

One that no snapshot names may belong to a write that is about to commit, and Paimon's writers neither show that they
are at work nor look for their files again. So such a file goes only if it is old, or is known to be of no more use.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from spark_de.commit import released
from spark_de.format.metadata.snapshot import Snapshot
from spark_de.maintenance import needs
from spark_de.maintenance.orphans import LONGEST_WRITE, kept_for_backfills
from spark_de.maintenance.own_files import is_own_external, looks_written, table_files
from spark_de.maintenance.reach import File, Reach
from spark_de.read.state import TableState
from spark_de.storage.location import is_absolute
from spark_de.tasks import Runner
from spark_de.write import sidecar

#: The files that are about to go. After a kill, nothing else would tell the next purge that they may.
_PENDING = f"{sidecar.ROOT}/purging.txt"


class Sweep:
    """Starts from the files that exist now."""

    def __init__(self, state: TableState, runner: Runner) -> None:
        self._runner = runner
        self._state = state
        self._store = state.store
        ours = table_files(state.schema)
        self._listed = {file.path: file for file in self._store.walk() if ours.fullmatch(file.path)}
        self._released = released.noted(self._store)
        #: The files of dropped snapshots that the table may not delete.
        self._foreign: dict[str, File] = {}
        #: The size of each file that no running write can still commit, by its path.
        self._finished = dict.fromkeys(self._released, 0)
        self._add_listed(kept_for_backfills(self._store))
        with suppress(FileNotFoundError):
            self._add_listed(self._store.read(_PENDING).decode().split("\n"))
        before = time.time() - LONGEST_WRITE.total_seconds()
        self._add_listed(path for path, file in self._listed.items() if file.modified <= before)
        self.add_snapshots(each for snapshots in self._released.values() for each in snapshots)

    def add_snapshots(self, snapshots: Iterable[Snapshot]) -> None:
        """Those that were committed, and that the table lets go of."""
        state = self._state
        reach = Reach(state.log, state.schema)
        reach.add_readable(snapshots)
        for file in needs.files_of(reach, self._runner):
            if needs.is_owned(state.log, state.schema, file):
                self._finished[file.path] = file.size
            elif file.is_external:
                self._foreign[file.name] = file

    def doomed(self, staying: Collection[str], spared: Collection[str]) -> dict[str, int]:
        """The sizes of the files to remove, by path. `staying` has names, and `spared` paths."""
        unneeded = (path for path in self._finished if path not in spared and _name(path) not in staying)
        return {path: self._finished[path] for path in unneeded}

    def note_pending(self, staying: Collection[str] = ()) -> None:
        """Call it before removing whatever shows that these files are of no more use."""
        self._store.replace(_PENDING, "\n".join(self.doomed(staying, ())).encode())

    def remove(self, files: Collection[str]) -> None:
        self._store.delete_files(files)
        self._store.delete(_PENDING)
        self._remove_empty_partitions(files)

    def blockers(self, staying: Collection[str], spared: Collection[str]) -> Iterator[str]:
        outside = (file.path for name, file in self._foreign.items() if name not in staying)
        for path in sorted(each for each in outside if looks_written(self._state.schema, each)):
            yield (
                f"file {path!r}: it is outside `data-file.external-paths`, and a purge forgets it. "
                "Delete it yourself."
            )
        unnamed = (path for path in self._listed.keys() - self._finished.keys() if _name(path) not in staying)
        if young := sorted(path for path in unnamed if path not in spared and self._store.exists(path)):
            yield (
                f"uncommitted files: {len(young)}, such as {young[0]!r}, are less than a day old, so a write may "
                'still need them. Let it end. If no write is running, call remove_orphan_files(older_than="0 s").'
            )

    def _add_listed(self, paths: Iterable[str]) -> None:
        for path in paths:
            if path in self._listed:
                self._finished[path] = self._listed[path].size
            elif is_own_external(self._store, self._state.schema, _name(path), path):
                self._finished[path] = 0

    def _remove_empty_partitions(self, removed: Iterable[str]) -> None:
        """A partition's folder is named after its values. Only a disk has empty folders."""
        store = self._store
        urls = {store.url(path.rpartition("/")[0]) for path in removed if is_absolute(path) and "=" in path}
        if store.is_local and self._state.schema.partition_keys:
            urls.update(folder for folder, inner, files in os.walk(store.root) if not inner and not files)
        for folder in filter(os.path.isabs, urls):
            with suppress(OSError):  # it is not empty
                while re.search(r"/[^/]+=[^/]*(/bucket-[0-9]+(/[01]+)*)?$", folder) and folder != store.root:
                    os.rmdir(folder)
                    folder = os.path.dirname(folder)


def _name(path: str) -> str:
    return path.rpartition("/")[2]
