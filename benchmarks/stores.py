"""Have several systems query one warehouse in turns: on a disk, and on S3 with 20 ms added to each request."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from benchmarks.on_spark import JavaPaimon, start

STORES = ("disk", "S3")
#: How Java Paimon reaches S3: the client of Spark 4.0's Hadoop.
_S3A = ("org.apache.hadoop:hadoop-aws:3.4.1", "software.amazon.awssdk:bundle:2.24.6")


def query_in_turns(module: str, systems: Iterable[str], out: str, scratch: str, **more: Any) -> None:
    """`scratch` has a warehouse for each store. The module gets `out`, `scratch`, its system and a plan in JSON."""
    from benchmarks.launch import command_of
    from benchmarks.turns import TIME_LIMIT, take_turns
    from spark_de.storage import Store
    from tests.support import environments
    from tests.support.servers.s3 import S3Server

    jars = os.pathsep.join(str(environments.maven_jar(each)) for each in (environments.PAIMON_SPARK, *_S3A))
    with S3Server(TIME_LIMIT) as s3:
        bucket = Store(s3.new_location(), s3.storage_options)
        local = Store(Path(scratch, "S3"))
        for file in local.walk():
            bucket.write(file.path, local.read(file.path))
        s3.configure(latency=0.02)
        warehouses = {"disk": str(Path(scratch, "disk")), "S3": bucket.root}
        plan = json.dumps({"warehouses": warehouses, "login": s3.storage_options, "jars": jars, **more})
        take_turns(*(command_of(each, module, out, scratch, each, plan) for each in systems))


def sessions(system: str, scratch: str, plan: dict[str, Any]) -> dict[str, SparkSession]:
    """For each store, one in which a table's bare name finds it."""
    return _java_sessions(scratch, plan) if system == "Java Paimon" else _our_sessions(plan)


def _our_sessions(plan: dict[str, Any]) -> dict[str, SparkSession]:
    import spark_de as de

    spark = start({})
    logins = {"disk": None, "S3": plan["login"]}
    return {
        store: de.extend(spark.newSession(), de.Catalog(folder, storage_options=logins[store]))
        for store, folder in plan["warehouses"].items()
    }


def _java_sessions(scratch: str, plan: dict[str, Any]) -> dict[str, SparkSession]:
    login = plan["login"]
    settings = JavaPaimon.settings(Path(scratch)) | {"spark.driver.extraClassPath": plan["jars"]}
    for store, folder in plan["warehouses"].items():
        catalog = f"spark.sql.catalog.{store}"
        settings[catalog] = "org.apache.paimon.spark.SparkCatalog"
        settings[f"{catalog}.warehouse"] = (
            folder.replace("s3:", "s3a:") if store == "S3" else Path(folder).as_uri()
        )
        settings[f"{catalog}.cache-enabled"] = "false"  # spark-de too loads the table for each query
    s3 = {
        "endpoint": login["endpoint_url"],
        "endpoint.region": login["region"],
        "access.key": login["key"],
        "secret.key": login["secret"],
        "path.style.access": "true",
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
    }
    spark = start(settings | {f"spark.hadoop.fs.s3a.{key}": value for key, value in s3.items()})
    found = {store: spark.newSession() for store in plan["warehouses"]}
    for store, session in found.items():
        session.sql(f"USE {store}.default")
    return found
