"""Paimon's JDBC catalog, on SQLite and on a real PostgreSQL."""

import traceback
import uuid

import pytest

import spark_de as de
from spark_de.catalog.folder import FolderLog
from spark_de.catalog.jdbc import lock
from spark_de.table.context import context_of
from tests.peers.beside_java import assert_no_commit_is_lost
from tests.support.servers import services
from tests.support.servers.catalogs import CatalogPromises, KeeperPromises, ids

LOCKS = "SELECT lock_id FROM paimon_distributed_locks"


@pytest.fixture(scope="module")
def postgres():
    with services.postgres() as uri:
        yield uri


@pytest.fixture(params=["sqlite", "postgres"])
def options(request, tmp_path):
    """As Java takes them, for a catalog of its own."""
    own = {"metastore": "jdbc", "warehouse": str(tmp_path), "catalog-key": f"k{uuid.uuid4().hex[:8]}"}
    if request.param == "sqlite":
        return own | {"uri": f"jdbc:sqlite:{tmp_path}/names.db"}
    login = {"jdbc.user": "paimon", "jdbc.password": services.POSTGRES_PASSWORD}
    return own | login | {"uri": request.getfixturevalue("postgres"), "lock.enabled": "true"}


@pytest.fixture
def catalog(options):
    return de.Catalog(options["uri"], options)


on_postgres = pytest.mark.parametrize("options", ["postgres"], indirect=True)


def sql(catalog, statement, *arguments):
    with catalog._registry._database.session() as session:
        return (
            session.rows(statement, *arguments)
            if statement.startswith("SELECT")
            else session.change(statement, *arguments)
        )


class TestPromises(CatalogPromises, KeeperPromises):
    pass


@on_postgres
def test_we_and_java_write_at_the_same_time(java, options, catalog):
    java.add_catalog(options["catalog-key"], options)
    assert_no_commit_is_lost(java, options["catalog-key"], catalog)


@on_postgres
def test_java_shares_our_names_and_waits_for_our_lock(java, options, catalog):
    key = options["catalog-key"]
    java.add_catalog(key, options | {"lock-acquire-timeout": "1 s", "lock-check-max-sleep": "100 ms"})
    java.sql(f"CREATE DATABASE {key}.ml")
    java.create(f"{key}.ml.theirs", "id INT", options={"commit.max-retries": "0"})
    catalog.rename_table("ml.theirs", "renamed")
    table = catalog.table("ml.renamed", local=True)
    table.append({"id": [1]})
    with (
        catalog._registry.locked(context_of(table).log.name),
        pytest.raises(Exception, match="Acquire lock failed"),
    ):
        java.sql(f"ALTER TABLE {key}.ml.renamed ADD COLUMN v INT")
    assert java.sql(f"SELECT * FROM {key}.ml.renamed").to_pydict() == {"id": [1]}
    java.sql(f"DROP TABLE {key}.ml.renamed")
    assert catalog.tables("ml") == []


def test_the_lock_is_held_around_each_commit_and_schema_change(options, catalog, monkeypatch):
    table = catalog.create_table("ml.t", "id int", local=True)
    held = []
    for name in ("publish_snapshot", "publish_schema"):

        def watched(*arguments, publish=getattr(FolderLog, name)):  # noqa: B008
            held.append(sql(catalog, LOCKS))
            return publish(*arguments)

        monkeypatch.setattr(FolderLog, name, watched)
    table.append({"id": [1]})
    table.set_options({"owner-team": "ml"})
    assert held == [[(f"{options['catalog-key']}.ml.t",)]] * 2
    assert sql(catalog, LOCKS) == []
    assert sql(
        catalog, "SELECT property_value FROM paimon_table_properties WHERE property_key = 'owner-team'"
    ) == [("ml",)]


def test_a_live_lock_is_waited_for_and_a_dead_one_taken(options):
    catalog = de.Catalog(options["uri"], options | {"lock-acquire-timeout": "1 ms"})
    table = catalog.create_table("ml.t", "id int", local=True)
    before = set(context_of(table).log.store.walk())
    sql(
        catalog,
        f"INSERT INTO {lock.TABLE} (lock_id, expire_time_seconds) VALUES (?, 480)",
        f"{options['catalog-key']}.ml.t",
    )
    with pytest.raises(de.StorageError, match="has held the lock.*Nothing was committed"):
        table.append({"id": [1]})
    assert set(context_of(table).log.store.walk()) == before
    sql(catalog, f"UPDATE {lock.TABLE} SET acquired_at = '2020-01-01 00:00:00'")
    table.append({"id": [2]})
    assert ids(table) == [2]


@pytest.mark.filterwarnings("error")
def test_a_commit_stands_though_its_lock_cannot_be_released(tmp_path, monkeypatch, caplog):
    catalog = de.Catalog(f"jdbc:sqlite:{tmp_path}/names.db", {"warehouse": tmp_path})
    table = catalog.create_table("ml.t", "id int", local=True)
    publish = FolderLog.publish_snapshot

    def then_break(*arguments):
        sql(catalog, f"ALTER TABLE {lock.TABLE} RENAME TO elsewhere")
        return publish(*arguments)

    monkeypatch.setattr(FolderLog, "publish_snapshot", then_break)
    table.append({"id": [1]})
    assert "could not be released" in caplog.text
    assert ids(table) == [1]


def test_a_folder_that_the_catalog_does_not_list_is_no_table_and_is_kept(catalog, tmp_path):
    de.Catalog(tmp_path).create_table("ml.t", "id int", local=True).append({"id": [1]})
    with pytest.raises(de.NotFound, match="has no table ml.t"):
        catalog.table("ml.t")
    with pytest.raises(de.InvalidInput, match="does not list"):
        catalog.create_table("ml.t", "id int")
    assert ids(de.Catalog(tmp_path).table("ml.t")) == [1]


def test_refusals_name_their_cause_and_no_password(postgres, tmp_path):
    secret = uuid.uuid4().hex
    home = {"warehouse": tmp_path}
    for uri, options, message in [
        (f"{postgres}?user=paimon&password={secret}", home, "password authentication failed"),
        (postgres, home | {"jdbc.user": "paimon", "jdbc.password": secret}, "password authentication failed"),
        (postgres, home | {"jdbc.pasword": secret}, "Did you mean `password`"),
        (postgres, {}, "needs the option `warehouse`"),
        (f"jdbc:mysql://127.0.0.1/names?password={secret}", home, "jdbc:postgresql: or jdbc:sqlite:"),
        ("jdbc:sqlite::memory:", home, "must name a file"),
    ]:
        with pytest.raises(de.Error, match=message) as caught:
            de.Catalog(uri, options)
        assert secret not in "".join(traceback.format_exception(caught.value))
