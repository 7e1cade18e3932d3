"""The table options that spark-de acts on, under Paimon's names and with Paimon's defaults."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from spark_de.errors import InvalidInput
from spark_de.expr.zones import zone

T = TypeVar("T")

ALL: list[Option[Any]] = []


@dataclass(frozen=True)
class Option(Generic[T]):
    """Call it with a table's options to get its parsed value."""

    key: str
    default: str
    parse: Callable[[str], T]
    about: str
    #: Another option for the same thing, which wins if it is set.
    overridden_by: Option[T] | None = None

    def __post_init__(self) -> None:
        ALL.append(self)

    def __call__(self, options: Mapping[str, str]) -> T:
        if self.overridden_by and options.get(self.overridden_by.key):
            return self.overridden_by(options)
        text = options.get(self.key, self.default)
        try:
            return self.parse(text)
        except ValueError as error:
            raise InvalidInput(f"The option `{self.key}` is {text!r}, but it must be {error}.") from None


def flag(text: str) -> bool:
    if text.strip().lower() not in ("true", "false"):
        raise ValueError("true or false")
    return text.strip().lower() == "true"


def integer(text: str) -> int:
    if not re.fullmatch(r"\s*-?[0-9]+\s*", text):
        raise ValueError("a whole number")
    return int(text)


def count(text: str) -> int:
    if integer(text) < 1:
        raise ValueError("1 or more")
    return int(text)


def ratio(text: str) -> float:
    if not re.fullmatch(r"\s*[0-9]*\.?[0-9]+\s*", text):
        raise ValueError("a number such as 0.5")
    return float(text)


def time_zone(text: str) -> str:
    try:
        zone(text)
    except InvalidInput:
        raise ValueError("a time zone, such as Europe/Paris or +08:00") from None
    return text


def multiple(text: str) -> float:
    if ratio(text) < 1:
        raise ValueError("1.0 or more")
    return float(text)


def _scaled(text: str, units: Mapping[str, float], example: str) -> float:
    match = re.fullmatch(r"\s*([0-9]+)\s*([a-zµ]*)\s*", text.lower())
    for names, factor in units.items():
        if match and match[2] in names.split("|"):
            return int(match[1]) * factor
    raise ValueError(example)


def size(text: str) -> int:
    units = {"|b|bytes": 1, "k|kb|kibibytes": 2**10, "m|mb|mebibytes": 2**20, "g|gb|gibibytes": 2**30}
    return int(_scaled(text, units | {"t|tb|tebibytes": 2**40}, "a size such as 128 mb"))


def seconds(text: str) -> float:
    units = {
        "ns|nano|nanos|nanosecond|nanoseconds": 1e-9,
        "µs|micro|micros|microsecond|microseconds": 1e-6,
        "|ms|milli|millis|millisecond|milliseconds": 0.001,
        "s|sec|secs|second|seconds": 1,
        "m|min|mins|minute|minutes": 60,
        "h|hour|hours": 3600,
        "d|day|days": 86400,
    }
    return _scaled(text, units, "a duration such as 30 min")


def names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",") if name.strip())


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        for choice in choices:
            if choice.lower() == text.strip().lower():
                return choice
        raise ValueError("one of " + ", ".join(choices))

    return parse


def optional(parse: Callable[[str], T]) -> Callable[[str], T | None]:
    return lambda text: parse(text) if text else None


def stats_mode(text: str) -> str | int:
    """`none`, `counts`, `full`, or the length to truncate to."""
    if match := re.fullmatch(r"truncate\(([1-9][0-9]*)\)", text.strip().lower()):
        return int(match[1])
    if text.strip().lower() not in ("none", "counts", "full"):
        raise ValueError("none, counts, full or truncate(n)")
    return text.strip().lower()


