"""Tables made with CREATE TABLE ... USING paimon_de in Spark's own catalog.

Spark gives a Python source such a table's options once, when it is created, and never again. So they
are kept in the metadata of its first column, which Spark stores and hands back for every read. Writes
do not trust it: a DataFrame read from the table carries it along, and would be written to the wrong one.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from spark_de.errors import InvalidInput
from spark_de.expr.sqltext.literals import literal
from spark_de.format.types import quote
from spark_de.spark.unextended import unextended

if TYPE_CHECKING:
    from pyspark.sql import SparkSession
    from pyspark.sql.types import StructType

_KEY = "spark_de.options"


def remember(schema: StructType, given: Mapping[str, str]) -> None:
    if "storageoptions" in given or "catalogoptions" in given:
        raise InvalidInput(
            "A catalog table would show `storageOptions` and `catalogOptions` in its schema. "
            "Use the environment's credentials."
        )
    schema.fields[0].metadata[_KEY] = json.dumps(dict(given))


def recall(schema: StructType) -> dict[str, str]:
    return dict(json.loads(schema.fields[0].metadata.get(_KEY, "{}"))) if schema.fields else {}


def _sql_name(parts: Sequence[str]) -> str:
    return ".".join(map(quote, parts))


def knows(spark: SparkSession, parts: Sequence[str]) -> bool:
    from pyspark.errors import AnalysisException

    try:
        return unextended(spark).catalog.tableExists(_sql_name(parts))
    except AnalysisException:
        return False


def is_temporary(spark: SparkSession, parts: Sequence[str]) -> bool:
    return knows(spark, parts) and unextended(spark).catalog.getTable(_sql_name(parts)).isTemporary


def has_database(spark: SparkSession, name: str) -> bool:
    from pyspark.errors import AnalysisException

    try:
        return unextended(spark).catalog.databaseExists(quote(name))
    except AnalysisException:
        return False


def register_name(spark: SparkSession, parts: Sequence[str], path: str) -> None:
    unextended(spark).sql(f"CREATE TABLE {_sql_name(parts)} USING paimon_de LOCATION {literal(path)}")


def registered(spark: SparkSession, parts: Sequence[str]) -> tuple[str, str | None] | None:
    """The path and branch of a catalog table that stands for a whole Paimon table."""
    from pyspark.errors import PySparkException

    if not knows(spark, parts):
        return None
    try:
        given = recall(unextended(spark).read.table(_sql_name(parts)).schema)
    except PySparkException:  # a table that cannot be read is not ours, and may still be dropped
        return None
    if not given or given.keys() - {"path", "branch"}:
        return None
    return (given["path"], given.get("branch")) if _is_ours(spark, parts) else None


def _is_ours(spark: SparkSession, parts: Sequence[str]) -> bool:
    """A view or a copy of our table has the same metadata. DESCRIBE does not give the provider on every Spark."""
    *namespace, name = parts
    if not re.fullmatch(r"\w+", name):  # only a view can have such a name
        return False
    within = f"IN {_sql_name(namespace)}" if namespace else ""
    found = unextended(spark).sql(f"SHOW TABLE EXTENDED {within} LIKE '{name}'").collect()
    if not namespace and any(row.isTemporary for row in found):
        return False
    return any(re.search(r"(?im)^Provider: paimon_de$", row.information) for row in found)
