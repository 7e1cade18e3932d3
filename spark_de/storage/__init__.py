"""Where a table's bytes live: local disks, object stores and HDFS."""

from spark_de.storage.backend import FileInfo
from spark_de.storage.store import Store

__all__ = ["FileInfo", "Store"]
