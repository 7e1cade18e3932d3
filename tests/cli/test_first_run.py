"""What a new user sees, from a process of its own in an empty folder."""

import json
import os
import subprocess
import sys

import spark_de as de
from tests.deployment.servers import SMALL_JVM
from tests.support.tables import filled, filled_media


def run(folder, *arguments, **variables):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("SPARK_", "PYSPARK_"))}
    env["SPARK_SUBMIT_OPTS"] = SMALL_JVM
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=folder, env=env | variables, capture_output=True, text=True, timeout=400
    )


def test_the_demo_runs_without_a_warning_and_leaves_only_its_table(tmp_path, path):
    done = run(tmp_path, "-m", "spark_de", "demo", path)
    assert (done.returncode, done.stderr) == (0, "")
    assert "336,776 flights" in done.stdout and os.listdir(tmp_path) == ["table"]
    table = de.Table(path, local=True)
    assert table.count("speed IS NOT NULL") == table.count("air_time IS NOT NULL")
    assert table.count("month = 12 AND dep_delay < 0") == 0 and table.count("temp IS NOT NULL") > 330_000


def test_sql_prints_its_rows_and_says_when_there_are_more(tmp_path, path):
    filled(path, 3)
    name = f"paimon_de.`{path}`"
    text = f"DELETE FROM {name} WHERE id = 0; SELECT id, :word AS word FROM {name} ORDER BY id"
    done = run(tmp_path, "-m", "spark_de", "sql", text, "--arg", "word=it's", "--json", "-n", "1")
    assert json.loads(done.stdout) == {"id": 1, "word": "it's"}
    assert done.stderr == "spark-de: there are more rows than --limit 1\n"


def test_a_session_of_our_own_is_extended_and_leaves_the_process_as_it_was(tmp_path, path):
    filled_media(path, 3)
    script = f"""
import os, spark_de as de
def host():
    sparks_own = "SPARK_AUTH_SOCKET_TIMEOUT", "SPARK_BUFFER_SIZE"
    return {{name: value for name, value in os.environ.items() if name not in sparks_own}}, os.fstat(2).st_ino
before = host()
spark = de.session()
assert before == host(), host()[0].keys() - before[0].keys()
print(spark.read.format('paimon_de').load({path!r}).count())
print(spark.newSession().read.format('paimon_de').load({path!r}).count())
"""
    done = run(tmp_path, "-c", script)
    assert done.stdout == "3\n3\n", done.stderr
    assert done.stderr.count("every BLOB in `image`") == 1  # from the plain data source alone


def test_the_installed_format_needs_no_import_and_no_registration(tmp_path, path):
    script = f"""
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
spark.range(3).write.format("paimon_de").mode("append").save({path!r})
print(spark.read.format("paimon_de").load({path!r}).count())
"""
    done = run(tmp_path, "-c", script, SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    assert done.stdout == "3\n", done.stderr


def test_a_failure_to_start_shows_its_reason(tmp_path):
    done = run(tmp_path, "-m", "spark_de", "sql", "SELECT 1", JAVA_TOOL_OPTIONS="-XX:+NoSuchFlag")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert done.stderr.index("Unrecognized VM option") < done.stderr.index("spark-de: Java exited")
    done = run(tmp_path, "-m", "spark_de", "sql", "SELECT 1", JAVA_HOME=str(tmp_path))
    assert done.returncode == 1 and "none under JAVA_HOME" in done.stderr
