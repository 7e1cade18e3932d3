"""What users write for Apache Paimon's Spark connector, with the rows that it must give.

`{t}` is a table that starts as `BIRDS` unless the case creates it, and `{u}` is a free name. The last statement
is the query. A text in the place of the rows is part of our refusal, where Java refuses too.
"""

BIRDS = (
    "ring int, kind string, grams int, nest struct<x: int, tree: string>, day string",
    [(1, "wren", 9, {"x": 1, "tree": "oak"}, "mon"), (2, "rook", 400, {"x": 2, "tree": "elm"}, "mon")],
    [(3, "tit", 11, None, "tue"), (4, "owl", 300, {"x": 4, "tree": "ash"}, "tue")],
)
DE = "'row-tracking.enabled' = 'true', 'data-evolution.enabled' = 'true', 'deletion-vectors.enabled' = 'true'"
GRAMS = "SELECT ring, grams FROM {t}"
MERGE_SCHEMA = "SET `spark.paimon.write.merge-schema`=true"


def merge(source, clauses, on="b.ring = s.ring"):
    return f"MERGE INTO {{t}} b USING ({source}) s ON {on} {clauses}"


def create(columns, options=""):
    return f"CREATE TABLE {{u}} ({columns}) TBLPROPERTIES ({DE}{options and ', '}{options})"


