"""Which paths are a table's own, and so may be deleted. Metadata cannot point a delete elsewhere."""

from __future__ import annotations

import re

from spark_de.commit import released
from spark_de.format import options
from spark_de.format.metadata import adopted, moves
from spark_de.format.metadata.schema import Schema
from spark_de.format.options import external_paths
from spark_de.format.paths import TEMPORARY_NAME, UUID
from spark_de.storage import Store
from spark_de.storage.location import is_absolute
from spark_de.write import sidecar


def table_files(schema: Schema) -> re.Pattern[str]:
    """The paths at which Paimon and spark-de write. Anything else is someone's own."""
    kinds = (
        rf"manifest/(manifest|manifest-list|index-manifest)-{UUID}(-[0-9]+)?(\.avro\.sidecar)?",
        rf"index/(index-{UUID}-[0-9]+|[\w-]+-global-index-{UUID}\.index)",
        rf"{sidecar.ROOT}/scratch/[0-9a-f]{{32}}/([0-9a-f]{{32}}\.arrows|{TEMPORARY_NAME})",
        rf"{adopted.FOLDER}/(files-{UUID}\.arrows|{adopted.RECORD.pattern})",
        rf"{moves.FOLDER}/{moves.PART_NAME}",
        rf"{released.FOLDER}/{UUID}\.json",
        rf"statistics/stats?-{UUID}-[0-9]+",
        _data_files(schema),
        rf"(branch/branch-[^/]+/)?((snapshot|schema|tag|consumer)/)?{TEMPORARY_NAME}",
    )
    return re.compile("|".join(kinds))


def _data_files(schema: Schema) -> str:
    top = options.DATA_DIRECTORY(schema.options).strip("/")
    bucket = re.escape(top and f"{top}/") + "[^/=]+=[^/]*/" * len(schema.partition_keys) + "bucket-[0-9]+"
    custom = (schema.options.get(f"{kind}-file.prefix", f"{kind}-") for kind in ("data", "changelog"))
    prefixes = "|".join(map(re.escape, ("data-", "index-", *custom)))
    suffixes = "parquet|orc|avro|blob|video|vortex|lance|row|index"
    entropy = "([01]{4}/[01]{4}/[01]{4}/[01]{8}/)?"
    return rf"{bucket}/{entropy}({prefixes}){UUID}-[0-9]+((\.\w+|\.source-\w+)*\.({suffixes}))?"


def looks_written(schema: Schema, path: str) -> bool:
    """Whether a path ends as those of the table's data files do, wherever it begins."""
    return re.search(f"/{_data_files(schema)}$", path) is not None


def is_own(schema: Schema, name: str, path: str) -> bool:
    """For a file in the table's folders. If those lie outside the table, it must look like one of its own."""
    if path.rpartition("/")[2] != name:
        return False
    is_outside = is_absolute(path) or ".." in path.split("/")
    return not is_outside or table_files(schema).fullmatch(path) is not None


def is_own_external(store: Store, schema: Schema, name: str, path: str) -> bool:
    """For a file with an external path: it must lie where the table's options would have it written."""
    if path.rpartition("/")[2] != name or ".." in path.split("/") or not is_absolute(path):
        return False
    roots = [store.url(root) + "/" for root in external_paths.roots(schema.options) if is_absolute(root)]
    if not roots:
        return False
    url = store.url(path)
    return any(url.startswith(root) and re.fullmatch(_data_files(schema), url[len(root) :]) for root in roots)
