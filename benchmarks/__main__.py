"""Run every system in a process and environment of its own, then report."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
from pathlib import Path

from benchmarks import data, report
from benchmarks.launch import ON_SPARK, command_of, launch
from benchmarks.local import ON_LONG
from benchmarks.local import SYSTEMS as LOCAL
from benchmarks.measure import Recorder
from benchmarks.results import PUBLISHED, Results, machine
from benchmarks.targets import without_spark
from benchmarks.turns import take_turns
from run import ROOT, cache_directory
from tests.support import environments

TOPICS = (
    "local",
    "long",
    "metadata",
    "media",
    "search",
    "remote",
    "models",
    "scans",
    "tpch",
    "adopting",
    "adopting_iceberg",
    "shards",
    "nightly",
    "publishing",
    "growth",
    "cluster",
    "scale",
)
#: The floor is measured beside the systems on Spark too.
SYSTEMS = (*ON_SPARK, "floor")
DATA = ("wide-tenth", "wide", "lineitem")


def run_part(part: str, out: Path, scratch: Path, folders: list[str]) -> None:
    if part in ON_SPARK:
        jars = os.pathsep.join(str(environments.maven_jar(each)) for each in ON_SPARK[part])
        launch(part, "on_spark", part, out, scratch, jars, *folders)
    elif part == "floor":
        for folder in folders:
            launch(part, "local", part, out, scratch, folder, Path(folder).name)
    elif part == "local":
        for folder in (each for each in folders if Path(each).name != "wide-tenth"):
            arguments = (out, scratch, folder, without_spark(Path(folder).name))
            take_turns(*(command_of(each, "local", each, *arguments) for each in LOCAL))
    elif part == "long":
        arguments = (out, scratch, data.prepare(part, scratch.parent).folder, without_spark(part))
        take_turns(*(command_of(each, "local", each, *arguments) for each in ON_LONG))
    else:
        launch("spark-de", part, out, scratch)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python run.py bench", description=__doc__)
    parts = (*TOPICS, *SYSTEMS)
    parser.add_argument(
        "--only", nargs="+", choices=parts, default=parts, help="the systems and topics to run"
    )
    parser.add_argument(
        "--data", nargs="+", choices=DATA, default=DATA, help="the first also warms up the JVM"
    )
    parser.add_argument("--report", action="store_true", help="only print the last run's tables again")
    parser.add_argument(
        "--publish",
        action="store_true",
        help="write the raw rows and the targets into benchmarks/, and the ratios to peers into docs/",
    )
    arguments = parser.parse_args()
    systems = set(arguments.only) - set(TOPICS)
    if arguments.publish and systems and (systems != set(SYSTEMS) or tuple(arguments.data) != DATA):
        parser.error("A ratio needs one run, so --publish takes all the systems and data, or only topics.")
    home = cache_directory() / "benchmarks"
    out = home / "results.jsonl"
    scratch = home / "scratch"
    failed = []
    if not arguments.report:
        needed = arguments.data if systems or "local" in arguments.only else ()
        folders = [data.prepare(name, home).folder for name in needed]
        home.mkdir(parents=True, exist_ok=True)
        out.unlink(missing_ok=True)
        for part in arguments.only:
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            Recorder(str(out), part, "").note("machine", text=machine())
            try:
                run_part(part, out, scratch, folders)
            except subprocess.SubprocessError:
                failed.append(part)
        shutil.rmtree(scratch)
    results = Results(out)
    print(report.sections(results)["headline"], report.targets_table(results), sep="\n\n")
    if failed:
        raise SystemExit(f"These failed or gave a wrong result: {', '.join(failed)}")
    if arguments.publish:
        results.add_to(PUBLISHED)
        report.publish(Results(PUBLISHED), ROOT)


if __name__ == "__main__":
    main()
