"""Lists of BLOBs, column defaults and purge where Spark does the work."""

import pytest

import spark_de as de
from spark_de.format.data.descriptors import encode_descriptor
from tests.support.erasure import MARKER, holders
from tests.support.samples import make, rows


def test_spark_reads_and_writes_lists_of_blobs_and_fills_defaults(spark, path):
    table = make(path, "id int, n int default 7, shots array<blob>, named map<string, blob>", spark=spark)
    table.append(spark.sql("select 1 id, array(X'01', null) shots, map('k', X'02') named"))
    table.append(table.to_df(blobs="descriptor").selectExpr("2 id", "shots", "named"))
    assert rows(table.to_df()) == [(id, 7, [b"\1", None], {"k": b"\2"}) for id in (1, 2)]


def test_sql_opens_a_file_for_a_descriptor_and_never_for_bytes(spark, path, tmp_path):
    song = tmp_path / "song"
    song.write_bytes(b"tra la")
    upload = encode_descriptor(str(song), 0, -1)
    table = make(path, "id int, b blob")
    name = f"paimon_de.`{path}`"
    de.sql(spark, f"INSERT INTO {name} VALUES (1, sys.path_to_descriptor(:song))", args={"song": str(song)})
    de.sql(spark, f"INSERT INTO {name} VALUES (2, X'{upload.hex()}'), (3, NULL)")
    de.sql(spark, f"UPDATE {name} SET b = sys.path_to_descriptor(concat('{song}', '')) WHERE id = 3")
    spark.conf.set("spark.paimon.blob-as-descriptor", "true")
    try:
        de.sql(spark, f"INSERT INTO {name} SELECT 4, b FROM {name} WHERE id = 1")
    finally:
        spark.conf.unset("spark.paimon.blob-as-descriptor")
    assert sorted(rows(table)) == [(1, b"tra la"), (2, upload), (3, b"tra la"), (4, b"tra la")]


@pytest.mark.parametrize("dry_run", [True, False])
def test_purge_takes_a_filter_that_only_spark_evaluates(spark, path, dry_run):
    table = make(path, "id int, email string", [(1, MARKER), (2, "b")], spark=spark)
    result = table.purge("soundex(email) = soundex('aa@erase.me')", dry_run=dry_run)
    assert (result.rows_deleted, result.groups_rewritten, bool(holders(path))) == (1, 1, dry_run)


def test_the_keyword_default_gives_the_default_and_null_stays_null(spark, path):
    columns = """id int, s string default 'it\\'s, (a)', d date default '2026-01-31', x decimal(4, 1) default -1.5,
        at timestamp_ntz default '2026-01-31 08:30:00',
        r struct<a: int, b: array<string>> default struct(1, array('z'))"""
    table = make(path, columns)
    table.append({"id": [0]})
    (filled,) = (row[1:] for row in rows(table))
    name = f"paimon_de.`{path}`"
    defaults = ", ".join(["DEFAULT"] * 5)
    de.sql(
        spark, f"INSERT INTO {name} VALUES (coalesce(1, 9), {defaults}), (2, NULL, NULL, NULL, NULL, NULL)"
    )
    de.sql(spark, f"INSERT INTO {name} (d, id, s) VALUES (default, 3, NULL)")
    de.sql(
        spark,
        f"""MERGE INTO {name} t USING (VALUES 3, 4) n(id) ON t.id = n.id
        WHEN MATCHED THEN UPDATE SET d = DEFAULT, x = NULL WHEN NOT MATCHED THEN INSERT VALUES (n.id, {defaults})""",
    )
    assert None not in filled
    assert sorted(rows(table)) == [
        (0, *filled),
        (1, *filled),
        (2, *[None] * 5),
        (3, None, filled[1], None, *filled[3:]),
        (4, *filled),
    ]
