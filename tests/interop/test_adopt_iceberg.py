"""An Iceberg table as a source, as pyiceberg writes it. `tests/peers` has those of Spark."""

import datetime
import json
import pickle
import shutil
import time
import uuid
from decimal import Decimal
from pathlib import Path

import fastavro
import pyarrow as pa
import pytest
from pyiceberg.catalog import load_catalog
from pyiceberg.table import StaticTable
from pyiceberg.types import LongType, StringType
from werkzeug.wrappers import Response

import spark_de as de
from spark_de.catalog import iceberg, leases
from spark_de.cli.main import main
from spark_de.table.context import context_of
from tests.support.mirrors import iceberg_catalog, in_order
from tests.support.servers.loopback import serving
from tests.support.servers.s3 import KEY, SECRET, s3  # noqa: F401
from tests.support.sources import is_in_step, write_file
from tests.support.tables import assert_sound

TOKEN = "dummy-catalog-token"


@pytest.fixture(autouse=True)
def no_configuration(tmp_path, monkeypatch):
    monkeypatch.setenv("PYICEBERG_HOME", str(tmp_path))


def create(catalog, rows):
    catalog.create_namespace_if_not_exists("db")
    table = catalog.create_table("db.t", pa.table(rows).schema)
    table.append(pa.table(rows))
    return table


@pytest.fixture
def catalog(tmp_path):
    return iceberg_catalog(tmp_path / "ice")


def as_in_a_new_process(path, **arguments):
    iceberg._catalogs.clear()
    leases._held.clear()
    return de.Table(path, local=True, **arguments)


def assert_same(table, source):
    theirs = source.scan().to_arrow()
    assert in_order(table.to_arrow(theirs.schema.names)) == in_order(theirs)
    assert_sound(table)


def stored_bytes(path):
    return b"".join(file.read_bytes() for file in Path(path).rglob("*") if file.is_file())


def test_every_type_reads_as_in_pyiceberg(path, catalog):
    moment = datetime.datetime(1500, 1, 2, 3, 4, 5, 6)
    values = {
        "a b.c": pa.array([True]),
        "small": pa.array([-3], pa.int32()),
        "float": pa.array([0.5], pa.float32()),
        "decimal": pa.array([Decimal("1.25")], pa.decimal128(9, 2)),
        "wide": pa.array([Decimal("-1.5")], pa.decimal128(38, 10)),
        "day": pa.array([moment.date()]),
        "naive": pa.array([moment]),
        "zoned": pa.array([moment], pa.timestamp("us", "UTC")),
        "bytes": pa.array([b"\0"]),
        "fixed": pa.array([b"ab"], pa.binary(2)),
        "deep": pa.array([[{"x y": 1}]]),
        "map": pa.array([[("k", {"v": 1.5})]], pa.map_(pa.string(), pa.struct({"v": pa.float64()}))),
    }
    source = create(
        catalog, {name: pa.concat_arrays([own, pa.nulls(1, own.type)]) for name, own in values.items()}
    )
    assert_same(de.Table.adopt(path, source, local=True), source)


def test_a_type_without_a_twin_blocks_only_its_column(path, catalog):
    rows = {"id": [1], "at": [datetime.time(1)], "token": pa.array([uuid.uuid4().bytes], pa.uuid())}
    with pytest.warns(UserWarning, match="Iceberg's type"):
        table = de.Table.adopt(path, create(catalog, rows), local=True)
    assert table.to_arrow(["id"]).to_pylist() == [{"id": 1}]
    with pytest.raises(de.Unsupported, match="`token`.*uuid"):
        table.to_arrow(["token"])


def test_columns_go_by_their_ids(path, catalog):
    source = create(
        catalog, {"id": pa.array([1], pa.int32()), "a": ["a"], "b": ["b"], "s": [{"x": 1, "y": 2}]}
    )
    table = de.Table.adopt(path, source, key="id", local=True)
    table.add_column("mine", "long")
    table.update({"mine": "id + 1"})
    source.update_schema().delete_column("a").rename_column("s.x", "z").update_column(
        "id", LongType()
    ).commit()
    source.update_schema().rename_column("b", "a").commit()
    source.update_schema().add_column("b", StringType()).commit()
    source.append(pa.table({"id": [2**40], "a": ["new a"], "s": [{"z": 3, "y": 4}], "b": ["new b"]}))
    as_in_a_new_process(path).sync()
    assert_same(table, source)
    assert table.to_arrow(where="a = 'b'").to_pylist() == [
        {"id": 1, "a": "b", "s": {"z": 1, "y": 2}, "mine": 2, "b": None}
    ]


