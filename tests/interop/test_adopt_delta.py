"""Delta's log, as its protocol has it. tests/peers/test_adopted.py has tables that Delta on Spark wrote."""

import json
import re
from datetime import date, datetime, timezone
from decimal import Decimal
from pathlib import Path

import deltalake
import pyarrow as pa
import pytest

import spark_de as de
from spark_de.interop.adopt.kinds.delta import list_delta
from spark_de.interop.importing.import_delta import read_delta
from spark_de.storage import Store
from spark_de.tasks import LocalRunner
from tests.support.samples import rows
from tests.support.sources import DeltaLog, column

ID = column("id", "long")


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


def adopt(path, source, **keywords):
    return de.Table.adopt(path, source, local=True, **keywords)


def struct(*members):
    return {"type": "struct", "fields": members}


@pytest.mark.parametrize("kind", "iup")
def test_a_deletion_vector_hides_rows_of_its_own_file(path, source, kind):
    log = DeltaLog(source, [ID, column("year", "long")], partition_by=["year"])
    old = log.add("year=1/month=1/same.parquet", {"id": [1, 2]}, {"year": "1"})
    new = log.add("year=2/month=1/same.parquet", {"id": [3, 4]}, {"year": "2"})
    log.commit(old, new)
    table = adopt(path, source)
    log.commit({"add": new["add"] | {"deletionVector": log.vector(kind, [0])}}, {"remove": new["add"]})
    table.sync()
    assert rows(table, ["id"]) == rows(adopt(f"{path}-anew", source), ["id"]) == [(1,), (2,), (4,)]


def test_a_file_is_the_same_however_its_path_is_spelt(path, source):
    log = DeltaLog(source, [ID])
    spellings = ["0%20%25.parquet", f"{source}/1%20%25.parquet", f"file:{source}/2%20%25.parquet"]
    log.commit(*(log.add(f"{n} %.parquet", {"id": [n]}, path=each) for n, each in enumerate(spellings)))
    table = adopt(path, source)
    assert rows(table) == [(0,), (1,), (2,)]
    log.commit(
        {"remove": {"path": (source / "0 %.parquet").as_uri()}}, {"remove": {"path": "1%20%25.parquet"}}
    )
    table.sync()
    assert rows(table) == [(2,)]


def test_a_remote_log_is_read_through_the_store_and_opens_no_local_file(path, source):
    log = DeltaLog(source, [ID])
    log.commit(log.add("0.parquet", {"id": [1, 2]}, deletionVector=log.vector("u", [0])))
    remote = Store(f"memory://lake/{source.parent.name}")
    for file in filter(lambda each: each.is_file(), source.rglob("*")):
        remote.write(str(file.relative_to(source)), file.read_bytes())
    table = adopt(path, remote.root)
    assert rows(table) == [(2,)]
    local = log.add("private.parquet", {"id": [3]}, path=(source / "private.parquet").as_uri())
    remote.write(f"_delta_log/{2:020}.json", json.dumps(local).encode())
    with pytest.raises(de.Unsupported, match="may not open"):
        table.sync()


def test_columns_are_found_by_field_id(path, source):
    def mapped(name, number, of):
        return column(
            name, of, **{"delta.columnMapping.id": number, "delta.columnMapping.physicalName": name * 2}
        )

    def stored(name, number, of):
        return pa.field(name, of, metadata={"PARQUET:field_id": str(number)})

    columns = [
        mapped("a", 1, "long"),
        mapped("b", 2, "long"),
        mapped("s", 3, struct(mapped("m", 4, "string"))),
    ]
    log = DeltaLog(source, [*columns, mapped("c", 5, "long")], mapping="id")
    swapped = [stored("bb", 1, pa.int64()), stored("aa", 2, pa.int64()), stored("cc", 9, pa.int64())]
    layout = pa.schema([*swapped, stored("x", 3, pa.struct([stored("y", 4, pa.string())]))])
    log.commit(log.add("0.parquet", pa.table([[1], [2], [9], [{"y": "z"}]], schema=layout)))
    table = adopt(path, source)
    assert rows(table, where="a = 1") == [(1, 2, {"m": "z"}, None)]
    log.commit(log.add("1.parquet", {"aa": [1]}))
    with pytest.raises(de.Unsupported, match="by field id, but .*1.parquet has none"):
        table.sync()


def test_a_partitions_time_is_local_unless_it_has_a_zone(path, source, monkeypatch):
    monkeypatch.setattr("spark_de.expr.local_time_zone", lambda: "America/Los_Angeles")
    log = DeltaLog(source, [ID, column("at", "timestamp")], partition_by=["at"])
    texts = ["2024-01-01 00:00:00", "2024-01-01T08:00:00.000000Z", "", None]
    log.commit(*(log.add(f"{n}.parquet", {"id": [n]}, {"at": text}) for n, text in enumerate(texts)))
    moment = datetime(2024, 1, 1, 8, tzinfo=timezone.utc)
    table = adopt(path, source)
    assert sorted(rows(table)) == [(0, moment), (1, moment), (2, None), (3, None)]
    assert read_delta(Store(source), LocalRunner())[0].read_all() == table.to_arrow()


