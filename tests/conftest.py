import os
import sys
import tempfile

import pytest

from tests.support import routes
from tests.support.serverless import refuse_settings_and_caching
from tests.support.servers.loopback import LOOPBACK

NOT_QUICK = (
    *(f"tests/{folder}" for folder in ("spark", "peers", "deployment", "semantics", "faults", "model")),
    "tests/cli/test_first_run.py",
    "tests/interop/test_training_torch.py",
)
STARTS_A_SERVER = (
    "pyspark.core.context.launch_gateway",
    "tests.support.api.Api.__enter__",
    "tests.support.servers.loopback.Program.__init__",
    "tests.support.servers.loopback.make_server",
    "tests.support.servers.s3.S3Server.__enter__",
)


def pytest_configure():
    """Spark listens on the machine's network address unless it is told otherwise. Child processes inherit this."""
    os.environ["SPARK_LOCAL_IP"] = LOOPBACK


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only the tests that need no Spark, server or peer")


def pytest_ignore_collect(collection_path, config):
    return (config.getoption("quick") and any(map(collection_path.match, NOT_QUICK))) or None


@pytest.fixture(scope="session", autouse=True)
def no_servers_when_quick(request):
    """The quick tier leaves a test to the full one as soon as it would start Spark or a server."""

    def skip(*given, **named):
        pytest.skip("needs Spark or a server")

    with pytest.MonkeyPatch.context() as patch:
        for start in STARTS_A_SERVER if request.config.getoption("quick") else ():
            patch.setattr(start, skip)
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """When two processes share the tests, those that share a JVM or a file's fixtures stay together.

    The slow ones come first, so that the quick ones even out the end.
    """
    items.sort(key=lambda item: item.path.parent.name not in ("spark", "peers", "deployment", "cli"))
    for item in items if config.pluginmanager.hasplugin("xdist") else ():
        on_spark, with_peers = "spark" in item.fixturenames, item.path.parent.name == "peers"
        item.add_marker(
            pytest.mark.xdist_group("peers" if with_peers else "spark" if on_spark else item.path.stem)
        )


@pytest.fixture(scope="session")
def spark():
    """One session for the whole run, built as a user would: with no setting of ours.

    SPARK_DE_TEST_REMOTE points it at a Spark Connect server, which is then as strict as serverless compute.
    """
    from pyspark.sql import SparkSession

    os.environ["PYSPARK_PYTHON"] = sys.executable
    with tempfile.TemporaryDirectory() as warehouse:
        if remote := os.environ.get("SPARK_DE_TEST_REMOTE"):
            refuse_settings_and_caching()
            builder = SparkSession.builder.remote(remote)
        else:
            builder = (
                SparkSession.builder.master("local[2]")
                .config("spark.ui.enabled", "false")
                .config("spark.ui.showConsoleProgress", "false")
                .config("spark.sql.warehouse.dir", warehouse)
                # Tiny jobs run faster without the optimising compiler.
                .config("spark.driver.extraJavaOptions", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
            )
        session = builder.config("spark.sql.shuffle.partitions", "3").getOrCreate()
        session.conf.set("spark.sql.session.timeZone", "UTC")
        yield session
        session.stop()


@pytest.fixture(autouse=True)
def no_session_unless_asked(request, monkeypatch):
    """Otherwise a test would run on Spark, and in its time zone, or not, by the tests that came before it."""
    if "spark" not in request.fixturenames:
        monkeypatch.setattr("spark_de.table.context.Context.session", lambda self: self.given_session)


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "table")


@pytest.fixture
def parquet_route(monkeypatch):
    routes.force("parquet", monkeypatch)


@pytest.fixture(params=routes.ALL)
def route(request, monkeypatch):
    """Each way to read a DataFrame in turn."""
    routes.force(request.param, monkeypatch)
    return request.param


@pytest.fixture
def as_if_large(monkeypatch):
    """A function, after which a tiny table takes the ways of a huge one on a cluster."""

    def enlarge():
        for name, value in {
            "tasks.LocalRunner.is_cluster": True,
            "tasks._LEAST_CLUSTER_SLOTS": 3,
            "exchange._BYTES_IN_MEMORY": 2000,
            "backfill.control.monitor.FAR_SECONDS": 0.05,
            "backfill.stored_piece._FEW_ROWS": 0,
            "backfill.memo._STRETCH_ROWS": 3,
            "backfill.distinct._ROWS_WORTH_A_BUCKET": 1,
            "columns.children.matching._ROWS_WORTH_A_BUCKET": 1,
            "columns.children.matching._BYTES_WORTH_A_WRITER": 1,
            "columns.children.matching._MOST_FACT_FILES": 1,
            "columns.freshness._MOST_SHEETS_A_GROUP": 1,
            "columns.freshness._HASHES_WORTH_A_TASK": 1,
            "commit.trail._MOST_PARTS_FOLLOWED": 1,
            "interop.adopt.kinds.iceberg_files._BYTES_WORTH_A_TASK": 1,
            "interop.adopt.kinds.media._ENOUGH_PREFIXES": 2,
            "interop.adopt.kinds.media._FILES_WORTH_A_TASK": 1,
            "interop.adopt.kinds.media._MOST_ROWS": 3,
            "interop.adopt.matching._KEYS_WORTH_A_TASK": 1,
            "interop.adopt.matching._MOST_READERS": 0,
            "maintenance.needs._ENTRIES_WORTH_A_TASK": 1,
            "storage.s3_listing._MOST_PAGES": 1,
            "storage.s3_listing._PAGE_KEYS": 2,
        }.items():
            monkeypatch.setattr(f"spark_de.{name}", value)

    return enlarge


@pytest.fixture(params=["small", "as if large"])
def either_size(request, as_if_large):
    if request.param != "small":
        as_if_large()