def test_files_without_ids_go_by_the_name_mapping(path, tmp_path, catalog):
    rows = {"id": [1], "old": ["x"], "deep": [[{"m": 1}]]}
    source = create(catalog, rows)
    write_file(tmp_path / "plain.parquet", rows | {"id": [2]})
    source.add_files([str(tmp_path / "plain.parquet")])
    source.update_schema().rename_column("old", "new").rename_column("deep.element.m", "n").commit()
    assert_same(de.Table.adopt(path, source, local=True), source)


def test_an_empty_table_and_an_earlier_snapshot(path, catalog):
    catalog.create_namespace("db")
    source = catalog.create_table("db.t", pa.schema({"id": pa.int64()}))
    table = de.Table.adopt(path, source, key="id", local=True)
    source.append(pa.table({"id": [1]}))
    first = source.current_snapshot().snapshot_id
    source.append(pa.table({"id": [2]}))
    assert table.sync(source_version=first).rows_inserted == 1
    assert table.history()["source_version"][0].as_py() == first
    with pytest.raises(de.NotFound, match="no snapshot 7"):
        table.sync(source_version=7)
    assert table.sync().rows_inserted == 1


def test_a_metadata_file_stays_until_a_later_one_is_named(path, catalog):
    source = create(catalog, {"id": [1]})
    table = de.Table.adopt(path, source.metadata_location, local=True)
    static = de.Table.adopt(f"{path}-static", StaticTable.from_metadata(source.metadata_location), local=True)
    source.append(pa.table({"id": [2]}))
    assert is_in_step(table)
    assert static.sync(source_version=source.metadata_location).rows_inserted == 1
    assert is_in_step(static)


def test_a_folder_is_followed_past_its_version_hint(path, catalog):
    source = create(catalog, {"id": [1]})
    folder = Path(source.location().removeprefix("file://"))
    with pytest.raises(de.Unsupported, match="from its catalog"):
        de.Table.adopt(path, folder, local=True)
    shutil.copy(source.metadata_location.removeprefix("file://"), folder / "metadata/v9.metadata.json")
    (folder / "metadata/version-hint.text").write_text("9\n")
    table = de.Table.adopt(path, folder, local=True)
    source.append(pa.table({"id": [2]}))
    shutil.copy(source.metadata_location.removeprefix("file://"), folder / "metadata/v10.metadata.json")
    assert table.sync().rows_inserted == 1


def test_another_table_of_the_same_name_is_refused(path, catalog):
    table = de.Table.adopt(path, create(catalog, {"id": [1]}), local=True)
    catalog.drop_table("db.t")
    with pytest.raises(de.NotFound, match="dropped or renamed"):
        table.sync()
    create(catalog, {"other": [2]})
    with pytest.raises(de.Unsupported, match="not the one that was adopted"):
        table.sync()


def test_the_command_line_takes_a_name_in_a_catalog(path, catalog):
    source = create(catalog, {"id": [1]})
    settings = ["--iceberg-catalog", "ice", "--iceberg-option", f"uri={catalog.properties['uri']}"]
    assert main(["adopt", "db.t", path, "--key", "id", *settings]) == 0
    source.append(pa.table({"id": [2]}))
    table = as_in_a_new_process(path)
    assert main(["sync", path, "--source-version", str(source.current_snapshot().snapshot_id)]) == 0
    assert_same(table, source)


@pytest.fixture
def on_s3(tmp_path, s3):  # noqa: F811
    login = {"s3.access-key-id": KEY, "s3.secret-access-key": SECRET, "s3.region": "us-east-1"}
    settings = {"warehouse": s3.new_location(), "s3.endpoint": s3.endpoint, **login}
    return create(iceberg_catalog(tmp_path / "ice", **settings), {"id": [1]})


