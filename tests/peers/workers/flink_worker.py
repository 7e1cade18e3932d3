"""Paimon in a Flink mini cluster, in batch mode. The argument is the warehouse."""

import sys

from protocol import serve
from pyflink.common import Configuration
from pyflink.table import EnvironmentSettings, TableEnvironment

SETTINGS = {
    "parallelism.default": "1",
    "table.dml-sync": "true",
    "table.local-time-zone": "UTC",
    **dict.fromkeys(("rest.address", "rest.bind-address"), "127.0.0.1"),
    **dict.fromkeys(("jobmanager.bind-host", "taskmanager.host", "taskmanager.bind-host"), "127.0.0.1"),
}


def start():
    configuration = Configuration()
    for key, value in SETTINGS.items():
        configuration.set_string(key, value)
    flink = TableEnvironment.create(
        EnvironmentSettings.new_instance().in_batch_mode().with_configuration(configuration).build()
    )

    def sql(text):
        return [list(row) for row in flink.execute_sql(text).collect()]

    sql(
        f"CREATE CATALOG paimon WITH ('type' = 'paimon', 'warehouse' = '{sys.argv[1]}', 'cache-enabled' = 'false')"
    )
    sql("USE CATALOG paimon")
    return {"sql": sql}


if __name__ == "__main__":
    serve(start)
