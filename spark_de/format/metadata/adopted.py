"""How a table names the files that it has adopted, and what it keeps about them.

To Paimon such a file is any other with an external path. Its name here is ours alone: unlike the file's own
it is unique, and it carries a checksum of the file's footer. A folder's file may be written anew with the same footer,
so its name also has a checksum of its stamp: the ETag or the modification time.

Media files and shards are no Parquet, so the table writes *indexes* of them: files with a row, and links, for each
file or sample. An index is adopted like any other, but lies among the table's data files. That of a shard has the
shard's stamp in its name.
"""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any
from zlib import crc32

from spark_de.format.metadata.manifest import DataFile
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import DataType, Field
from spark_de.storage import FileInfo

#: The table option that says where the source is, and which column came from which of its own.
SOURCE_OPTION = "spark-de.source"
#: For the lists of a source's files, and for the records of each: its keys, and hashes of its values.
FOLDER = "_spark_de/source"
#: Manifests list this as an extra file of every adopted one. Java works out the paths of a file's extra files before
#: it deletes any, and this is no path, so it gives up. The name goes along into whatever any engine commits.
DELETION_GUARD = "spark-de:never-delete-a-file-of-an-adopted-source"

#: The formats of the sources that have indexes.
MEDIA, SHARDS = LINKED = ("media", "webdataset")
#: In a media folder's index, the column with each file's stamp. It is no column of the table.
STAMP_COLUMN = "_stamp"

NAME = re.compile(r"data-[0-9a-f-]{36}-0\.source-(?P<footer>[0-9a-f]{8})(?P<stamp>[0-9a-f]{8})?\.parquet")
#: A record's name ends in that of its file.
RECORD = re.compile(rf"(?:keys|sums|cells-[0-9]+|digests-[0-9]+|stamp-[0-9a-f]+)-(?P<file>{NAME.pattern})")
#: No source has this type, so Paimon fails on such a column too, where it might have misread it.
_UNREADABLE = DataType("MULTISET", element=DataType("BOOLEAN"))


def unreadable(field_id: int, name: str, reason: str) -> Field:
    """How a file's schema lists a column that the file has, but that cannot be read rightly."""
    return Field(field_id, name, _UNREADABLE, reason)


def why_unreadable(field: Field) -> str | None:
    return field.description if field.type == _UNREADABLE else None


def new_name(footer_checksum: int, stamp: str = "") -> str:
    return f"data-{uuid.uuid4()}-0.source-{footer_checksum:08x}{checksum_of(stamp) if stamp else ''}.parquet"


def is_adopted(file: DataFile) -> bool:
    return NAME.fullmatch(file.name) is not None


def is_index(file: DataFile) -> bool:
    return file.external_path is None and is_adopted(file)


def linked_stamp(file: FileInfo) -> str:
    """Of a file that an index links to."""
    return f"{file.stamp if file.etag else round(file.modified * 1e6)} {file.size}"


def footer_checksum(name: str) -> int:
    return int(NAME.sub(r"\g<footer>", name), 16)


def stamp_checksum(name: str) -> str:
    return NAME.sub(r"\g<stamp>", name)


def is_stamped(name: str) -> bool:
    return bool(stamp_checksum(name))


def has_stamp(name: str, stamp: str) -> bool:
    return stamp_checksum(name) == checksum_of(stamp)


def restamp_path(name: str, stamp: str) -> str:
    """An empty file there says that a sync has found the same rows under that stamp."""
    return f"{FOLDER}/stamp-{checksum_of(stamp)}-{name}"


def checksum_of(stamp: str) -> str:
    return f"{crc32(stamp.encode()):08x}"


def key_fields(schema: Schema) -> tuple[Field, ...]:
    """Empty without a source or a key, and once a column of the key is dropped."""
    ids = source_of(schema).get("key", ())
    return tuple(schema.by_id[each] for each in ids) if all(each in schema.by_id for each in ids) else ()


def source_format(schema: Schema) -> str | None:
    return source_of(schema).get("format")


def source_of(schema: Schema) -> Mapping[str, Any]:
    """The option's JSON. It is empty without a source, and if the option is damaged, which a sync then says."""
    return _parsed(schema.options.get(SOURCE_OPTION, "{}"))


@lru_cache(16)  # a scan asks for each group, and the option lists every column
def _parsed(option: str) -> Mapping[str, Any]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(option))
    return {}