def test_the_catalogs_login_or_the_storage_options_open_the_files(path, on_s3, s3):  # noqa: F811
    assert_same(de.Table.adopt(path, on_s3, local=True), on_s3)
    assert SECRET.encode() not in stored_bytes(path)
    for login in (s3.storage_options, {"iceberg_catalog": json.dumps(on_s3.catalog.properties)}):
        on_s3.append(pa.table({"id": [2]}))
        table = as_in_a_new_process(path, storage_options=login)
        assert table.sync().rows_inserted == 1
        assert_same(table, on_s3)


class Vendor:
    """A REST catalog of one table. Each answer has new credentials, for two hours."""

    def __init__(self, table):
        self.table = table
        self.count = 0

    def answer(self, request):
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            error = {"message": "Who are you?", "type": "NotAuthorizedException", "code": 401}
            return Response(json.dumps({"error": error}), 401)
        if request.path == "/v1/config":
            return Response(json.dumps({"defaults": {}, "overrides": {}}))
        self.count += 1
        login = {
            "s3.access-key-id": f"vended-{self.count}",
            "s3.secret-access-key": "vended-secret",
            "s3.session-token": "vended-token",
            "s3.session-token-expires-at-ms": str(int(time.time() + 7200) * 1000),
        }
        table = {
            "metadata-location": self.table.metadata_location,
            "metadata": json.loads(self.table.metadata.model_dump_json()),
            "config": {name: self.table.io.properties[name] for name in ("s3.endpoint", "s3.region")},
            "storage-credentials": [{"prefix": self.table.location(), "config": login}],
        }
        return Response(json.dumps(table))


def test_vended_credentials_are_renewed_and_never_stored(path, tmp_path, on_s3, s3, monkeypatch):  # noqa: F811
    vendor = Vendor(on_s3)
    with serving(vendor.answer) as uri:
        table = de.Table.adopt(
            path, load_catalog("prod", uri=uri, token=TOKEN).load_table("db.t"), local=True
        )
        assert_same(table, on_s3)
        assert not any(secret in stored_bytes(path) for secret in (b"vended-", TOKEN.encode()))
        with pytest.raises(de.StorageError, match="iceberg_catalog"):
            as_in_a_new_process(path).sync()

        configuration = tmp_path / ".pyiceberg.yaml"
        configuration.write_text(f"catalog:\n  prod:\n    uri: {uri}\n    token: {TOKEN}\n")
        own_login = {"key": "own", "secret": "own-secret", "endpoint_url": s3.endpoint}
        table = as_in_a_new_process(path, storage_options=own_login)
        on_s3.append(pa.table({"id": [2]}))
        assert table.sync().rows_inserted == 1

        state = context_of(table).state()
        on_a_worker = pickle.loads(pickle.dumps(state.store))
        configuration.unlink()
        later = time.time() + 3700
        monkeypatch.setattr(leases, "time", type("Clock", (), {"time": lambda: later}))
        s3.reset()
        asked = vendor.count
        assert on_a_worker.read(state.files()[0].external_path).startswith(b"PAR1")
        assert s3.access_keys() == {f"vended-{asked + 1}"}


def test_equality_deletes_are_refused_while_they_apply_to_a_file(path, catalog):
    """Neither pyiceberg nor Spark's SQL writes them, so a manifest is edited."""
    source = create(catalog, {"id": [1]})
    table = de.Table.adopt(path, source, local=True)
    source.append(pa.table({"id": [2]}))
    snapshot = source.current_snapshot()
    manifest = next(each for each in snapshot.manifests(source.io) if each.sequence_number == 2)
    file = Path(manifest.manifest_path.removeprefix("file://"))
    with file.open("rb") as stream:
        reader = fastavro.reader(stream)
        (entry,) = reader
    entry["data_file"]["content"] = 2

    def store(sequence_number):
        with file.open("wb") as stream:
            fastavro.writer(stream, reader.writer_schema, [entry | {"sequence_number": sequence_number}])

    store(2)
    with pytest.raises(de.Unsupported, match="equality deletes"):
        table.sync()
    store(1)
    assert is_in_step(table)