ROW_TRACKING = {
    "ids stay through an update, and new rows follow": (
        "UPDATE {t} SET grams = grams + 1 WHERE ring = 3",
        "INSERT INTO {t} (ring, day) VALUES (5, 'tue')",
        "SELECT ring, grams, _ROW_ID FROM `{t}$row_tracking` WHERE _ROW_ID > 1",
        [(3, 12, 2), (4, 300, 3), (5, None, 4)],
    ),
    "an update without a condition reaches every row": (
        "UPDATE {t} SET grams = ring, nest.x = 0",
        "SELECT grams, nest.x, nest.tree FROM {t}",
        [(1, 0, "oak"), (2, 0, "elm"), (3, 0, None), (4, 0, "ash")],
    ),
    "a partition column cannot be updated": ("UPDATE {t} SET day = 'wed'", "partition column"),
    "a merge by row id passes over ids that are gone": (
        merge(
            "SELECT * FROM VALUES (1L, 7), (99L, 8) v(id, g)",
            "WHEN MATCHED THEN UPDATE SET grams = s.g",
            "b._ROW_ID = s.id",
        ),
        GRAMS,
        [(1, 9), (2, 7), (3, 11), (4, 300)],
    ),
    "a self merge skips deleted rows": (
        "DELETE FROM {t} WHERE ring = 2",
        "MERGE INTO {t} b USING {t} s ON b._ROW_ID = s._ROW_ID WHEN MATCHED THEN UPDATE SET b.grams = s.ring * 2",
        GRAMS,
        [(1, 2), (3, 6), (4, 8)],
    ),
    "compaction cannot sort": (
        "CALL sys.compact(table => '{t}', order_strategy => 'order', order_by => 'ring')",
        "order",
    ),
}
DELETION = {
    "compaction keeps ids and deletes, and materializing renumbers": (
        "DELETE FROM {t} WHERE kind IN ('wren', 'tit')",
        "UPDATE {t} SET grams = 0",
        "CALL sys.compact(table => '{t}', options => 'compaction.min.file-num=2')",
        "CALL sys.materialize_deletion_vectors(`table` => '{t}', partitions => 'day=tue')",
        "SELECT ring, grams, _ROW_ID FROM {t}",
        [(2, 0, 1), (4, 0, 4)],
    ),
    "the first clause that fits decides": (
        merge(
            "SELECT * FROM VALUES (1), (2), (7) v(ring)",
            "WHEN MATCHED AND b.grams > 100 THEN UPDATE SET grams = 1 WHEN MATCHED THEN DELETE "
            "WHEN NOT MATCHED THEN INSERT (ring, day) VALUES (s.ring, 'wed') "
            "WHEN NOT MATCHED BY SOURCE AND b.ring = 4 THEN DELETE",
        ),
        GRAMS,
        [(2, 1), (3, 11), (7, None)],
    ),
    "an indexed filter skips deleted rows": (
        "CALL sys.create_global_index(table => '{t}', index_column => 'kind', index_type => 'btree', "
        "options => 'btree-index.records-per-range=500')",
        "DELETE FROM {t} WHERE ring = 2",
        "SELECT ring FROM {t} WHERE kind IN ('rook', 'owl')",
        [(4,)],
    ),
    "an indexed column refuses an update": (
        "CALL sys.create_global_index(table => '{t}', index_column => 'kind', index_type => 'btree')",
        merge("SELECT 1 ring", "WHEN MATCHED THEN UPDATE SET kind = 'jay'"),
        "index",
    ),
    "an index is built and dropped by partition": (
        "CALL sys.create_global_index(table => '{t}', index_column => 'kind', index_type => 'btree', "
        "partitions => 'day=mon;day=tue')",
        "CALL sys.drop_global_index(table => '{t}', index_column => 'kind', index_type => 'btree', "
        "partitions => 'day=mon')",
        "SELECT partition, row_range_start, row_range_end FROM `{t}$table_indexes`",
        [("{tue}", 2, 3)],
    ),
}
ALL_COLUMNS = "'jay' kind, 70 grams, named_struct('X', 0, 'TREE', 'fir') nest, 'mon' day"
MERGES = {
    "stars match by name, in any order and letter case, and pass over other columns": (
        merge(
            f"SELECT id RING, 0 extra, {ALL_COLUMNS} FROM VALUES (9) v(id)", "WHEN NOT MATCHED THEN INSERT *"
        ),
        "SELECT ring, kind, nest.x, nest.tree FROM {t} WHERE ring = 9",
        [(9, "jay", 0, "fir")],
    ),
    "values come from both sides, and text is cast": (
        merge(
            "SELECT * FROM VALUES (1, NULL), (2, '5') v(ring, g)",
            "WHEN MATCHED THEN UPDATE SET grams = coalesce(int(s.g), b.grams + 1), b.nest.x = s.ring * 10",
        ),
        "SELECT ring, grams, nest.x, nest.tree FROM {t} WHERE ring < 3",
        [(1, 10, 10, "oak"), (2, 5, 20, "elm")],
    ),
    "a filter in ON narrows the matches alone": (
        merge(
            "SELECT * FROM VALUES (1), (3) v(ring)",
            "WHEN MATCHED THEN UPDATE SET grams = 0 WHEN NOT MATCHED BY SOURCE THEN DELETE",
            "b.ring = s.ring AND b.day = 'tue'",
        ),
        GRAMS,
        [(3, 0)],
    ),
    "an empty source changes nothing": (
        merge("SELECT 1 ring WHERE false", "WHEN MATCHED THEN DELETE"),
        "SELECT count(*) FROM {t}",
        [(4,)],
    ),
    "a column cannot be assigned twice": (
        merge("SELECT 1 ring", "WHEN MATCHED THEN UPDATE SET grams = 1, b.grams = 2"),
        "twice",
    ),
    "an unknown column is refused without schema evolution": (
        merge("SELECT 1 ring, 2 age", "WHEN MATCHED THEN UPDATE SET age = s.age"),
        "age",
    ),
    "a wider struct is refused without schema evolution": (
        merge(
            "SELECT 1 ring, named_struct('x', 1, 'tree', 'a', 'y', 2) nest",
            "WHEN MATCHED THEN UPDATE SET nest = s.nest",
        ),
        "y",
    ),
    "merge-schema adds the columns and members of an insert": (
        MERGE_SCHEMA,
        "INSERT INTO {t} BY NAME SELECT 9 ring, 'jay' kind, 1 grams, named_struct('x', 1, 'tree', 'a', 'y', 2) nest, "
        "'mon' day, 3 age",
        "SELECT ring, nest.y, age FROM {t} WHERE ring IN (1, 9)",
        [(1, None, None), (9, 2, 3)],
    ),
}
BLOBS = {
    "BLOBs, and arrays and maps of them, are declared by comment or option and updated by MERGE": (
        create(
            "n INT, one BINARY COMMENT '__BLOB_FIELD; a page', many ARRAY<BINARY>, named MAP<STRING, BINARY>",
            "'blob-field' = 'many,named'",
        ),
        "INSERT INTO {u} VALUES (1, X'0A', array(X'0B', NULL), map('k', X'0C')), (2, X'1A', NULL, NULL)",
        "MERGE INTO {u} b USING (SELECT 2 n) s ON b.n = s.n "
        "WHEN MATCHED THEN UPDATE SET one = NULL, many = array(X'2B')",
        "SELECT n, hex(one), hex(many[0]), size(many) > 1, hex(named['k']) FROM {u}",
        [(1, "0A", "0B", True, "0C"), (2, None, "2B", False, None)],
    ),
    "a descriptor is copied, or kept as it is in a descriptor column": (
        create("n INT, copied BINARY COMMENT '__BLOB_FIELD', kept BINARY COMMENT '__BLOB_DESCRIPTOR_FIELD'"),
        "INSERT INTO {u} VALUES (1, sys.path_to_descriptor('{file}'), sys.path_to_descriptor('{file}'))",
        "SET `spark.paimon.blob-as-descriptor`=true",
        "SELECT sys.descriptor_to_string(copied) LIKE '%.blob_, offset=4, length=5%', "
        "kept = sys.path_to_descriptor(if(n = 1, '{file}', NULL)) FROM {u}",
        [(True, True)],
    ),
    "a view reads another table's BLOB": (
        create("n INT, page BINARY COMMENT '__BLOB_FIELD'"),
        "INSERT INTO {u} VALUES (1, X'CAFE')",
        create("n INT, seen BINARY COMMENT '__BLOB_VIEW_FIELD'").replace("{u}", "{u}_view"),
        "INSERT INTO {u}_view SELECT n, sys.blob_view('default.{u}', 'page', _ROW_ID) FROM `{u}$row_tracking`",
        "SELECT n, hex(seen) FROM {u}_view",
        [(1, "CAFE")],
    ),
    "an array cannot hold views": (
        create("n INT, all ARRAY<BINARY>", "'blob-view-field' = 'all'"),
        "only a BINARY",
    ),
}
TABLES = {
    "defaults fill absent columns and DEFAULT": (
        create("n INT, size INT DEFAULT 12, tag STRING DEFAULT 'none'"),
        "INSERT INTO {u} VALUES (1, DEFAULT, DEFAULT)",
        "ALTER TABLE {u} ALTER COLUMN size SET DEFAULT 3",
        "INSERT INTO {u} (n) VALUES (2)",
        "SELECT * FROM {u}",
        [(1, 12, "none"), (2, 3, "none")],
    ),
    "a table is renamed and described": (
        "ALTER TABLE {t} ALTER COLUMN grams COMMENT 'weight'",
        "ALTER TABLE paimon.default.{t} RENAME TO {u}",
        "DESCRIBE TABLE {u}",
        [
            ("# Partition Information", "", ""),
            ("# col_name", "data_type", "comment"),
            ("day", "string", None),
            ("day", "string", None),
            ("grams", "int", "weight"),
            ("kind", "string", None),
            ("nest", "struct<x:int,tree:string>", None),
            ("ring", "int", None),
        ],
    ),
    "partitions are listed": ("SHOW PARTITIONS {t}", [("day=mon",), ("day=tue",)]),
    "the last partition is found": ("SELECT ring FROM {t} WHERE day = sys.max_pt('{t}')", [(3,), (4,)]),
    "tags are made, renamed and listed": (
        "ALTER TABLE {t} CREATE TAG `v-1` AS OF VERSION 1",
        "ALTER TABLE {t} CREATE TAG IF NOT EXISTS `v-1`",
        "ALTER TABLE {t} RENAME TAG `v-1` TO first",
        "ALTER TABLE {t} DELETE TAG IF EXISTS absent",
        "SELECT tag_name, snapshot_id FROM `{t}$tags`",
        [("first", 1)],
    ),
    "a table's own setting wins over the general one": (
        "SET `spark.paimon.scan.snapshot-id`=2",
        "SET `spark.paimon.*.default.{t}.scan.snapshot-id`=1",
        "SELECT count(*) FROM {t}",
        [(2,)],
    ),
    "a table is made like another": (
        "CREATE TABLE {u} LIKE {t}",
        "INSERT INTO {u} SELECT * FROM {t} WHERE ring = 4",
        "SHOW PARTITIONS {u}",
        [("day=tue",)],
    ),
}
CASES = ROW_TRACKING | DELETION | MERGES | BLOBS | TABLES