def test_times_that_release_0_1_took_for_utc_are_not_mixed_with_local_ones(path, source):
    log = DeltaLog(source, [ID, column("at", "timestamp")], partition_by=["at"])
    log.commit(log.add("0.parquet", {"id": [0]}, {"at": "2024-01-01 00:00:00"}))
    adopt(path, source)
    for schema in Path(path, "schema").iterdir():  # as that release left it in Tokyo
        schema.write_text(re.sub(r'(timeZone\\": \\")[^\\]+', r"\1Asia/Tokyo", schema.read_text()))
    with pytest.raises(de.Unsupported, match="another time"):
        de.Table(path, local=True).sync()


@pytest.mark.parametrize(
    ("narrow", "stored", "wide", "expected"),
    [
        ("integer", pa.array([7], pa.int32()), "long", 7),
        ("integer", pa.array([7], pa.int32()), "double", 7.0),
        ("long", [7], "decimal(22,2)", Decimal(7)),
        ("decimal(3,1)", pa.array([Decimal("7.5")], pa.decimal128(3, 1)), "decimal(20,4)", Decimal("7.5")),
        ("date", [date(2024, 2, 29)], "timestamp_ntz", datetime(2024, 2, 29)),
        ("void", [None], "long", None),
        ("byte", pa.array([7], pa.int32()), "short", 7),
        ("string", [b"no annotation"], "string", "no annotation"),
    ],
)
def test_a_widened_column_is_followed(path, source, narrow, stored, wide, expected):
    log = DeltaLog(source, [ID, column("v", narrow)], features=["typeWidening"])
    log.commit(log.add("0.parquet", {"id": [1], "v": stored}))
    followed = adopt(path, source)
    log.commit(log.metadata([ID, column("v", wide)]))
    followed.sync()
    anew = adopt(f"{path}-anew", source)
    assert followed.schema == anew.schema
    where = "v IS NULL" if expected is None else f"v = '{expected}'"
    assert rows(followed, where=where) == rows(anew, where=where) == [(1, expected)]


def test_ml_vectors_variants_and_types_that_paimon_lacks(path, source):
    values = column("values", {"type": "array", "elementType": "double"})
    vector = {"type": "udt", "class": "org.apache.spark.ml.linalg.VectorUDT", "sqlType": struct(values)}
    columns = [
        column("e", vector),
        column("v", "variant"),
        column("span", "interval day"),
        column("n", "long"),
    ]
    log = DeltaLog(source, columns, features=["variantType"])
    null = {"value": b"\0", "metadata": b"\1\0\0"}
    log.commit(log.add("0.parquet", {"e": [{"values": [1.5]}], "v": [null], "span": [1], "n": ["text"]}))
    with pytest.warns(UserWarning, match="will fail"):
        table = adopt(path, source)
    assert rows(table, ["e", "v"]) == [({"values": [1.5]}, null)]
    for name, cause in (("span", "no type for Delta's interval day"), ("n", "STRING there.*declares BIGINT")):
        with pytest.raises(de.Unsupported, match=f"`{name}`.*{cause}"):
            table.to_arrow([name])


def test_a_log_is_replayed_from_its_newest_sound_checkpoint(path, source):
    for number in range(4):
        deltalake.write_deltalake(source, pa.table({"id": [number]}), mode="append" if number else "error")
        if number in (1, 2):
            deltalake.DeltaTable(source).create_checkpoint()
    deltalake.DeltaTable(source).delete("id = 0")
    (source / f"_delta_log/{0:020}.json").unlink()
    (source / f"_delta_log/{2:020}.checkpoint.parquet").write_bytes(b"cut short")
    (source / f"_delta_log/{3:020}.checkpoint.{1:010}.{2:010}.parquet").write_bytes(b"one of two parts")
    assert sorted(rows(adopt(path, source))) == [(1,), (2,), (3,)]
    earlier = list_delta(Store(source), str(source), version=2)
    assert (earlier.version, len(earlier.files)) == (2, 3)
    (source / f"_delta_log/{3:020}.json").unlink()
    with pytest.raises(de.InvalidInput, match="^[^(]*version 4 cannot be put together"):
        adopt(f"{path}-gap", source)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        (lambda log: [{"protocol": {"minReaderVersion": 4}}], "a reader of version 4"),
        (lambda log: [{"protocol": {"minReaderVersion": 3, "readerFeatures": ["new"]}}], "the feature new"),
        (lambda log: [{"add": {"size": 1}}], "not as the protocol has it"),
        (
            lambda log: [
                log.add("0", {"id": [1]}),
                log.add("0", {"id": [1]}, deletionVector=log.vector("i", [0])),
            ],
            "twice",
        ),
        (
            lambda log: [log.add("0", {"id": [1]}, deletionVector=log.vector("u", [0]) | {"offset": 2})],
            "damaged",
        ),
        (lambda log: [log.add("0", {"id": [1]}, deletionVector=log.vector("i", [5]))], "hides row 5"),
    ],
)
def test_a_log_that_cannot_be_followed_is_refused_with_the_cause(path, source, actions, message):
    log = DeltaLog(source, [ID])
    log.commit(*actions(log))
    with pytest.raises(de.Error, match=message):
        adopt(path, source)
