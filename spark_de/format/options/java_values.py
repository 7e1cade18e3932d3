"""The values that Java Paimon takes for the options that it parses when it opens, reads or writes a table."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from spark_de.format import options
from spark_de.format.options import flag, one_of, seconds, size


def _within(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not low <= options.integer(text) <= high:
            raise ValueError(f"from {low} to {high}")
        return int(text)

    return parse


def _fraction(text: str) -> float:
    if options.ratio(text) > 1:
        raise ValueError("from 0 to 1")
    return float(text)


def _index_columns(text: str) -> tuple[str, ...]:
    if not all(name.strip() for name in text.rstrip(",").split(",")):
        raise ValueError("a list of columns")
    return options.names(text)


def _per_level(text: str) -> str:
    if not all(re.fullmatch(r"\s*[0-9]+\s*:.+", entry) for entry in options.names(text)):
        raise ValueError("a list such as 0:avro,1:parquet")
    return text


_FORMATS = one_of("parquet", "orc", "avro", "csv", "json", "text", "row", "lance", "vortex", "mosaic")
_GROUPS: dict[Callable[[str], object], str] = {
    flag: """write-only ignore-delete primary-key.nullable streaming-read-overwrite streaming-read-append-overwrite
        sequence.snapshot-ordering table-read.sequence-number.enabled pk-clustering-override manifest-sort.enabled
        dynamic-partition-overwrite file-index.read.enabled file.suffix.include.compression async-file-write
        metadata.stats-dense-store write-buffer-spillable write-buffer-for-append commit.force-compact
        commit.force-create-snapshot snapshot.ignore-empty-commit snapshot.clean-empty-directories
        scan.ignore-corrupt-files scan.ignore-lost-files scan.plan-sort-partition variant.inferShreddingSchema
        deletion-vectors.modifiable deletion-vectors.merge-on-read manifest.delete-file-drop-stats force-lookup
        data-file.thin-mode blob.split-by-file-size tag.automatic-completion tag.create-success-file""",
    size: """write-buffer-size page-size cache-page-size source.split.open-file-cost write.batch-memory
        manifest.full-compaction-threshold-size file-index.in-manifest-threshold file-reader-async-threshold
        deletion-vector.index-file.target-size write-buffer-spill.max-disk-size blob.copy-buffer-size""",
    seconds: """changelog.time-retained partition.expiration-time partition.expiration-check-interval
        commit.min-retry-wait commit.max-retry-wait continuous.discovery-interval record-level.expire-time
        tag.default-time-retained tag.creation-delay tag.creation-period-duration""",
    _within(1, 2**31 - 1): """snapshot.num-retained.min snapshot.num-retained.max snapshot.expire.limit
        changelog.num-retained.min changelog.num-retained.max manifest.merge-min-count read.batch-size
        write.batch-size variant.shredding.maxInferBufferRow parquet.page.size parquet.dictionary.page.size
        parquet.page.row.count.limit""",
    _within(-(2**31), 2**31 - 1): """commit.max-retries compaction.min.file-num compaction.file-num-limit
        tag.num-retained-max scan.manifest.parallelism file-operation.thread-num partition.expiration-max-num
        metadata.stats-keep-first-n-columns write-max-writers-to-spill file.compression.zstd-level""",
    _fraction: "variant.shredding.minFieldCardinalityRatio",
    _per_level: "file.format.per.level file.compression.per.level metadata.stats-mode.per.level",
    _FORMATS: "file.format",
    one_of("zstd", "zstandard", "snappy", "deflate", "bzip2", "xz", "null"): "manifest.compression",
    one_of("deduplicate", "partial-update", "aggregation", "first-row"): "merge-engine",
    one_of("none", "process-time", "watermark", "batch"): "tag.automatic-creation",
    one_of("daily", "hourly", "two-hours"): "tag.creation-period",
    one_of("sync", "async"): "snapshot.expire.execution-mode",
    one_of("per-file", "adaptive"): "variant.shredding.inferenceMode",
}
_PARSERS = {key: parse for parse, keys in _GROUPS.items() for key in keys.split()}


def parser_of(key: str) -> Callable[[str], object] | None:
    if key.startswith("file-index.") and key.endswith(".columns"):
        return _index_columns
    if key.startswith("fields.") and key.endswith(".stats-mode"):
        return options.stats_mode
    return _PARSERS.get(key)


def respelled(stored: Mapping[str, str]) -> dict[str, str]:
    """Options that mean the same to spark-de, in the only form in which Java takes them."""
    ours = {option.key: option for option in options.ALL}
    result = {}
    for key, value in stored.items():
        if key in ours and not value and not ours[key].default:
            continue  # the same as unset
        if parser_of(key) or (key in ours and ours[key].parse is not str):
            value = re.sub(r"^([0-9]+\s*)mins$", r"\1min", value.strip())
        result[key] = value
    if options.ROW_GROUP_SIZE.key in result:
        in_bytes = options.ROW_GROUP_SIZE({options.ROW_GROUP_SIZE.key: result[options.ROW_GROUP_SIZE.key]})
        result[options.ROW_GROUP_SIZE.key] = str(in_bytes)
    most = options.SNAPSHOTS_MAX(result)
    if most and most < options.SNAPSHOTS_MIN(result):
        result.setdefault(options.SNAPSHOTS_MIN.key, str(most))
    return result
