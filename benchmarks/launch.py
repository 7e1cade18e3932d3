"""Each system's Python, with the peers from their registries."""

from __future__ import annotations

import io
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.turns import TIME_LIMIT, Command, take_turns
from run import ROOT, cache_directory
from tests.support import environments

ICEBERG = ("org.apache.iceberg:iceberg-spark-runtime-4.0_2.13:1.12.0",)
#: The jars of each system that runs on Spark.
ON_SPARK = {
    "spark-de": (),
    "spark-de on Spark 4.0": (),
    "Java Paimon": (environments.PAIMON_SPARK,),
    "Delta": environments.DELTA,
    "Iceberg": ICEBERG,
}
#: The commit that the system `release` runs, to show what has become slower or faster since.
RELEASE = "60edb52"


def _python(system: str) -> Path:
    if ON_SPARK.get(system):
        return environments.python_with("bench-spark-4.0", *environments.SPARK_4_0, "psutil")
    if system == "spark-de on Spark 4.0":
        return environments.python_with(
            "bench-ours-4.0", *environments.SPARK_4_0, "psutil", "--editable", "."
        )
    if system == "pypaimon":
        return environments.python_with(
            "bench-pypaimon", f"pypaimon=={environments.PAIMON_VERSION}", "psutil"
        )
    if system.startswith("Lance"):
        return environments.python_with("bench-lance", "pylance", "numpy", "psutil")
    return Path(sys.executable)


def _release_folder() -> Path:
    """The release's package, beside today's benchmarks."""
    folder = cache_directory() / "benchmarks" / "release"
    shutil.rmtree(folder, ignore_errors=True)
    archive = subprocess.run(
        ["git", "archive", RELEASE, "spark_de"], cwd=ROOT, check=True, stdout=subprocess.PIPE
    )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    for name in ("benchmarks", "tests", "run.py"):
        (folder / name).symlink_to(ROOT / name)
    return folder


def command_of(system: str, module: str, *arguments: object) -> Command:
    """For a module of the benchmark, in that system's environment."""
    python = _python(system)
    folder = _release_folder() if system == "release" else ROOT
    return {
        "args": [python, "-m", f"benchmarks.{module}", *map(str, arguments)],
        "cwd": folder,
        "env": environments.environment_for(python) | {"PYTHONPATH": str(folder)},
    }


def launch(system: str, module: str, *arguments: object) -> None:
    subprocess.run(**command_of(system, module, *arguments), check=True, timeout=TIME_LIMIT)


def ask_peers(out: str, data: str, calls: Mapping[str, Sequence[object]]) -> None:
    """For each system, a function of `benchmarks.peer` and its arguments. They take turns."""
    commands = [
        command_of(system, "peer", function, out, system, data, *arguments)
        for system, (function, *arguments) in calls.items()
    ]
    take_turns(*commands)
