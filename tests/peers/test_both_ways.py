"""Each side reads what the other wrote. Expected values are worked out here, never taken from a peer."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import spark_de as de
from spark_de.table.context import context_of
from tests.support.integers import integer_table
from tests.support.manifests import decoded_one_by_one, decoded_together
from tests.support.samples import arrow, make, rows

UTC = dt.timezone.utc
TYPES = {
    "id int": (1, 2),
    "flag boolean": (True, False),
    "tiny tinyint": (-128, 127),
    "small smallint": (-32768, 32767),
    "big bigint": (-(2**63), 2**63 - 1),
    "single float": (-1.5, float("inf")),
    "wide double": (-1e300, 5e-324),
    "text string": ("", "中文 and a text of more than sixteen characters"),
    "raw binary": (b"", b"\xff" * 20),
    "money decimal(5, 2)": (Decimal("-999.99"), Decimal("0.01")),
    "mid decimal(18, 4)": (Decimal("-99999999999999.9999"), Decimal("1.0000")),
    "huge decimal(38, 10)": (Decimal("-9999999999999999999999999999.9999999999"), Decimal("128.0000000000")),
    "day date": (dt.date(1969, 12, 31), dt.date(9999, 12, 31)),
    "wall timestamp_ntz": (dt.datetime(1969, 12, 31, 23, 59, 58, 999999), dt.datetime(2026, 1, 2)),
    "instant timestamp": (dt.datetime(1960, 1, 1, tzinfo=UTC), dt.datetime(2026, 1, 2, 3, 4, 5, 6, UTC)),
    "list array<int>": ([1, None], []),
    "dict map<string, int>": ([("a", 1), ("b", None)], []),
    "record struct<x: int, y: array<struct<z: string>>>": (
        {"x": 1, "y": [{"z": "a"}]},
        {"x": None, "y": None},
    ),
}
SCHEMA = ", ".join(TYPES)
ROWS = [*zip(*TYPES.values(), strict=True), (3, *[None] * (len(TYPES) - 1))]


def ours(location):
    table = de.Table(location.path, local=True)
    return rows(table, [*table.schema.names, "_ROW_ID"])


def swap(data):
    """An update that exchanges the first two rows' values in every column but `id`."""
    return data.slice(0, 2).drop_columns("id").append_column("_ROW_ID", pa.array([1, 0]))


SWAPPED = [(1, *ROWS[1][1:], 0), (2, *ROWS[0][1:], 1), (*ROWS[2], 2)]


def test_they_read_every_type_that_we_write_and_update(peer, location):
    table = make(location.path, SCHEMA, ROWS)
    table.update_by_row_id(swap(arrow(table, ROWS)))
    assert rows(peer.read(location.name)) == SWAPPED


def test_we_read_every_type_that_they_write_and_update(peer, location, path):
    data = arrow(make(path, SCHEMA), ROWS)
    peer.create(location.name, data.schema)
    peer.append(location.name, data)
    peer.update_by_row_id(location.name, swap(data))
    assert ours(location) == SWAPPED
    for column, (value, _) in list(TYPES.items())[2:5]:
        assert de.Table(location.path, local=True).count(f"{column.split()[0]} = {value}") == 1


def test_both_of_our_decoders_read_their_manifests_alike(peer, location):
    data = pa.table({"id": range(6), "p": ["a", "b", "c" * 80] * 2, "v": [None, *range(5)]})
    peer.create(location.name, data.schema, partition_by=["p"])
    peer.append(location.name, data)
    peer.update_by_row_id(location.name, pa.table({"_ROW_ID": [0, 5], "v": [7, 8]}))
    found = []
    for decoded in (decoded_together, decoded_one_by_one):
        with decoded():
            state = context_of(de.Table(location.path, local=True)).state()
            found.append((state.manifests, state.files()))
    assert found[0] == found[1]
    assert len(found[0][1]) == 5


@pytest.mark.parametrize("format", ["orc", "avro"])
def test_we_read_and_update_javas_other_file_formats(java, location, path, format):
    data = arrow(make(path, SCHEMA), ROWS)
    options = {"file.format": format, "orc.timestamp-ltz.legacy.type": "false"}
    java.create(location.name, data.schema, options=options)
    java.append(location.name, data)
    assert ours(location) == [(*row, number) for number, row in enumerate(ROWS)]
    de.Table(location.path, local=True).update_by_row_id(swap(data))
    assert rows(java.read(location.name)) == SWAPPED


