"""Each system's Python, with the peers from their registries."""

from __future__ import annotations

import io
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from run import ROOT, cache_directory
from tests.support import environments

ICEBERG = ("org.apache.iceberg:iceberg-spark-runtime-4.0_2.13:1.12.0",)
#: The jars of each system that runs on Spark.
ON_SPARK = {
    "spark-de": (),
    "release": (),
    "spark-de on Spark 4.0": (),
    "Java Paimon": (environments.PAIMON_SPARK,),
    "Delta": environments.DELTA,
    "Iceberg": ICEBERG,
}
#: The commit that the system `release` runs, to show what has become slower or faster since.
RELEASE = "60edb52"
_TIME_LIMIT = 3600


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


def launch(system: str, module: str, *arguments: object) -> None:
    python = _python(system)
    command = [python, "-m", f"benchmarks.{module}", *map(str, arguments)]
    folder = _release_folder() if system.startswith("release") else ROOT
    variables = environments.environment_for(python) | {"PYTHONPATH": str(folder)}
    subprocess.run(command, check=True, cwd=folder, env=variables, timeout=_TIME_LIMIT)


def ask_peer(system: str, function: str, out: str, data: str, *arguments: object) -> None:
    """Run a function of `benchmarks.peer`."""
    launch(system, "peer", function, out, system, data, *arguments)
