"""How a table names the files that it has adopted, and what it keeps about them.

To Paimon such a file is any other with an external path. Its name here is ours alone: unlike the file's own
it is unique, and it carries a checksum of the file's footer. A folder's file may be written anew with the same footer,
so its name also has a checksum of its stamp: the ETag or the modification time.
"""

from __future__ import annotations

import json
import re
import uuid
from functools import lru_cache
from zlib import crc32

from spark_de.format.metadata.manifest import DataFile
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import DataType, Field

#: The table option that says where the source is, and which column came from which of its own.
SOURCE_OPTION = "spark-de.source"
#: For the lists of a source's files, and for the records of each: its keys, and hashes of its values.
FOLDER = "_spark_de/source"
#: Manifests list this as an extra file of every adopted one. Java works out the paths of a file's extra files before
#: it deletes any, and this is no path, so it gives up. The name goes along into whatever any engine commits.
DELETION_GUARD = "spark-de:never-delete-a-file-of-an-adopted-source"

NAME = re.compile(r"data-[0-9a-f-]{36}-0\.source-(?P<footer>[0-9a-f]{8})(?P<stamp>[0-9a-f]{8})?\.parquet")
#: A record's name ends in that of its file.
RECORD = re.compile(rf"(?:keys|sums|cells-[0-9]+|stamp-[0-9a-f]+)-(?P<file>{NAME.pattern})")
#: No source has this type, so Paimon fails on such a column too, where it might have misread it.
_UNREADABLE = DataType("MULTISET", element=DataType("BOOLEAN"))


def unreadable(field_id: int, name: str, reason: str) -> Field:
    """How a file's schema lists a column that the file has, but that cannot be read rightly."""
    return Field(field_id, name, _UNREADABLE, reason)


def why_unreadable(field: Field) -> str | None:
    return field.description if field.type == _UNREADABLE else None


def new_name(footer_checksum: int, stamp: str = "") -> str:
    return f"data-{uuid.uuid4()}-0.source-{footer_checksum:08x}{_checksum(stamp) if stamp else ''}.parquet"


def is_adopted(file: DataFile) -> bool:
    return file.external_path is not None and NAME.fullmatch(file.name) is not None


def footer_checksum(name: str) -> int:
    return int(NAME.sub(r"\g<footer>", name), 16)


def is_stamped(name: str) -> bool:
    return bool(NAME.sub(r"\g<stamp>", name))


def has_stamp(name: str, stamp: str) -> bool:
    return NAME.sub(r"\g<stamp>", name) == _checksum(stamp)


def restamp_path(name: str, stamp: str) -> str:
    """An empty file there says that a sync has found the same rows under that stamp."""
    return f"{FOLDER}/stamp-{_checksum(stamp)}-{name}"


def _checksum(stamp: str) -> str:
    return f"{crc32(stamp.encode()):08x}"


def key_fields(schema: Schema) -> tuple[Field, ...]:
    """Empty without a source or a key, and once a column of the key is dropped."""
    ids = _key_ids(schema.options.get(SOURCE_OPTION, "{}"))
    return tuple(schema.by_id[each] for each in ids) if all(each in schema.by_id for each in ids) else ()


@lru_cache(16)  # a scan asks for each group, and the option lists every column
def _key_ids(option: str) -> tuple[int, ...]:
    return tuple(json.loads(option).get("key", ()))