def test_java_prunes_rightly_by_our_statistics(java, location):
    make(location.path, SCHEMA, *([row] for row in ROWS)).append({"id": [4, 5], "wide": [float("nan"), 0.0]})
    filters = {
        "big = -9223372036854775808 AND money < 0 AND huge < -1 AND mid < 0 AND raw = X''": [1],
        "text = '中文 and a text of more than sixteen characters' AND huge = 128 AND day > DATE '3000-01-01'": [
            2
        ],
        "instant < TIMESTAMP '1961-01-01' AND wall = TIMESTAMP_NTZ '1969-12-31 23:59:58.999999'": [1],
        "list IS NULL AND wide IS NULL": [3],
    }
    for where, expected in filters.items():
        assert java.sql(f"SELECT id FROM {location.name} WHERE {where}")["id"].to_pylist() == expected


def test_the_three_take_turns_on_one_table(java, pypaimon, location):
    table, name = (
        make(location.path, "id int, v int, p string", [(0, 0, "a"), (1, 0, "b")], partition_by=["p"]),
        location.name,
    )
    java.append(name, arrow(table, [(2, 0, "a"), (3, 0, "a")]).combine_chunks())
    pypaimon.append(name, arrow(table, [(4, 0, "b"), (5, 0, "b")]))
    table.add_column("w", "string")
    table.update({"w": "concat('w', id)"})
    java.sql(f"UPDATE {name} SET v = id * 10 WHERE id > 0")
    pypaimon.update_by_row_id(name, pa.table({"_ROW_ID": [0, 5], "w": ["py", None]}))
    table.delete("id = 2")
    java.delete(name, [1])
    pypaimon.delete(name, [4])
    table.update({"v": "v + 1"})
    expected = [(0, 1, "a", "py", 0), (3, 31, "a", "w3", 3), (5, 51, "b", None, 5)]
    assert ours(location) == rows(java.read(name)) == rows(pypaimon.read(name)) == expected


PARTITIONS = {
    "string": ["a/b", "k=v", "100%", "with space", "中文", " ", "", None],
    "date": [dt.date(2024, 1, 2), dt.date(1969, 12, 31)],
    "timestamp_ntz": [dt.datetime(2024, 1, 2), dt.datetime(2024, 1, 2, 3, 4, 5, 678000), None],
    "decimal(20, 2)": [Decimal("-1.50"), None],
    "double": [1e7, 0.001, -1.5e-5],
    "boolean": [True],
}


@pytest.mark.parametrize("legacy", ["true", "false"])
def test_java_finds_our_partitions_and_we_find_its(java, location, legacy):
    count, keys = max(map(len, PARTITIONS.values())), [f"p{n}" for n in range(len(PARTITIONS))]
    data = [(n, *(values[n % len(values)] for values in PARTITIONS.values())) for n in range(count)]
    schema = "id int, " + ", ".join(map(" ".join, zip(keys, PARTITIONS, strict=True)))
    table = make(location.path, schema, data, partition_by=keys, options={"partition.legacy-name": legacy})
    java.append(location.name, arrow(table, data))
    assert sorted(rows(table), key=lambda row: row[0]) == [row for row in data for _ in range(2)]
    assert rows(java.read(location.name)) == ours(location)
    assert (
        java.sql(f"SELECT count(*) n FROM `default`.`{location.path.name}$partitions`")["n"][0].as_py()
        == count
    )


def test_java_finds_partitions_of_far_years(java, location):
    table = make(location.path, "id int, at timestamp_ntz", partition_by="at")
    millis = [-800_000 * 86_400_000, 3_000_000 * 86_400_000 + 1000]
    table.append({"id": [1, 2], "at": pa.array(millis, pa.timestamp("ms"))})
    assert rows(java.sql(f"SELECT id FROM `default`.`{location.path.name}` ORDER BY id")) == [(1,), (2,)]


@pytest.mark.parametrize("wide", ["false", "true"])
def test_deletion_vectors_go_both_ways_with_java(java, location, wide):
    table = make(
        location.path,
        "id int",
        [(n,) for n in range(4)],
        [(4,), (5,)],
        options={"deletion-vectors.bitmap64": wide},
    )
    table.delete("id IN (0, 4)")
    java.delete(location.name, [1])
    table.delete("id = 2")
    assert ours(location) == rows(java.read(location.name)) == [(3, 3), (5, 5)]


def test_schema_changes_go_both_ways_with_java(java, location):
    table = make(location.path, "a int, b int, s struct<x: int>", [(1, 2, {"x": 3})])
    table.update({"a": 10})
    table.rename_column("a", "c")
    table.drop_column("b")
    table.add_column("s.y", "string")
    for change in ("ADD COLUMN b INT", "ALTER COLUMN c TYPE BIGINT", "RENAME COLUMN s.x TO z"):
        java.sql(f"ALTER TABLE {location.name} {change}")
    assert ours(location) == rows(java.read(location.name)) == [(10, {"z": 3, "y": None}, None, 0)]


