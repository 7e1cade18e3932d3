"""Generated queries and edits give what they give on the same rows in Spark's own Parquet tables.

SPARK_DE_SQL_SEEDS=0:5000 runs other seeds, and `-s` shows the counts.
"""

import os
import random
import re
from collections import Counter

import pyarrow as pa
import pytest
from pyspark.errors import AnalysisException

import spark_de as de
from tests.support import routes
from tests.support.sql_cases import TABLES, case

SEEDS = range(*map(int, os.environ.get("SPARK_DE_SQL_SEEDS", "0:300").split(":")))
#: Tiny queries spend their time on what these turn off.
QUICK = {
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.leafNodeDefaultParallelism": "1",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
}
#: By the rest of a seed. All routes are given the same columns, filter and limit.
SLOW_ROUTES = {0: "workers", 1: "general", 2: "parquet"}
OURS, THEIRS = "ours_", "theirs_"


def _rows(name, columns):
    """Ids ascend, so that a wrong filter skips a whole group."""
    chance = random.Random(name)

    def numbers():
        return pa.array([chance.choice([None, *range(9)]) for _ in range(9)], pa.int32())

    values = {each: numbers() for each in columns} | {"id": pa.array(range(9), pa.int32())}
    if "users" in values:
        values["users"] = pa.StructArray.from_arrays([numbers(), numbers()], ["id", "v"])
    return pa.table(values)


class World:
    def __init__(self, spark, folder):
        self.catalog = de.Catalog(folder / "ours")
        self.ours, self.theirs = de.extend(spark.newSession(), self.catalog), spark.newSession()
        self.databases = {database.replace("@", THEIRS) for database, _ in TABLES}
        for session in (self.ours, self.theirs):
            for key, value in QUICK.items():
                session.conf.set(key, value)
        for database in self.databases:
            self.theirs.sql(f"CREATE DATABASE {database} LOCATION '{folder}/{database}'")
        for key, columns in TABLES.items():
            rows = _rows(".".join(key), columns)
            if key[0] != "landing":
                self.catalog.create_table(".".join(key).replace("@", OURS), rows.schema)
                table = self.table(key)
                for start in (0, 3, 6):
                    table.append(rows.slice(start, 3))
                table.update({columns[1]: "8 - id"}, where="id IN (1, 7)")
                table.delete(f"id = {len(key[1]) + len(columns) - 6}")
                rows = table.to_arrow()
            self._store(".".join(key).replace("@", THEIRS), rows)
        self.ours.sql(f"USE {OURS}prod")
        self.theirs.sql(f"USE {THEIRS}prod")

    def _store(self, name, rows):
        """In one partition, so that no query needs a shuffle."""
        self.theirs.createDataFrame(rows).write.saveAsTable(f"{name}_files")
        self.theirs.sql(f"CREATE VIEW {name} AS SELECT /*+ COALESCE(1) */ * FROM {name}_files")
        self.theirs.sql(f"CACHE TABLE {name}")

    def table(self, key):
        return de.Table(self.catalog.table(".".join(key).replace("@", OURS)).path, local=True)

    def close(self):
        for database in self.databases:
            self.theirs.sql(f"DROP DATABASE {database} CASCADE")

    def expected(self, text):
        """None if Spark rejects it."""
        try:
            return _answer(self.theirs.sql(text.replace("@", THEIRS)))
        except AnalysisException:
            return None

    def found(self, made):
        text = made.text.replace("@", OURS)
        if made.table is None:
            return _answer(self.ours.sql(text))
        table = self.table(made.table)
        before = table.version
        try:
            self.ours.sql(text)
            return table.schema.names, _sorted(tuple(row.values()) for row in table.to_arrow().to_pylist())
        finally:
            if table.version != before:
                table.restore(before)

    def outcome(self, made):
        try:
            right = self.expected(made.expected)
        except Exception:
            return "Spark itself fails"
        try:
            found = self.found(made)
        except de.Unsupported:
            return "refused" if right else "both reject"
        except Exception as error:
            is_agreed = right is None and isinstance(error, AnalysisException)
            return "both reject" if is_agreed else f"FAILED {str(error)[:300]}"
        # Spark takes `FROM t WHERE limit IN (1)` for the alias WHERE and a LIMIT, which it then rejects.
        right = right or self.expected(
            re.sub(r"(?i)WHERE (?=limit|offset|values)", "WHERE true AND ", made.expected)
        )
        return "same" if found == right else f"DIFFERENT {found} for {right}"


def _answer(frame):
    rows = (
        tuple(each.asDict() if hasattr(each, "asDict") else each for each in row) for row in frame.collect()
    )
    return [name.lower() for name in frame.columns], _sorted(rows)


def _sorted(rows):
    return sorted(map(repr, rows))


@pytest.fixture
def world(spark, tmp_path):
    made = World(spark, tmp_path)
    yield made
    made.close()


def test_generated_sql_means_what_it_means_on_parquet(world, monkeypatch):
    counts = Counter()
    wrong = []
    for seed in SEEDS:
        made = case(seed)
        with monkeypatch.context() as patch:
            routes.force(SLOW_ROUTES.get(seed % 37, "driver"), patch)
            outcome = world.outcome(made)
        counts[
            "edits" if made.table else "queries", outcome.split()[0] if outcome[:2].isupper() else outcome
        ] += 1
        if outcome[:2].isupper():
            wrong.append(f"seed {seed}: {made.text}\n  {outcome}")
            print(wrong[-1], flush=True)
    print(sorted(counts.items()))
    assert not wrong, "\n".join(wrong[:10])
    assert counts["queries", "same"] + counts["edits", "same"] > 0.7 * len(SEEDS)