_DE = "data-evolution."
# fmt: off
ROW_TRACKING = Option("row-tracking.enabled", "false", flag, "Gives each row a `_ROW_ID`.")
DATA_EVOLUTION = Option(_DE + "enabled", "false", flag, "Allows files that hold only some columns.")
DELETION_VECTORS = Option("deletion-vectors.enabled", "false", flag, "Allows deleting single rows.")
BITMAP64 = Option("deletion-vectors.bitmap64", "false", flag,
    "Writes 64-bit deletion vectors, which pypaimon cannot read.")
BUCKET = Option("bucket", "-1", integer, "Must be -1 for writing.")
GROUP_BY_PARTITION = Option("row-tracking.partition-group-on-commit", "true", flag,
    "Gives the new rows of one partition consecutive row ids.")
NESTED_FIELDS = Option(_DE + "nested-field.enabled", "false", flag,
    "Writes an updated struct member without its siblings. Cannot be turned off again.")
OMIT_WRITE_COLS = Option(_DE + "write-cols-optimization.enabled", "false", flag,
    "Leaves the column list out of manifests for full files beside BLOB or vector files.")
TARGET_FILE_SIZE = Option("target-file-size", "256 mb", size, "Size at which new rows start a new range group.")
TARGET_FILE_ROWS = Option("target-file-row-num", "", optional(count),
    "Row count at which new rows start a new range group.")
COMPRESSION = Option("file.compression", "zstd", str.lower,
    "zstd, snappy, gzip, lz4 or none. A codec of ORC or Avro, such as zlib, becomes Parquet's nearest.")
ZSTD_LEVEL = Option("file.compression.zstd-level", "1", integer, "Zstandard level of data files.")
BLOCK_SIZE = Option("file.block-size", "", optional(size),
    "Uncompressed bytes per Parquet row group. Unset: 32 mb or 131,072 rows, whichever comes first.")
ROW_GROUP_SIZE = Option("parquet.block.size", "", optional(size),
    "The same as `file.block-size`, which wins. Stored as a number of bytes.", overridden_by=BLOCK_SIZE)
STATS_MODE = Option("metadata.stats-mode", "truncate(16)", stats_mode,
    "Statistics kept in manifests; `fields.<name>.stats-mode` sets it for one column.")
SPLIT_SIZE = Option("source.split.target-size", "128 mb", size, "Bytes of the wanted columns per task.")
DEFAULT_PARTITION = Option("partition.default-name", "__DEFAULT_PARTITION__", str,
    "Folder name for NULL and blank partition values.")
LEGACY_PARTITION_NAMES = Option("partition.legacy-name", "true", flag,
    "Names date partitions by their day number.")
DATA_DIRECTORY = Option("data-file.path-directory", "", str, "A folder above the partitions.")
EXTERNAL_PATHS = Option("data-file.external-paths", "", names, "URIs of folders for new data files.")
EXTERNAL_STRATEGY = Option("data-file.external-paths.strategy", "none",
    one_of("none", "round-robin", "weight-robin", "specific-fs", "entropy-inject"),
    "How files are spread over those folders. `none` leaves them unused.")
EXTERNAL_FS = Option("data-file.external-paths.specific-fs", "", str.lower, "The scheme that `specific-fs` uses.")
EXTERNAL_WEIGHTS = Option("data-file.external-paths.weights", "", lambda text: tuple(map(count, names(text))),
    "Each folder's share under `weight-robin`.")
INDEX_BESIDE_DATA = Option("index-file-in-data-file-dir", "false", flag,
    "Keeps deletion vectors beside the data files.")
BLOB_FIELDS = Option("blob-field", "", names, "BINARY columns, or arrays or maps of them, to create as BLOBs.")
DESCRIPTOR_FIELDS = Option("blob-descriptor-field", "", names,
    "BLOB columns that point at outside files instead of copying them.")
VIEW_FIELDS = Option("blob-view-field", "", names, "BLOB columns that point at BLOBs of other tables.")
RESOLVE_VIEWS = Option("blob-view.resolve.enabled", "true", flag,
    "Reads a BLOB view as the bytes that it points at, rather than as the serialized view.")