def test_struct_members_go_both_ways_with_java(java, location):
    data = [(1, {"a": 1, "b": "x"}), (2, None), (3, None)]
    table = make(
        location.path,
        "id int, s struct<a: int, b: string>",
        data,
        options={"data-evolution.nested-field.enabled": True},
    )
    table.update({"s.a": "id * 10"}, where="id < 3")
    java.sql(f"UPDATE {location.name} SET s.b = 'y' WHERE id = 1")
    expected = [(1, {"a": 10, "b": "y"}, 0), (2, {"a": 20, "b": None}, 1), (3, None, 2)]
    assert ours(location) == rows(java.read(location.name)) == expected
    assert table.files()["write_cols"].to_pylist() == [None, ["s.a"], ["s.b"]]


def test_we_read_javas_plain_append_and_row_tracking_tables(java, new_location):
    for options in (
        {"row-tracking.enabled": None, "bucket": "2", "bucket-key": "id"},
        {"deletion-vectors.enabled": None},
    ):
        location = new_location()
        java.create(location.name, "id INT, v INT", options=options | {"data-evolution.enabled": None})
        java.sql(f"INSERT INTO {location.name} VALUES (1, 1), (2, 2), (3, 3)")
        java.sql(f"UPDATE {location.name} SET v = 20 WHERE id = 2")
        assert sorted(rows(de.Table(location.path, local=True))) == [(1, 1), (2, 20), (3, 3)]
    assert sorted(ours(location)) == sorted(rows(java.read(location.name)))


def test_javas_primary_key_table_is_refused(java, location):
    java.sql(f"CREATE TABLE {location.name} (id INT) TBLPROPERTIES ('primary-key' = 'id')")
    with pytest.raises(de.Unsupported, match="primary key"):
        de.Table(location.path, local=True).count()


def test_tags_and_branches_go_both_ways_with_java(java, location):
    table = make(location.path, "id int", [(1,)], [(2,)])
    table.create_tag("ours", version=1)
    table.create_branch("side", version="ours")
    java.sql(f"CALL sys.create_tag(table => '{location.name}', tag => 'theirs', time_retained => '1 d')")
    java.sql(f"INSERT INTO `default`.`{location.path.name}$branch_side` VALUES (7)")
    assert rows(java.sql(f"SELECT id FROM {location.name} VERSION AS OF 'ours'")) == [(1,)]
    assert rows(de.Table(location.path, branch="side", local=True)) == [(1,), (7,)]
    assert table.count(version="theirs") == 2
    tags = table.system_table("tags")["tag_name"].to_pylist()
    assert sorted(name.partition("-")[0] for name in tags) == ["branched", "ours", "theirs"]


@pytest.mark.parametrize(
    "name", ["files", "snapshots", "schemas", "partitions", "tags", "options", "manifests"]
)
def test_system_tables_have_javas_columns(java, location, name):
    table = make(location.path, "id int, p string", [(1, "a")], partition_by=["p"])
    table.create_tag("t")
    theirs, mine = (
        java.sql(f"SELECT * FROM `default`.`{location.path.name}${name}`"),
        table.system_table(name),
    )
    assert mine.column_names == theirs.column_names
    if name == "tags":  # Java gives more digits than the column's type has
        place = theirs.column_names.index("create_time")
        theirs = theirs.set_column(place, "create_time", pc.floor_temporal(theirs[place], unit="millisecond"))
    if name not in ("options", "schemas"):
        same = [
            column for column in mine.column_names if column != "file_path" and not column.endswith("_at")
        ]
        assert mine.select(same).to_pylist() == theirs.select(same).to_pylist()


MEDIA = "id int, image blob, e vector<float, 2>"


@pytest.mark.parametrize("more", [{}, {"data-evolution.write-cols-optimization.enabled": "true"}])
def test_blobs_and_vectors_go_both_ways(peer, location, more):
    options = {"vector.file.format": "parquet", "blob.target-file-size": "40 b"} | more
    data = [(n, None if n == 1 else bytes([n]) * 10 * n, [n, -n]) for n in range(5)]
    table = make(location.path, MEDIA, data, options=options)
    table.add_column("thumb", "blob")
    table.update_by_row_id(
        {"_ROW_ID": [1, 2], "image": [b"new", None], "thumb": [None, b"t"], "e": [[8, 8], [9, 9]]}
    )
    table.delete("id = 4")
    expected = [
        (0, b"", [0, 0], None, 0),
        (1, b"new", [8, 8], None, 1),
        (2, None, [9, 9], b"t", 2),
        (*data[3], None, 3),
    ]
    assert rows(peer.read(location.name)) == expected
    peer.append(location.name, arrow(table, [(5, b"theirs", [5, 5], b"")]))
    peer.update_by_row_id(
        location.name, pa.table({"_ROW_ID": [3], "image": pa.array([b"changed"], pa.large_binary())})
    )
    table.update({"image": "X'00'"}, where="id = 0")
    expected = [
        (0, b"\0", *expected[0][2:]),
        *expected[1:3],
        (3, b"changed", [3, -3], None, 3),
        (5, b"theirs", [5, 5], b"", 5),
    ]
    assert ours(location) == rows(peer.read(location.name)) == expected


