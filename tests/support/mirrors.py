"""A table's mirrors, as their owners see and treat them."""

from pathlib import Path

from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog


def iceberg_catalog(folder, **settings):
    Path(folder).mkdir(parents=True, exist_ok=True)
    return SqlCatalog(
        "ice", **{"uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"file://{folder}"} | settings
    )


def in_order(rows):
    """The rows of an Arrow table as dicts, in an order that depends only on their values."""
    return sorted(rows.to_pylist(), key=repr)


class Delta:
    def __init__(self, folder):
        self.folder = Path(folder, "delta")

    def publish(self, table, **options):
        return table.publish(self.folder, **options)

    def exists(self):
        return DeltaTable.is_deltatable(str(self.folder)) if self.folder.exists() else False

    def read(self):
        return DeltaTable(self.folder).to_pyarrow_table()

    def commits(self):
        return DeltaTable(self.folder).version() + 1

    def shown(self):
        return DeltaTable(self.folder).transaction_version("spark-de.snapshot-id")

    def partition_by(self):
        return DeltaTable(self.folder).metadata().partition_columns

    def optimize(self):
        DeltaTable(self.folder).optimize.compact()

    def vacuum(self):
        DeltaTable(self.folder).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)

    def append(self, rows):
        write_deltalake(self.folder, rows, mode="append")

    def delete(self, where):
        DeltaTable(self.folder).delete(where)

    def files(self):
        return {file for file in self.folder.rglob("*.parquet") if "_delta_log" not in file.parts}


class Iceberg:
    name = "ml.mirror"

    def __init__(self, folder):
        self.folder = Path(folder, "iceberg")
        self.catalog = iceberg_catalog(self.folder)

    @property
    def table(self):
        return self.catalog.load_table(self.name)

    def publish(self, table, **options):
        return table.publish(self.name, format="iceberg", catalog=self.catalog, **options)

    def exists(self):
        return self.catalog.table_exists(self.name)

    def read(self):
        return self.table.scan().to_arrow()

    def commits(self):
        return len(self.table.metadata.metadata_log) + 1

    def shown(self):
        return int(self.table.properties["spark-de.snapshot-id"])

    def partition_by(self):
        return [field.name for field in self.table.spec().fields]

    def optimize(self):
        """pyiceberg has no compaction of its own."""
        rows = self.read()
        if rows:
            self.table.overwrite(rows.take(list(reversed(range(len(rows))))))

    def vacuum(self):
        table = self.table
        earlier = [each.snapshot_id for each in table.snapshots() if each != table.current_snapshot()]
        table.maintenance.expire_snapshots().by_ids(earlier).commit()
        live = {Path(task.file.file_path.removeprefix("file://")) for task in table.scan().plan_files()}
        for file in self.files() - live:
            file.unlink()

    def append(self, rows):
        self.table.append(rows)

    def delete(self, where):
        self.table.delete(where)

    def files(self):
        return set(self.folder.rglob("*.parquet"))


KINDS = {"delta": Delta, "iceberg": Iceberg}