VECTOR_FIELDS = Option("vector-field", "", names,
    "ARRAY columns to create as VECTOR, each with its `field.<name>.vector-dim`.")
ORC_LEGACY_INSTANTS = Option("orc.timestamp-ltz.legacy.type", "true", flag,
    "Says that Java shifted the instants in ORC files by its machine's time zone.")
ORC_WRITER_ZONE = Option("spark-de.orc.writer-time-zone", "", optional(time_zone),
    "That time zone, such as `UTC`. Until it is set, such instants are refused.")
HASH_SOURCE_ROWS = Option("spark-de.sync.hash-rows", "", optional(flag),
    "Whether a table with a key hashes each row that it adopts, to tell what a rewrite changed. Unset: for a folder.")
TRUST_FOOTERS = Option("spark-de.sync.trust-footers", "false", flag,
    "Takes a source's file for the same if its size and footer are, as after a copy that lost its time.")
KEEP_OWN_VALUES = Option("spark-de.sync.keep-own-values", "false", flag,
    "Keeps the table's value where nothing tells whether it or the source changed a cell. Unset: `sync` refuses.")
ALLOWED_LOCATIONS = Option("spark-de.allowed-locations", "", names,
    "URIs of other buckets that a remote table [may open](storage.md#what-a-table-may-open).")
BLOB_AS_DESCRIPTOR = Option("blob-as-descriptor", "false", flag, "Reads BLOBs as descriptors by default.")
BLOB_FILE_SIZE = Option("blob.target-file-size", "", optional(size),
    "Size at which a BLOB file rolls. Unset: `target-file-size`.")
VECTOR_FORMAT = Option("vector.file.format", "", optional(str.lower),
    "Puts VECTOR columns in files of their own: parquet, vortex or lance.")
VECTOR_FILE_SIZE = Option("vector.target-file-size", "", optional(size),
    "Vector file size at which new rows start a new range group. Unset: `target-file-size`.")
ROW_SIDECAR = Option(_DE + "row-sidecar.enabled", "false", flag,
    "Writes a row-wise copy of each file for sparse reads.")
SIDECAR_MAX_ROWS = Option(_DE + "row-sidecar.max-selected-rows", "4096", count,
    "Most rows of a file that are read from its sidecar.")
SIDECAR_MAX_RATIO = Option(_DE + "row-sidecar.max-selection-ratio", "0.05", ratio,
    "Largest share of a file that is read from its sidecar.")
MERGE_FILE_PRUNING = Option(_DE + "merge-into.file-pruning", "true", flag,
    "Lets MERGE skip groups that cannot hold the source's keys, where those are known.")
MERGE_SOURCE_PERSIST = Option(_DE + "merge-into.source-persist", "false", flag,
    "Stores a MERGE's source DataFrame first, which makes its keys known.")
RETRY_ATTEMPTS = Option("write.data-evolution.update-conflict-retry.max-attempts", "20", integer,
    "Most attempts of an UPDATE or a DELETE that meets a conflict. Below 2, it is not run again.")
RETRY_WAIT = Option("write.data-evolution.update-conflict-retry.wait-ms", "10", integer,
    "Least wait between those attempts, in milliseconds.")
INDEX_UPDATE_ACTION = Option("global-index.column-update-action", "THROW_ERROR",
    one_of("THROW_ERROR", "DROP_PARTITION_INDEX", "IGNORE"), "What an update of an indexed column does.")
INDEXES_ENABLED = Option("global-index.enabled", "true", flag, "Lets queries use global indexes.")
_SEARCH_MODE = optional(one_of("fast", "full", "detail"))
SEARCH_MODE = Option("global-index.search-mode", "", _SEARCH_MODE,
    "`fast` leaves unindexed rows out of indexed queries. Unset: only other engines do.")
SCALAR_SEARCH_MODE = Option("scalar-index.search-mode", "", _SEARCH_MODE,
    "As `global-index.search-mode`, for B-trees alone.")
