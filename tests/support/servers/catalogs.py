"""What every kind of catalog promises. A subclass gives the fixture `catalog`, an empty one."""

import pickle
from pathlib import Path

import pytest

import spark_de as de
from spark_de.spark.source.options import Options, reopening
from spark_de.table.context import Context, context_of, with_context


def ids(table):
    return sorted(table.to_arrow(["id"])["id"].to_pylist())


def reopened(table):
    """As the data source opens it, in another process."""
    other = pickle.loads(pickle.dumps(table))
    return with_context(other, Context(Options(reopening(context_of(table).log)).log(), None, True))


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


class KeeperPromises:
    """For a catalog that every commit must go through."""

    def test_no_change_by_path_goes_round_the_catalog(self, catalog):
        table = catalog.create_table("ml.kept", "id int", local=True)
        table.append({"id": [1]})
        table.append({"id": [2]})
        table.create_tag("first", version=1)
        by_path = de.Table(table.path, local=True)
        warehouse = de.Catalog(Path(table.path).parent.parent)
        before = set(context_of(table).log.store.walk())
        for change in (
            lambda: by_path.append({"id": [3]}),
            lambda: by_path.delete("id = 1"),
            lambda: by_path.backfill("twice", lambda batch: 1 / 0, inputs=["id"], dtype="int"),
            lambda: by_path.add_column("more", "int"),
            lambda: by_path.set_options({"team": "ml"}),
            lambda: by_path.create_tag("second"),
            lambda: by_path.delete_tag("first"),
            lambda: by_path.create_branch("dev"),
            lambda: by_path.restore(1),
            lambda: by_path.compact(),
            lambda: by_path.purge("id = 1"),
            lambda: by_path.expire_snapshots(retain_min=1, retain_max=1),
            lambda: by_path.remove_orphan_files(),
            lambda: warehouse.table("ml.kept", local=True).append({"id": [3]}),
            lambda: warehouse.rename_table("ml.kept", "ml.other"),
            lambda: warehouse.drop_table("ml.kept"),
        ):
            with pytest.raises(de.Unsupported, match="catalog keeps the table"):
                change()
        assert set(context_of(table).log.store.walk()) ^ before == set()
        assert ids(by_path) == [1, 2]

    def test_a_table_from_elsewhere_is_kept_from_the_catalogs_first_write(self, catalog):
        table = catalog.create_table("ml.joined", "id int", local=True)
        Path(table.path, "_spark_de/catalog").unlink()
        staged = de.Table(table.path, local=True).transaction()
        staged.append({"id": [1]})
        table.append({"id": [2]})
        with pytest.raises(de.Unsupported, match="catalog keeps the table"):
            staged.commit()
        assert ids(table) == [2]
