"""Spark's servers from the pyspark package, bound to loopback and unable to outlive a time limit."""

import sys
from contextlib import contextmanager
from pathlib import Path

import pyspark

from tests.support.environments import environment_for
from tests.support.servers.loopback import LOOPBACK, SMALL_JVM, Program, free_port

ROOT = Path(__file__).parents[2]
_SPARK_HOME = Path(pyspark.__file__).parent


def environment(python=sys.executable):
    own = {"SPARK_LOCAL_IP": LOOPBACK, "SPARK_LOCAL_HOSTNAME": LOOPBACK, "SPARK_SUBMIT_OPTS": SMALL_JVM}
    return environment_for(Path(python)) | own


class Server(Program):
    """A script of Spark's `bin`."""

    def __init__(self, script, *arguments, log, time_limit, env=None):
        variables = environment() | {"SPARK_HOME": str(_SPARK_HOME)} | (env or {})
        super().__init__(
            _SPARK_HOME / "bin" / script, *arguments, log=log, time_limit=time_limit, env=variables
        )


@contextmanager
def connect_server(folder, time_limit=860):
    """Gives the address of a Spark Connect server that has no setting of ours."""
    port = free_port()
    with Server(
        "spark-submit",
        *("--class", "org.apache.spark.sql.connect.service.SparkConnectServer"),
        *("--master", "local[2]", "--driver-java-options", SMALL_JVM),
        *("--conf", f"spark.connect.grpc.binding.address={LOOPBACK}"),
        *("--conf", f"spark.connect.grpc.binding.port={port}"),
        *("--conf", "spark.ui.enabled=false", "spark-internal"),
        log=folder / "connect.log",
        time_limit=time_limit,
    ) as server:
        server.wait_for(port)
        yield f"sc://{LOOPBACK}:{port}"