VECTOR_SEARCH_MODE = Option("vector-index.search-mode", "", _SEARCH_MODE,
    "As `global-index.search-mode`, for vectors alone.")
TEXT_SEARCH_MODE = Option("full-text-index.search-mode", "", _SEARCH_MODE,
    "As `global-index.search-mode`, for text alone.")
INDEX_SHARD_ROWS = Option("global-index.row-count-per-shard", "100000", count,
    "Most rows in one vector or full-text index file.")
BTREE_FILE_ROWS = Option("btree-index.records-per-range", "", optional(count),
    "Most rows in one B-tree index file. Unset: 1,000,000.")
MANIFEST_SIZE = Option("manifest.target-file-size", "8 mb", size, "Manifests above this size are not merged.")
MANIFEST_MERGE_COUNT = Option("manifest.merge-min-count", "30", count,
    "Number of small manifests at which a commit merges some.")
SMALL_FILE_RATIO = Option("compaction.small-file-ratio", "0.7", ratio,
    "Share of the target size below which compaction joins a file with its neighbours.")
COMPACTION_MIN_FILES = Option("compaction.min.file-num", "", optional(count),
    "Fewest normal files that compaction joins into one. Unset: 2, while Java waits for 5.")
SPLIT_LARGE_FILES = Option(_DE + "compaction.split-large-files", "false", flag,
    "Lets compaction split large normal files.")
LARGE_FILE_RATIO = Option(_DE + "compaction.large-file-ratio", "2.0", multiple,
    "Multiple of `target-file-size` above which a file is split.")
BLOB_COMPACTION = Option("blob-compaction.enabled", "false", flag, "Lets compaction rewrite BLOB files.")
REASSIGN_SKIP_ROWS = Option(_DE + "reassign.skip-contiguous-row-count", "1000000000", integer,
    "Runs of more consecutive row ids than this are not reassigned; 0 for no limit.")
SNAPSHOTS_MIN = Option("snapshot.num-retained.min", "10", count, "Snapshots that expiry always keeps.")
SNAPSHOTS_MAX = Option("snapshot.num-retained.max", "", optional(count),
    "Most snapshots that expiry keeps, whatever their age. Below 10, it also sets an unset minimum.")
SNAPSHOT_TIME = Option("snapshot.time-retained", "7 d", seconds,
    "How long expiry keeps a snapshot after the next one replaced it. New tables store it, as Java's default is 1 h.")
EXPIRE_LIMIT = Option("snapshot.expire.limit", "", optional(count),
    "Most snapshots that one expiry removes. Unset: no limit, while Java stops at 50.")
CONSUMER_TIME = Option("consumer.expiration-time", "", optional(seconds),
    "Idle time after which a consumer no longer holds snapshots back.")
COMMIT_TIMEOUT = Option("commit.timeout", "", optional(seconds),
    "How long a commit keeps trying while other writers get in first. Unset: 10 min.")
# fmt: on

IMMUTABLE = frozenset(
    (
        *(o.key for o in (ROW_TRACKING, DATA_EVOLUTION, BUCKET, DATA_DIRECTORY, INDEX_BESIDE_DATA)),
        *(o.key for o in (BLOB_FIELDS, DESCRIPTOR_FIELDS, VIEW_FIELDS)),
        *("type", "bucket-key", "bucket-function.type", "primary-key", "partition"),
    )
)
#: Options that decide where existing files are found or which file wins.
FIXED_ONCE_WRITTEN = frozenset(o.key for o in (DEFAULT_PARTITION, LEGACY_PARTITION_NAMES))
NEW_TABLE_DEFAULTS = {o.key: "true" for o in (ROW_TRACKING, DATA_EVOLUTION, DELETION_VECTORS)}
NEW_TABLE_DEFAULTS[SNAPSHOT_TIME.key] = SNAPSHOT_TIME.default


def as_text(options: Mapping[str, object]) -> dict[str, str]:
    """Options as Paimon stores them: text only."""
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in options.items()
    }
