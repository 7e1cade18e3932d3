"""One SQL script, run here and on Java Paimon."""

import spark_de as de
from tests.support.samples import rows

SCRIPT = """
    CREATE TABLE {t} (id INT, v BIGINT, note STRING, s STRUCT<a: INT, b: STRING>, p STRING) PARTITIONED BY (p)
        TBLPROPERTIES ('row-tracking.enabled' = 'true', 'data-evolution.enabled' = 'true',
                       'deletion-vectors.enabled' = 'true');
    INSERT INTO {t} SELECT int(id), id * 10, 'old', named_struct('a', int(id), 'b', 'x'), string(id % 3) FROM range(12);
    UPDATE {t} SET v = v + 1, note = upper(note) WHERE id % 2 = 0;
    ALTER TABLE {t} ADD COLUMN score DOUBLE;
    ALTER TABLE {t} RENAME COLUMN note TO remark;
    -- Java cannot update an added column until some commit has followed the change.
    DELETE FROM {t} WHERE id IN (3, 4);
    MERGE INTO {t} t USING (SELECT int(id) id, id / 4 score FROM range(2, 15)) s ON t.id = s.id
        WHEN MATCHED AND s.id = 5 THEN DELETE
        WHEN MATCHED AND s.id < 9 THEN UPDATE SET t.score = s.score
        WHEN MATCHED THEN UPDATE SET t.remark = NULL, t.s.b = 'y'
        WHEN NOT MATCHED AND s.id != 4 THEN INSERT (id, score, p) VALUES (s.id, s.score, 'new')
        WHEN NOT MATCHED BY SOURCE AND t.id = 0 THEN DELETE;
    CALL sys.create_tag(table => '{t}', tag => 'merged');
    INSERT OVERWRITE {t} PARTITION (p = '1') SELECT 100, 0L, 'only', NULL, NULL;
    CALL sys.compact(table => '{t}');
    DELETE FROM {t} WHERE p = '2'
"""
IDS = {"": [3, 6, 9, 12, 13, 14, 100], "VERSION AS OF 'merged'": [1, 2, 3, 6, 7, 8, 9, 10, 11, 12, 13, 14]}


def test_the_same_script_gives_the_same_rows_and_each_reads_the_others(spark, java, warehouse, new_location):
    mine, theirs = new_location().name, new_location().name
    de.sql(spark, SCRIPT.format(t=mine), warehouse=warehouse)
    for statement in SCRIPT.format(t=theirs).split(";"):
        java.sql(statement)
    for version, ids in IDS.items():
        queries = [f"SELECT * FROM {name} {version} ORDER BY id" for name in (mine, theirs)]
        results = [rows(java.sql(query)) for query in queries]
        results += [rows(de.sql(spark, query, warehouse=warehouse).toArrow()) for query in queries]
        assert [row[0] for row in results[0]] == ids
        assert results == [results[0]] * 4