def test_our_blob_update_wins_over_pypaimons_high_sequence_numbers(pypaimon, location):
    table = make(location.path, "id int, image blob", options={"blob.target-file-size": "10 b"})
    pypaimon.append(location.name, arrow(table, [(n, b"old") for n in range(6)]))
    assert max(table.files()["max_sequence_number"].to_pylist()) > 2
    table.update({"image": "X'01'"})
    assert ours(location) == rows(pypaimon.read(location.name)) == [(n, b"\x01", n) for n in range(6)]


def test_java_reads_our_descriptors_beside_sidecars(java, location, tmp_path):
    (tmp_path / "outside").write_bytes(b"0123456789")
    options = {"blob-descriptor-field": "image", "data-evolution.row-sidecar.enabled": True}
    table = make(location.path, "id int, s string, image blob", options=options)
    image = {"uri": (tmp_path / "outside").as_uri(), "offset": 2, "length": 3}
    table.append({"id": range(100), "s": list(map(str, range(100))), "image": [image] * 100})
    assert rows(java.sql(f"SELECT * FROM {location.name} WHERE id = 42")) == [(42, "42", b"234")]


def test_we_read_javas_sidecars(java, location):
    java.create(location.name, "id INT, s STRING", options={"data-evolution.row-sidecar.enabled": "true"})
    java.sql(f"INSERT INTO {location.name} SELECT id, string(id) FROM range(0, 100, 1, 1)")
    (parquet,) = location.path.rglob("*.parquet")
    parquet.unlink()
    assert rows(de.Table(location.path, local=True).take([42])) == [(42, "42")]


def test_orc_instants_are_refused_until_the_writers_zone_is_given(java, location):
    moments = [dt.datetime(2026, month, 1, 12, 0, 0, 5, UTC) for month in (1, 7)]
    walls = [each.replace(tzinfo=None) for each in moments]
    data = pa.table({"wall": walls, "at": moments, "deep": [[{"at": each}] for each in moments]})
    java.create(location.name, data.schema, options={"file.format": "orc"})
    in_zone = """
        zones = spark._jvm.java.util.TimeZone
        result = zones.getDefault().getID()
        zones.setDefault(zones.getTimeZone(name))
    """
    before = java.run(in_zone, name="America/New_York")
    try:
        java.append(location.name, data)
    finally:
        java.run(in_zone, name=before)
    table = de.Table(location.path, local=True)
    assert table.to_arrow(["wall"])["wall"].to_pylist() == walls
    for column in ("at", "deep"):
        with pytest.raises(de.Unsupported, match="writer-time-zone"):
            table.to_arrow([column])
    table.set_options({"spark-de.orc.writer-time-zone": "America/New_York"})
    assert rows(table) == rows(data)
    assert [table.count(f"at = TIMESTAMP '{each}'") for each in moments] == [1, 1]


def test_orc_timestamps_that_arrow_cannot_hold_are_refused(java, location):
    java.create(location.name, "at TIMESTAMP_NTZ", options={"file.format": "orc"})
    java.sql(f"INSERT INTO {location.name} VALUES (TIMESTAMP_NTZ '9999-12-31')")
    with pytest.raises(de.Unsupported, match="ORC timestamps"):
        ours(location)


@pytest.mark.parametrize("format", ["vortex", "lance"])
def test_vortex_and_lance_vectors_go_both_ways_with_pypaimon(pypaimon, location, format):
    options = {"vector.file.format": format}
    table = make(location.path, "id int, e vector<float, 2>", [(1, [1, 2]), (2, [3, 4])], options=options)
    pypaimon.append(location.name, arrow(table, [(3, [5, 6])]))
    table.update_by_row_id({"_ROW_ID": [0], "e": [[9, 9]]})
    expected = [(1, [9, 9], 0), (2, [3, 4], 1), (3, [5, 6], 2)]
    assert ours(location) == rows(pypaimon.read(location.name)) == expected


def test_they_read_our_packed_deltas(peer, location):
    table, data = integer_table(location.path)
    table.delete("id % 3 = 1")
    assert rows(peer.read(location.name)) == [(*row, row[0]) for row in rows(data) if row[0] % 3 != 1]
