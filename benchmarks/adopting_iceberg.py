"""Add a column to the wide table where it lies, as a table that Iceberg has written on Spark."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from benchmarks.adopting import Sources, time_adopting, time_rewriting
from benchmarks.data import Data, prepare
from benchmarks.measure import Recorder, folder_bytes
from benchmarks.on_spark import Iceberg, start

_DATA = "adopting Iceberg"


def _table(scratch: Path, data: Data, jars: str) -> Iceberg:
    return Iceberg(start(Iceberg.settings(scratch) | {"spark.driver.extraClassPath": jars}), scratch, data)


def write(out: str, scratch: Path, data: Data, jars: str) -> None:
    table = _table(scratch, data, jars)
    table.create()
    table.append()


def ours(out: str, scratch: Path, data: Data, jars: str) -> None:
    source = scratch / "db" / data.name
    record = Recorder(out, "spark-de", _DATA)
    record.note("source's bytes", value=folder_bytes(source))
    sources: Sources = {
        "add a column to Iceberg": (source, None),
        "add a column to Iceberg, with a key": (source, data.keys),
    }
    time_adopting(record, scratch, data, sources)


def rewrite(out: str, scratch: Path, data: Data, jars: str) -> None:
    time_rewriting(Recorder(out, "Iceberg", _DATA), _table(scratch, data, jars))


def main(out: str, scratch: str) -> None:
    from benchmarks.launch import launch
    from tests.support import environments

    data = prepare("wide", Path(out).parent)
    jars = os.pathsep.join(str(environments.maven_jar(each)) for each in environments.ICEBERG)
    for system, step in (("Iceberg", "write"), ("spark-de", "ours"), ("Iceberg", "rewrite")):
        launch(system, "adopting_iceberg", out, scratch, step, data.folder, jars)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        main(*sys.argv[1:])
    else:
        out, scratch, step, folder, jars = sys.argv[1:]
        {"write": write, "ours": ours, "rewrite": rewrite}[step](out, Path(scratch), Data.load(folder), jars)
