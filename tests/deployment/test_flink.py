"""A Flink job and spark-de share a table."""

import os
from contextlib import closing

import pyarrow.compute as pc

import spark_de as de
from tests.peers.process import PeerProcess
from tests.support import environments
from tests.support.servers.loopback import SMALL_JVM


def test_flink_appends_and_merges_a_column_and_reads_our_backfill(tmp_path, monkeypatch):
    jars = [environments.maven_jar(environments.PAIMON_FLINK)]
    jars += environments.spark_jars("hadoop-client-*", "commons-logging-*")
    monkeypatch.setenv("HADOOP_CLASSPATH", os.pathsep.join(map(str, jars)))  # Flink adds it to its own
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", SMALL_JVM)
    catalog = de.Catalog(tmp_path / "warehouse")
    arguments = [(tmp_path / "warehouse").as_uri()]
    with closing(PeerProcess(environments.flink_python(), "flink_worker.py", arguments, tmp_path)) as flink:

        def sql(text):
            return flink.run("result = sql(text)", text=text)

        options = "'row-tracking.enabled' = 'true', 'data-evolution.enabled' = 'true'"
        sql(f"CREATE TABLE reviews (id INT, body STRING, stars INT) WITH ({options})")
        sql("INSERT INTO reviews VALUES (1, 'a', 1), (2, 'bb', 2), (3, 'ccc', 3)")
        catalog.create_table("votes", "id int, stars int", local=True).append(
            {"id": [1, 3], "stars": [10, 30]}
        )
        merge = "'default.reviews', '', '', 'votes', 'votes.id = reviews.id', 'stars = votes.stars', 1"
        sql(f"CALL sys.data_evolution_merge_into({merge})")

        table = catalog.table("reviews", local=True)
        assert ["stars"] in table.files()["write_cols"].to_pylist()
        assert table.to_arrow().to_pydict() == {
            "id": [1, 2, 3],
            "body": ["a", "bb", "ccc"],
            "stars": [10, 2, 30],
        }
        table.append({"id": [4], "body": ["dddd"], "stars": [4]})
        table.backfill(
            "score",
            lambda batch: pc.multiply(pc.utf8_length(batch["body"]), batch["stars"]),
            inputs=["body", "stars"],
            dtype="int",
        )
        assert sorted(sql("SELECT id, stars, score FROM reviews")) == [
            [1, 10, 10],
            [2, 2, 4],
            [3, 30, 90],
            [4, 4, 16],
        ]
