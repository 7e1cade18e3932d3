"""Each system's Python, with the peers from their registries."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.turns import TIME_LIMIT, Command, take_turns
from run import ROOT
from tests.support import environments

#: The jars of each system that runs on Spark.
ON_SPARK = {
    "spark-de": (),
    "spark-de on Spark 4.0": (),
    "Java Paimon": (environments.PAIMON_SPARK,),
    "Delta": environments.DELTA,
    "Iceberg": environments.ICEBERG,
}


def _plain_install(name: str, *requirements: str) -> Path:
    """As pip leaves it, without the bytecode that the tests add to Spark's archive."""
    return environments.python_with(f"bench-{name}", *requirements, "psutil", plain=True)


def _python(system: str, module: str) -> Path:
    if ON_SPARK.get(system):
        return _plain_install("spark-4.0", *environments.SPARK_4_0)
    if system == "spark-de on Spark 4.0":
        return _plain_install("ours-4.0", *environments.SPARK_4_0, "--editable", ".")
    if system == "spark-de" and module == "on_spark":
        return _plain_install("ours", "--editable", ".")
    if system == "pypaimon":
        return _plain_install("pypaimon", f"pypaimon=={environments.PAIMON_VERSION}")
    if system == "pypaimon, Rust":
        return _plain_install(
            "pypaimon-rust", f"pypaimon=={environments.PAIMON_VERSION}", "pypaimon-rust==0.4.0"
        )
    if system.startswith("Lance"):
        return _plain_install("lance", "pylance", "numpy")
    return Path(sys.executable)


def command_of(system: str, module: str, *arguments: object) -> Command:
    """For a module of the benchmark, in that system's environment."""
    python = _python(system, module)
    return {
        "args": [python, "-m", f"benchmarks.{module}", *map(str, arguments)],
        "cwd": ROOT,
        "env": environments.environment_for(python) | {"PYTHONPATH": str(ROOT)},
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
