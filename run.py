"""Set up whatever is missing, then run one of the project's commands. Needs only Python 3.10+.

  python run.py demo            a tour on real data
  python run.py test [args]     the tests; arguments go to pytest
      --quick                   only those that need no Spark, server or peer; a few minutes
      --lowest                  with the lowest versions that pyproject.toml allows
  python run.py lint            ruff and mypy
  python run.py docs            the manual and the API reference, as a site in site/
  python run.py bench [args]    the benchmarks

Packages go into .venv, and tools into .cache (or $SPARK_DE_CACHE).
"""

from __future__ import annotations

import ast
import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
EXTRAS = {"demo": "demo", "test": "test", "lint": "test", "docs": "docs", "bench": "test,bench"}
JAVA_VERSIONS = range(17, 23)  # Spark 4.0, which the tests also run, does not start on later ones
JAVA_PACKAGE = "openjdk=17"
FETCH_WITH_RATTLER = """
import asyncio, pathlib, sys
from rattler import Gateway, VirtualPackage, install, solve

async def fetch(packages, prefix, cache):
    records = await solve(
        ["conda-forge"], packages.split(), Gateway(cache / "index"), virtual_packages=VirtualPackage.detect()
    )
    await install(records, prefix, cache_dir=cache / "packages", show_progress=False)

asyncio.run(fetch(sys.argv[1], sys.argv[2], pathlib.Path(sys.argv[3])))
"""
#: Spark's workers import pyspark from this archive, where Python caches nothing. With bytecode in it, each of
#: the many workers that the tests start takes half the time.
COMPILE_SPARKS_ARCHIVE = """
import importlib.util, pathlib, py_compile, shutil, tempfile, zipfile

for spec in filter(None, [importlib.util.find_spec("pyspark")]):
    package = pathlib.Path(spec.origin).parent
    archive = package / "python" / "lib" / "pyspark.zip"
    with tempfile.TemporaryDirectory(dir=archive.parent) as folder:
        copy = shutil.copy(archive, folder)  # the installer's cache may share the file
        with zipfile.ZipFile(copy, "a") as contents:
            names = set(contents.namelist())
            for name in names:
                if name.endswith(".py") and "/tests/" not in name and f"{name}c" not in names:
                    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
                    source = contents.extract(name, folder)
                    compiled = py_compile.compile(source, f"{source}c", name, True, invalidation_mode=unchecked)
                    contents.write(compiled, f"{name}c")
        pathlib.Path(copy).replace(archive)
"""


class SetupError(Exception):
    """Something could not be installed."""


def cache_directory() -> Path:
    path = Path(os.environ.get("SPARK_DE_CACHE") or ROOT / ".cache").resolve()
    path.mkdir(parents=True, exist_ok=True)
    return path


def program(venv: Path, name: str) -> Path:
    return venv / "Scripts" / f"{name}.exe" if os.name == "nt" else venv / "bin" / name


def say(message: str) -> None:
    print(f"run.py: {message}", file=sys.stderr, flush=True)


def call(what: str, *command: str | Path, env: dict[str, str] | None = None) -> None:
    """Run one set-up step; its output goes to standard error."""
    if subprocess.run(command, cwd=ROOT, env=env, stdout=2).returncode:
        raise SetupError(f"Could not {what}; the reason is above. Put it right and run the command again.")


def installer_environment() -> dict[str, str]:
    """uv and the conda clients do not read pip's settings, so pass the index and certificates on."""
    settings = {}
    for python in (program(cache_directory() / "uv", "python"), Path(sys.executable)):
        if python.exists() and not settings:
            listed = subprocess.run([python, "-m", "pip", "config", "list"], capture_output=True, text=True)
            for name, value in re.findall(r"^(?:global|install)\.([\w-]+)=(.*)$", listed.stdout, re.M):
                settings[name] = ast.literal_eval(value)
    env = dict(os.environ)
    for ours, value in {
        "UV_DEFAULT_INDEX": env.get("UV_INDEX_URL") or env.get("PIP_INDEX_URL") or settings.get("index-url"),
        "UV_EXTRA_INDEX_URL": env.get("PIP_EXTRA_INDEX_URL") or settings.get("extra-index-url"),
        "SSL_CERT_FILE": env.get("PIP_CERT") or env.get("REQUESTS_CA_BUNDLE") or settings.get("cert"),
        "UV_SYSTEM_CERTS": "true",
        "UV_HTTP_TIMEOUT": "300",
    }.items():
        if value:
            env.setdefault(ours, " ".join(value.split()) if ours == "UV_EXTRA_INDEX_URL" else value)
    return env


def find_uv() -> Path:
    if found := shutil.which("uv"):
        return Path(found)
    home = cache_directory() / "uv"
    if not program(home, "uv").exists():
        say("installing uv, which installs the rest")
        call("make a virtual environment (Debian needs python3-venv)", sys.executable, "-m", "venv", home)
        pip = (program(home, "python"), "-m", "pip", "--disable-pip-version-check")
        call("install uv", *pip, "install", "--quiet", "uv")
    return program(home, "uv")


def ensure_environment(venv: Path, *requirements: str, plain: bool = False) -> Path:
    """The Python of a virtual environment that holds `requirements`, given as pip's arguments.

    Unless it is to be `plain`, Spark's workers are compiled.
    """
    python = program(venv, "python")
    project = (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT) if "--editable" in requirements else b""
    stamp = venv / f".installed-{hashlib.sha256(repr(requirements).encode() + project).hexdigest()[:16]}"
    if not (stamp.exists() and python.exists()):
        uv, env = find_uv(), installer_environment()
        say(f"installing {' '.join(requirements)} into {venv}")
        if not python.exists():
            call(f"make {venv}", uv, "venv", "-q", "--allow-existing", "-p", sys.executable, venv, env=env)
        install = (uv, "pip", "install", "--quiet", "--python", python)
        call("install the packages", *install, *requirements, env=env)
        if not plain:
            call("compile Spark's workers", python, "-W", "ignore", "-c", COMPILE_SPARKS_ARCHIVE)
        for earlier in venv.glob(".installed-*"):
            earlier.unlink()
        stamp.touch()
    return python


