"""The dependencies can be met on the oldest Python that the package declares."""

import re
import subprocess

from run import ROOT, find_uv, installer_environment


def test_the_dependencies_resolve_on_the_oldest_python():
    project = ROOT / "pyproject.toml"
    (oldest,) = re.findall(r'requires-python = ">=([\d.]+)"', project.read_text())
    done = subprocess.run(
        [find_uv(), "pip", "compile", "--python-version", oldest, project],
        env=installer_environment(),
        capture_output=True,
        text=True,
        timeout=540,
    )
    assert done.returncode == 0, done.stderr
