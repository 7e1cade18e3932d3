"""The dependencies can be met on the oldest Python that the package declares."""

import re
import subprocess

from run import ROOT, installer_environment
from tests.support.environments import uv


def test_the_dependencies_resolve_on_the_oldest_python():
    project = ROOT / "pyproject.toml"
    (oldest,) = re.findall(r'requires-python = ">=([\d.]+)"', project.read_text())
    done = subprocess.run(
        [uv(), "pip", "compile", "--python-version", oldest, project],
        env=installer_environment(),
        capture_output=True,
        text=True,
        timeout=540,
    )
    assert done.returncode == 0, done.stderr
