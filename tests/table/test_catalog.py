"""`de.Catalog`. What every kind of catalog promises is in `tests/support/servers/catalogs.py`."""

import json
import os
import warnings

import pytest

import spark_de as de
from spark_de.cli.main import main
from spark_de.storage import Store
from tests.support.servers.catalogs import CatalogPromises, ids
from tests.support.servers.s3 import s3  # noqa: F401


class TestFolder(CatalogPromises):
    @pytest.fixture
    def catalog(self, tmp_path):
        return de.Catalog(tmp_path / "warehouse")


class TestFolderOnS3(CatalogPromises):
    @pytest.fixture
    def catalog(self, s3):  # noqa: F811
        return de.Catalog(s3.new_location(), storage_options=s3.storage_options)


def test_a_table_lies_where_paimon_looks_for_it(tmp_path):
    de.Catalog(tmp_path).create_table("ml.reviews", "id int").append({"id": [1]})
    assert ids(de.Table(tmp_path / "ml.db" / "reviews")) == [1]
    de.Table.create(tmp_path / "default.db" / "plain", "id int")
    (tmp_path / "ml.db" / "notes").mkdir()
    (tmp_path / "ml.db" / "notes.txt").write_text("no table")
    assert de.Catalog(tmp_path).tables() == ["default.plain", "ml.reviews"]


@pytest.mark.parametrize(
    "name", ["a.b.c", "../t", "ml.`..`", "ml.`a/b`", "ml.t$files", "sys.t", "", "ml.", 7]
)
def test_a_name_that_leads_elsewhere_is_refused(tmp_path, name):
    with pytest.raises(de.InvalidInput):
        de.Catalog(tmp_path / "warehouse").create_table(name, "id int")
    assert not os.listdir(tmp_path)


def test_dropping_a_database_spares_files_of_no_table(tmp_path):
    catalog = de.Catalog(tmp_path)
    catalog.create_table("ml.reviews", "id int")
    (tmp_path / "ml.db" / "notes.txt").write_text("mine")
    with pytest.raises(de.InvalidInput, match="notes.txt belongs to no table"):
        catalog.drop_database("ml", cascade=True)
    assert (tmp_path / "ml.db" / "notes.txt").read_text() == "mine"


def test_a_rename_by_copying_gives_way_to_a_writer(s3, monkeypatch):  # noqa: F811
    catalog = de.Catalog(s3.new_location(), storage_options=s3.storage_options)
    table = catalog.create_table("ml.reviews", "id int")
    together = Store.together

    def write_first(store, requests):
        monkeypatch.undo()
        table.append({"id": [1]})
        return together(store, requests)

    monkeypatch.setattr(Store, "together", write_first)
    with pytest.raises(de.StorageError, match="was written while it was copied"):
        catalog.rename_table("ml.reviews", "other")
    assert catalog.tables() == ["ml.reviews"]
    assert ids(table) == [1]


def test_paimons_options_are_honoured_or_refused(tmp_path, s3):  # noqa: F811
    options = {"default-database": "ml", "table-default.file.compression": "snappy", "cache-enabled": False}
    login = {f"s3.{name}": value for name, value in s3.storage_options.items()}
    catalog = de.Catalog(s3.new_location(), options | login)
    assert catalog.create_table("reviews", "id int").options["file.compression"] == "snappy"
    assert catalog.tables() == ["ml.reviews"]
    for wrong, message in [
        ({"default-databse": "ml"}, "Did you mean `default-database`"),
        ({"lock.enabled": True}, "no lock"),
        ({"metastore": "rest"}, "not such a catalog"),
        ({"warehouse": "/elsewhere"}, "differs from the location"),
    ]:
        with pytest.raises(de.Error, match=message):
            de.Catalog(tmp_path, wrong)


def test_a_hive_catalog_is_read_but_not_written(tmp_path):
    de.Catalog(tmp_path).create_table("ml.reviews", "id int").append({"id": [1]})
    before = set(Store(tmp_path).walk())
    hive = de.Catalog("thrift://127.0.0.1:9", {"warehouse": str(tmp_path)})
    table = hive.table("ml.reviews")
    assert ids(table) == [1]
    for write in (
        lambda: table.append({"id": [2]}),
        lambda: table.create_tag("v1"),
        lambda: hive.drop_table("ml.reviews"),
        lambda: hive.rename_table("ml.reviews", "other"),
        lambda: hive.create_table("new.t", "id int"),
    ):
        with pytest.raises(de.Unsupported, match="Hive catalog is read-only"):
            write()
    assert set(Store(tmp_path).walk()) == before


def test_a_name_without_a_catalog_warns_that_it_makes_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.warns(UserWarning, match=r"looks like a table name.*de\.Catalog") as caught:
        de.Table.create("ml.other", "id int")
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        de.Table.create("./ml.folder", "id int")
        de.Table.create("ml.other", "id int", exist_ok=True)


def test_the_command_line_takes_the_same_names(tmp_path, capsys):
    (tmp_path / "rows.csv").write_text("id\n1\n2\n")
    warehouse = str(tmp_path / "warehouse")
    assert main(["import", str(tmp_path / "rows.csv"), "ml.reviews", "--catalog", warehouse]) == 0
    assert ids(de.Catalog(warehouse).table("ml.reviews")) == [1, 2]
    capsys.readouterr()
    assert main(["tables", warehouse, "--json"]) == 0
    in_ml = ["--catalog", warehouse, "--catalog-option", "default-database=ml"]
    assert main(["show", "reviews", "-n", "1", "--json", *in_ml]) == 0
    assert list(map(json.loads, capsys.readouterr().out.splitlines())) == [{"table": "ml.reviews"}, {"id": 1}]
    assert main(["show", "ml.review", "--catalog", warehouse]) == 3
    assert "Did you mean ml.reviews?" in capsys.readouterr().err
