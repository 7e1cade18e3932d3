"""A Python with PyTorch, built on first use.

PyPI's Linux wheels need gigabytes of CUDA libraries, so it is conda-forge's build for processors.
"""

import os
import shutil
import subprocess
import sys

from filelock import FileLock

from run import ROOT, SetupError, cache_directory

PYTORCH = "pytorch=2.*=cpu_generic*"


def torch_python():
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    prefix = cache_directory() / "environments" / f"pytorch-{version}"
    with FileLock(cache_directory() / "pytorch.lock", timeout=1200):
        if not (prefix / ".installed").exists():
            if not (micromamba := shutil.which("micromamba")):
                raise SetupError("The tests of PyTorch install it with micromamba. Put that on the PATH.")
            shutil.rmtree(prefix, ignore_errors=True)
            command = [micromamba, "create", "--yes", "--quiet", "--no-pyc", "--prefix", prefix]
            command += [
                "--root-prefix",
                cache_directory() / "conda",
                "--override-channels",
                "-c",
                "conda-forge",
            ]
            done = subprocess.run([*command, PYTORCH, f"python={version}"], capture_output=True, timeout=1200)
            if done.returncode:
                raise SetupError(f"micromamba could not install PyTorch:\n{done.stderr.decode()}")
            (prefix / ".installed").touch()
    return prefix / "bin" / "python"


def run_with_torch(script, *arguments):
    """What a script prints. It sees PyTorch, and otherwise this project and this Python's packages."""
    packages = [each for each in sys.path if each.endswith("site-packages")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *packages])}
    command = [torch_python(), script, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout
