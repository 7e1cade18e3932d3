"""Other Pythons and jars for tests and benchmarks, built on first use under .cache (or $SPARK_DE_CACHE)."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from xml.sax.saxutils import quoteattr

from filelock import FileLock

from run import JAVA_PACKAGE, SetupError, cache_directory, call, ensure_environment, fetch_from_conda, find_uv

PAIMON_VERSION = "2.1.0"
PAIMON_SPARK = f"org.apache.paimon:paimon-spark-4.0_2.13:{PAIMON_VERSION}"
PAIMON_FLINK = f"org.apache.paimon:paimon-flink-2.2:{PAIMON_VERSION}"
POSTGRES_JDBC = "org.postgresql:postgresql:42.7.4"
SQLITE_JDBC = "org.xerial:sqlite-jdbc:3.46.1.3"
DELTA = ("io.delta:delta-spark_2.13:4.0.1", "io.delta:delta-storage:4.0.1")
ICEBERG = ("org.apache.iceberg:iceberg-spark-runtime-4.0_2.13:1.12.0",)
SPARK_4_0 = ("pyspark>=4.0,<4.1", "pandas>=2.2,<3", "pyarrow>=21")
PINNED_SHA256 = {PAIMON_SPARK: "9a244ac682880f3bd9b42066ffedb090dc148e54bc8c41c651bb6039ad393f52"}


def uv():
    """The uv program. Test processes take turns, since the first may have to install it."""
    with _lock("uv"):
        return find_uv()


def python_with(name, *requirements, plain=False):
    """The Python of the virtual environment `name`, holding `requirements` (pip's arguments)."""
    uv()
    with _lock(name):
        return ensure_environment(cache_directory() / "environments" / name, *requirements, plain=plain)


def java_paimon_python():
    """pyspark 4.0, to be given a format's jars. Without this project, so that it stays a separate witness."""
    return python_with("java-paimon", *SPARK_4_0)


def pypaimon_python():
    indexes = ("paimon-vindex>=0.5,<0.6", "paimon-ftindex>=0.1,<0.2")
    return python_with("pypaimon", f"pypaimon[vortex,lance]=={PAIMON_VERSION}", *indexes)


def spark_4_0_python():
    """pyspark 4.0 with this project and its test tools."""
    return python_with("spark-4.0", *SPARK_4_0, "--editable", ".[test]")


def flink_python():
    """Flink with its Python API, which brings Flink's jars."""
    return python_with("flink", "apache-flink==2.2.1")


def conda_programs(package, cache=None):
    """The `bin` folder of a package from conda-forge."""
    prefix = (cache or cache_directory()) / "programs" / package.partition("=")[0]
    with _lock("conda"):
        if not (prefix / ".installed").exists():
            fetch_from_conda(package, prefix, f"fetch {package}")
            (prefix / ".installed").touch()
    return prefix / "bin"


def node_environment():
    """Variables for a program on Node.js: the machine's own, or else that of conda-forge."""
    if shutil.which("node") and shutil.which("npm"):
        return dict(os.environ)
    return os.environ | {"PATH": f"{conda_programs('nodejs=22')}{os.pathsep}{os.environ.get('PATH', '')}"}


def npm_programs(package):
    """The folder with the programs of `name@version` from npm."""
    prefix = cache_directory() / "programs" / package
    with _lock(package):
        if not (prefix / ".installed").exists():
            flags = ("--no-audit", "--no-fund", "--ignore-scripts", "--loglevel=error")
            call(
                f"install {package}",
                "npm",
                "install",
                *flags,
                "--prefix",
                prefix,
                package,
                env=node_environment(),
            )
            (prefix / ".installed").touch()
    return prefix / "node_modules" / ".bin"


def java_program():
    home = os.environ.get("JAVA_HOME")
    return Path(home, "bin", "java") if home else "java"


def compiling_java():
    """A `java` that can run a source file, which one without a compiler cannot."""
    modules = subprocess.run([java_program(), "--list-modules"], capture_output=True, text=True, timeout=60)
    if "jdk.compiler" in modules.stdout:
        return java_program()
    return conda_programs(JAVA_PACKAGE).parent / "lib" / "jvm" / "bin" / "java"


def spark_jars(*patterns):
    """Jars that pyspark ships."""
    folder = Path(find_spec("pyspark").origin).parent / "jars"
    return [jar for pattern in patterns for jar in sorted(folder.glob(f"{pattern}.jar"))]


def environment_for(python):
    """Variables for a process of another environment, without those that point back at this one."""
    ours = ("SPARK_HOME", "SPARK_REMOTE", "SPARK_CONNECT_MODE", "PYSPARK_", "PYTHONPATH", "VIRTUAL_ENV")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    path = f"{python.parent}{os.pathsep}{env.get('PATH', '')}"
    return env | {"PATH": path, "PYSPARK_PYTHON": str(python), "PYSPARK_DRIVER_PYTHON": str(python)}


def maven_jar(coordinates):
    """The jar `group:artifact:version[:classifier]`. Ivy checks the repository's checksum, and we our pinned one.

    $SPARK_DE_MAVEN_URL names a mirror of Maven Central.
    """
    group, *name = coordinates.split(":")
    jar = cache_directory() / "jars" / group / f"{'-'.join(name)}.jar"
    with _lock(jar.name):
        if jar.exists():
            return jar
        jar.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=jar.parent) as folder:
            fetched = _retrieve(coordinates, Path(folder))
            actual = hashlib.sha256(fetched.read_bytes()).hexdigest()
            expected = PINNED_SHA256.get(coordinates, actual)
            if actual != expected:
                raise SetupError(
                    f"The checksum of {coordinates} is {actual}, not {expected}. It was not kept."
                )
            fetched.replace(jar)
    return jar


def maven_jars(*coordinates):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(maven_jar, coordinates))


def _retrieve(coordinates, folder):
    """With the Ivy that pyspark ships."""
    mirror = os.environ.get("SPARK_DE_MAVEN_URL")
    root = f"root={quoteattr(mirror)}" if mirror else ""
    group, artifact, version, *classifier = coordinates.split(":")
    name = "-".join(("[artifact]-[revision]", *classifier))
    pattern = f'pattern="[organisation]/[module]/[revision]/{name}.[ext]"'
    settings = folder / "settings.xml"
    settings.write_text(
        '<ivysettings><settings defaultResolver="maven"/><resolvers>'
        f'<ibiblio name="maven" m2compatible="true" usepoms="false" {pattern} {root}/>'
        "</resolvers></ivysettings>"
    )
    (ivy,) = spark_jars("ivy-*")
    jar = folder / f"{artifact}.jar"
    command = [
        java_program(),
        "-XX:TieredStopAtLevel=1",
        "-jar",
        ivy,
        "-warn",
        "-settings",
        settings,
        "-cache",
        folder / "cache",
    ]
    command += ["-dependency", group, artifact, version, "-retrieve", folder / "[artifact].[ext]"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    if done.returncode or not jar.exists():
        raise SetupError(f"Ivy could not get {coordinates}:\n{done.stdout}{done.stderr}")
    return jar


def _lock(name):
    return FileLock(cache_directory() / f"{name}.lock", timeout=1200)
