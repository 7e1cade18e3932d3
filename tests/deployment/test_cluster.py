"""A standalone master and two workers, with the table on S3. One run serves every test."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

import spark_de as de
from tests.deployment.servers import LOOPBACK, ROOT, SMALL_JVM, Server, environment, free_port
from tests.support.environments import java_paimon_python
from tests.support.servers.s3 import KEY, SECRET, s3  # noqa: F401
from tests.support.tables import tuples

TIME_LIMIT = 500
VALUES = {number: number if number < 3990 else -number for number in range(4010)}


@pytest.fixture(scope="module")
def run(s3, tmp_path_factory):  # noqa: F811
    folder, location, port = tmp_path_factory.mktemp("cluster"), s3.new_location(), free_port()
    url, bare_python = f"spark://{LOOPBACK}:{port}", java_paimon_python()
    settings = {
        "spark.driver.extraJavaOptions": SMALL_JVM,
        "spark.executor.extraJavaOptions": SMALL_JVM,
        "spark.executor.memory": "512m",
        "spark.cores.max": 2,
        "spark.executor.cores": 1,
        "spark.executor.resource.gpu.amount": 1,
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.sql.shuffle.partitions": 2,
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.dir": folder.as_uri(),
        "spark.ui.enabled": "false",
        "spark.master.rest.enabled": "false",
    }
    (folder / "spark-defaults.conf").write_text("".join(f"{k} {v}\n" for k, v in settings.items()))
    quiet = (ROOT / "conf" / "log4j2.properties").read_text()
    (folder / "log4j2.properties").write_text(quiet.replace("= error", "= info").replace("{short}", ""))
    # A bare name, so that each node finds its own Python on its PATH.
    env = {"SPARK_CONF_DIR": str(folder), "SPARK_DAEMON_JAVA_OPTS": SMALL_JVM, "PYSPARK_PYTHON": "python"}

    def daemon(name, kind, *arguments, python=sys.executable):
        return Server(
            *(
                "spark-class",
                f"org.apache.spark.deploy.{kind}",
                "--host",
                LOOPBACK,
                "--webui-port",
                0,
                *arguments,
            ),
            log=folder / f"{name}.log",
            time_limit=TIME_LIMIT,
            env=env | {"WORKER": name, "PATH": environment(python)["PATH"]},
        )

    def worker(name, python=sys.executable):
        devices = folder / f"{name}.devices"  # declared, not real
        gpu = {"id": {"componentName": "spark.worker", "resourceName": "gpu"}, "addresses": [f"GPU-{name}"]}
        devices.write_text(json.dumps([gpu]))
        own = {"spark.worker.resourcesFile": devices, "spark.worker.resource.gpu.amount": 1}
        properties = folder / f"{name}.conf"
        properties.write_text("".join(f"{key} {value}\n" for key, value in (settings | own).items()))
        arguments = ("-c", 1, "-m", "1g", "-d", folder / name, "--properties-file", properties, url)
        return daemon(name, "worker.Worker", *arguments, python=python)

    with ExitStack() as stack:
        stack.enter_context(daemon("master", "master.Master", "--port", port)).wait_for(port)
        workers = {name: stack.enter_context(worker(name)) for name in ("first", "second")}
        job = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("cluster_job.py"), url, location],
            cwd=folder,
            env=environment() | env,
            stdin=subprocess.PIPE,
            stdout=stack.enter_context((folder / "driver.log").open("w")),
            stderr=subprocess.STDOUT,
            text=True,
        )
        stack.callback(job.kill)
        with job.stdin:
            json.dump(s3.storage_options, job.stdin)
        deadline = time.monotonic() + TIME_LIMIT

        def wait_for(name):
            while job.poll() is None and time.monotonic() < deadline and not (folder / name).exists():
                time.sleep(0.05)

        wait_for("doomed")
        assert (folder / "doomed").exists(), (folder / "driver.log").read_text()[-6000:]
        workers.pop((folder / "doomed").readlink().name).kill()
        wait_for("written")
        workers.popitem()[1].kill()
        stack.enter_context(worker("bare", bare_python))
        (folder / "survivor.killed").touch()
        assert job.wait(max(deadline - time.monotonic(), 1)) == 0, (folder / "driver.log").read_text()[-6000:]
    table = de.Table(location, storage_options=s3.storage_options, local=True)
    return SimpleNamespace(folder=folder, table=table, **json.loads((folder / "report.json").read_text()))


def test_the_table_is_right_although_a_worker_died_in_the_backfill(run):
    assert any("ExecutorLostFailure" in file.read_text() for file in run.folder.glob("eventlog*/events*"))
    assert sorted(tuples(run.table)) == [(number, value, 2 * value) for number, value in VALUES.items()]
    assert run.sums == [2 * sum(VALUES.values())] * 2
    assert run.table.version == 5 and run.table.verify(deep=True).data_files == 1


def test_each_task_that_asks_for_a_gpu_sees_only_its_own(run):
    assert run.devices and set(run.devices) <= {"first has GPU-first", "second has GPU-second"}
    assert run.devices_afterwards == [None]


def test_no_credential_is_in_any_log_or_plan(run):
    logs = {file: file.read_bytes() for file in run.folder.rglob("*") if file.is_file()}
    assert any(b"physicalPlanDescription" in text for text in logs.values())
    assert any(file.name == "stderr" for file in logs)
    assert [file for file, text in logs.items() if KEY.encode() in text or SECRET.encode() in text] == []


def test_a_worker_without_the_package_says_how_to_install_it(run):
    assert ["Install spark-de with pip" in message for message in run.missing] == [True] * 3
