"""Lists of BLOBs, column defaults and purge where Spark does the work."""

import pytest

from tests.support.erasure import MARKER, holders
from tests.support.samples import make, rows


def test_spark_reads_and_writes_lists_of_blobs_and_fills_defaults(spark, path):
    table = make(path, "id int, n int default 7, shots array<blob>, named map<string, blob>", spark=spark)
    table.append(spark.sql("select 1 id, array(X'01', null) shots, map('k', X'02') named"))
    table.append(table.to_df(blobs="descriptor").selectExpr("2 id", "cast(null as int) n", "shots", "named"))
    assert rows(table.to_df()) == [(id, 7, [b"\1", None], {"k": b"\2"}) for id in (1, 2)]


@pytest.mark.parametrize("dry_run", [True, False])
def test_purge_takes_a_filter_that_only_spark_evaluates(spark, path, dry_run):
    table = make(path, "id int, email string", [(1, MARKER), (2, "b")], spark=spark)
    result = table.purge("soundex(email) = soundex('aa@erase.me')", dry_run=dry_run)
    assert (result.rows_deleted, result.groups_rewritten, bool(holders(path))) == (1, 1, dry_run)
