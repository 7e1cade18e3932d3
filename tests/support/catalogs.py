"""What every kind of catalog promises. A subclass gives the fixture `catalog`, an empty one."""

import pickle

import pytest

import spark_de as de
from spark_de.spark.options import Options, reopening
from spark_de.table.context import Context


def ids(table):
    return sorted(table.to_arrow(["id"])["id"].to_pylist())


def reopened(table):
    """As the data source opens it, in another process."""
    other = pickle.loads(pickle.dumps(table))
    other._context = Context(Options(reopening(table._log)).log(), None, True)
    return other


class CatalogPromises:
    def test_tables_are_created_listed_renamed_and_dropped(self, catalog):
        catalog.create_table("ml.ratings", "id int", local=True).append({"id": [1, 2]})
        catalog.create_table("`a b`", "id int")
        assert catalog.tables() == ["default.`a b`", "ml.ratings"]
        with pytest.raises(de.InvalidInput, match="already a table at ml.ratings"):
            catalog.create_table("ml.ratings", "id int")
        with pytest.raises(de.NotFound, match="Did you mean ml.ratings"):
            catalog.table("ml.rating")
        with pytest.raises(de.InvalidInput, match="already a table"):
            catalog.rename_table("ml.ratings", "default.`a b`")

        catalog.rename_table("ml.ratings", "opinions")
        assert not catalog.has_table("ml.ratings")
        table = catalog.table("paimon.ml.opinions", local=True)
        table.append({"id": [3]})
        assert ids(table) == [1, 2, 3]

        catalog.drop_table("ml.opinions")
        catalog.drop_table("ml.opinions", missing_ok=True)
        with pytest.raises(de.NotFound, match="has no table ml.opinions"):
            catalog.drop_table("ml.opinions")
        assert catalog.tables("ml") == []
        assert ids(catalog.create_table("ml.opinions", "id int")) == []

    def test_a_database_goes_only_when_empty_or_by_cascade(self, catalog):
        catalog.create_database("ml")
        catalog.create_database("ml", exist_ok=True)
        assert catalog.databases() == ["ml"]
        with pytest.raises(de.InvalidInput, match="already a database"):
            catalog.create_database("ml")
        catalog.create_table("ml.reviews", "id int")
        with pytest.raises(de.InvalidInput, match="still has tables"):
            catalog.drop_database("ml")
        catalog.drop_database("ml", cascade=True)
        catalog.drop_database("ml", missing_ok=True)
        assert catalog.databases() == []
        with pytest.raises(de.NotFound, match="has no database 'ml'"):
            catalog.tables("ml")

    def test_a_branch_is_reopened_through_its_catalog(self, catalog):
        table = catalog.create_table("ml.reviews", "id int", local=True)
        table.append({"id": [1]})
        table.create_branch("dev")
        reopened(catalog.table("ml.reviews$branch_dev")).append({"id": [2]})
        assert ids(catalog.table("ml.reviews", branch="dev")) == [1, 2]
        assert ids(reopened(table)) == [1]
