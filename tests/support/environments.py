"""Other Pythons and jars for tests and benchmarks, built on first use under .cache (or $SPARK_DE_CACHE)."""

import hashlib
import os
import shutil
import time
import urllib.error
import urllib.request

from filelock import FileLock

from run import SetupError, cache_directory, ensure_environment, find_uv

PAIMON_VERSION = "2.1.0"
PAIMON_SPARK = f"org.apache.paimon:paimon-spark-4.0_2.13:{PAIMON_VERSION}"
SPARK_4_0 = ("pyspark>=4.0,<4.1", "pandas>=2.2,<3", "pyarrow>=21")
MAVEN_CENTRAL = "https://repo.maven.apache.org/maven2"
PINNED_SHA256 = {PAIMON_SPARK: "9a244ac682880f3bd9b42066ffedb090dc148e54bc8c41c651bb6039ad393f52"}


def uv():
    """The uv program. Test processes take turns, since the first may have to install it."""
    with _lock("uv"):
        return find_uv()


def python_with(name, *requirements):
    """The Python of the virtual environment `name`, holding `requirements` (pip's arguments)."""
    uv()
    with _lock(name):
        return ensure_environment(cache_directory() / "environments" / name, *requirements)


def java_paimon_python():
    """pyspark 4.0, to be given `paimon_jar()`. Without this project, so that it stays a separate witness."""
    return python_with("java-paimon", *SPARK_4_0)


def pypaimon_python():
    indexes = ("paimon-vindex>=0.5,<0.6", "paimon-ftindex>=0.1,<0.2")
    return python_with("pypaimon", f"pypaimon[vortex,lance]=={PAIMON_VERSION}", *indexes)


def spark_4_0_python():
    """pyspark 4.0 with this project and its test tools."""
    return python_with("spark-4.0", *SPARK_4_0, "--editable", ".[test]")


def paimon_jar():
    return maven_jar(PAIMON_SPARK)


def environment_for(python):
    """Variables for a process of another environment, without those that point back at this one."""
    ours = ("SPARK_HOME", "SPARK_REMOTE", "SPARK_CONNECT_MODE", "PYSPARK_", "PYTHONPATH", "VIRTUAL_ENV")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    path = f"{python.parent}{os.pathsep}{env.get('PATH', '')}"
    return env | {"PATH": path, "PYSPARK_PYTHON": str(python), "PYSPARK_DRIVER_PYTHON": str(python)}


def maven_jar(coordinates):
    """The jar `group:artifact:version`, checked against our pinned checksum or else the repository's.

    $SPARK_DE_MAVEN_URL names a mirror of Maven Central.
    """
    group, artifact, version = coordinates.split(":")
    jar = cache_directory() / "jars" / group / f"{artifact}-{version}.jar"
    repository = os.environ.get("SPARK_DE_MAVEN_URL", MAVEN_CENTRAL).rstrip("/")
    url = f"{repository}/{group.replace('.', '/')}/{artifact}/{version}/{jar.name}"
    with _lock(jar.name):
        if jar.exists():
            return jar
        jar.parent.mkdir(parents=True, exist_ok=True)
        partial = jar.with_suffix(".partial")
        try:
            algorithm, expected = "sha256", PINNED_SHA256.get(coordinates)
            if not expected:
                algorithm, expected = "sha1", _download(url + ".sha1", partial).decode()[:40].lower()
            actual = hashlib.new(algorithm, _download(url, partial)).hexdigest()
            if actual != expected:
                raise SetupError(
                    f"The checksum of {coordinates} is {actual}, not {expected}. It was not kept."
                )
            partial.replace(jar)
        finally:
            partial.unlink(missing_ok=True)
    return jar


def _download(url, path):
    for pause in (1, 5, None):
        try:
            with urllib.request.urlopen(url, timeout=120) as response, path.open("wb") as file:
                shutil.copyfileobj(response, file)
            break
        except OSError as error:
            refused = isinstance(error, urllib.error.HTTPError) and error.code < 500
            if refused or pause is None:
                raise SetupError(f"Could not download {url}: {error}") from error
            time.sleep(pause)
    return path.read_bytes()


def _lock(name):
    return FileLock(cache_directory() / f"{name}.lock", timeout=1200)
