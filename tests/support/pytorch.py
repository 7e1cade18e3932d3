"""A Python with PyTorch, built on first use.

PyPI's Linux wheels need gigabytes of CUDA libraries, so it is conda-forge's build for processors.
"""

import os
import subprocess
import sys

from filelock import FileLock

from run import ROOT, cache_directory, fetch_from_conda

PYTORCH = "pytorch=2.*=cpu_generic*"


def torch_python():
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    prefix = cache_directory() / "environments" / f"pytorch-{version}"
    with FileLock(cache_directory() / "pytorch.lock", timeout=1200):
        if not (prefix / ".installed").exists():
            fetch_from_conda(f"{PYTORCH} python={version}", prefix, "fetch PyTorch")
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