def lowest_environment() -> Path:
    """The Python of an environment for the tests, with each package that users install at its lower bound."""
    for_users = (
        (ROOT / "pyproject.toml").read_text().partition("dependencies = [")[2].partition("\ndocs = [")[0]
    )
    bounds = re.findall(r'"([\w.-]+)(?:\[\w+\])?>=([\d.]+)[^";]*(;[^"]*)?"', for_users)
    pins = [f"{name}=={version}{marker}" for name, version, marker in bounds]
    return ensure_environment(cache_directory() / "environments" / "lowest", "--editable", ".[test]", *pins)


def inspect_java(java: str | Path | None) -> tuple[Path, int] | None:
    """The home and major version of a java program, if it runs."""
    if not java:
        return None
    try:
        command = [java, "-XshowSettings:properties", "-version"]
        shown = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60).stderr
    except (OSError, subprocess.TimeoutExpired):
        return None
    home = re.search(r"java\.home = (.+)", shown)
    version = re.search(r"java\.specification\.version = (?:1\.)?(\d+)", shown)
    return (Path(home[1].strip()), int(version[1])) if home and version else None


def find_java() -> tuple[Path, int]:
    """A Java that Spark runs on: from JAVA_HOME, else PATH, else conda-forge."""
    home = os.environ.get("JAVA_HOME")
    for java in (home and Path(home, "bin", "java"), shutil.which("java")):
        found = inspect_java(java)
        if found and found[1] in JAVA_VERSIONS:
            return found
        if java:
            say(f"passing over {java}, which " + (f"is Java {found[1]}" if found else "does not run"))
    prefix = cache_directory() / "java"
    if not (prefix / ".installed").exists():
        fetch_java(prefix)
    for directory in ("lib/jvm/bin", "Library/lib/jvm/bin", "bin", "Library/bin"):
        if found := inspect_java(prefix / directory / "java"):
            (prefix / ".installed").touch()
            return found
    raise SetupError(f"The Java in {prefix} does not run. Install Java 17 or 21 and set JAVA_HOME.")


def fetch_java(prefix: Path) -> None:
    say(f"found no Java 17 to {JAVA_VERSIONS[-1]}")
    fetch_from_conda(JAVA_PACKAGE, prefix, "fetch Java (or install Java 17 or 21 and set JAVA_HOME)")


def fetch_from_conda(packages: str, prefix: Path, what: str) -> None:
    """Install packages of conda-forge, separated by blanks, in `prefix`, in the place of whatever is there."""
    say(f"fetching {packages} from conda-forge into {prefix}")
    downloads = cache_directory() / "conda"
    shutil.rmtree(prefix, ignore_errors=True)
    if micromamba := shutil.which("micromamba"):
        create = (micromamba, "create", "--yes", "--quiet", "--root-prefix", downloads, "--prefix", prefix)
        command = (*create, "--override-channels", "-c", "conda-forge", *packages.split())
        call(what, *command, env=installer_environment())
    else:
        python = ensure_environment(cache_directory() / "rattler", "py-rattler>=0.30,<0.31")
        call(what, python, "-c", FETCH_WITH_RATTLER, packages, prefix, downloads, env=installer_environment())


def main(arguments: list[str]) -> int:
    command, *rest = arguments or [""]
    if command not in EXTRAS:
        asked = command in ("-h", "--help", "help")
        print(__doc__, file=sys.stdout if asked else sys.stderr)
        return 0 if asked else 2
    if command == "test" and "--lowest" in rest:
        rest.remove("--lowest")
        python = lowest_environment()
    else:
        python = ensure_environment(VENV, "--editable", f".[{EXTRAS[command]}]")
    env = dict(os.environ, PYSPARK_PYTHON=str(python), VIRTUAL_ENV=str(python.parents[1]))
    env["PATH"] = f"{python.parent}{os.pathsep}{env.get('PATH', '')}"
    env.pop("SPARK_HOME", None)  # another Spark's jars would not match the pyspark installed here
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # each worker would compile pandas and pyarrow again
    if command not in ("lint", "docs") and "--quick" not in rest:
        home, version = find_java()
        say(f"using Java {version} at {home}")
        env["JAVA_HOME"] = str(home)
    if command == "test" and rest in ([], ["--quick"]):
        rest += ["-n2", "--dist=loadgroup", "--no-loadscope-reorder"]
    steps: dict[str, list[list[str | Path]]] = {
        "demo": [[program(VENV, "spark-de"), "demo", *rest]],
        "test": [[python, "-m", "pytest", *rest]],
        "docs": [[python, "-m", "mkdocs", "build", *rest]],
        "bench": [[python, "-m", "benchmarks", *rest]],
        "lint": [
            [python, "-m", "ruff", "check", "."],
            [python, "-m", "ruff", "format", "--check", "."],
            [python, "-m", "mypy"],
        ],
    }
    codes = [subprocess.run(step, cwd=ROOT, env=env).returncode for step in steps[command]]
    return next(filter(None, codes), 0)


if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit(f"spark-de needs Python 3.10 or later, and this is {sys.version.split()[0]}.")
    try:
        sys.exit(main(sys.argv[1:]))
    except SetupError as error:
        sys.exit(f"run.py: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
