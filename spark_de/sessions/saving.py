"""Carry out the write that a DataFrame's writer has recorded, with the data source's own writer."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext

from spark_de.catalog.log import Log
from spark_de.catalog.registry import NamedLog
from spark_de.errors import InvalidInput, Unsupported, unknown_name
from spark_de.format.types import quote
from spark_de.ops import create
from spark_de.sessions import targets
from spark_de.sessions.recorder import RecordedOptions
from spark_de.sessions.sql.names import FORMAT, PAIMON, Place, Tables
from spark_de.spark import versions
from spark_de.spark.edits.by_position import by_position
from spark_de.spark.source import catalog, settings
from spark_de.spark.source.options import Options

_MODES = ("append", "overwrite", "ignore", "error", "errorifexists", "default")


def place_of(recorded: RecordedOptions, name: str) -> tuple[Tables, Place | None]:
    """Where a write to this name goes. None leaves it to Spark."""
    tables, place = targets.find(recorded.spark, name)
    _claim_paimon_format(recorded)
    if place is None:
        parts = targets.name_parts(name)
        if parts and (recorded.is_ours or (recorded.format is None and tables.claims(parts))):
            return tables, tables.new_place(parts)
        return tables, None
    if recorded.format not in (None, FORMAT):
        if not tables.exists(place):
            raise tables.not_sparks(targets.name_parts(name))
        raise InvalidInput(
            f'{name} is a Paimon table. Write it with format("{FORMAT}"), or choose another name.'
        )
    return tables, place.writable()


def _claim_paimon_format(recorded: RecordedOptions) -> None:
    """For a write to a name, as after USING in SQL."""
    if recorded.format == PAIMON and Tables(recorded.spark).stands_in_for_paimon:
        recorded.format = FORMAT


def partitioning(recorded: RecordedOptions) -> dict[str, str]:
    if recorded.layout_calls:
        call = recorded.layout_calls[0]
        raise Unsupported(f"A Data Evolution table has no `{call}`. Use partitionBy, or sort the DataFrame.")
    if not recorded.partition_by:
        return {}
    if "partition" in recorded.options:
        raise InvalidInput("Give either partitionBy or the option `partition`, not both.")
    return {"partition": ", ".join(map(quote, recorded.partition_by))}


def save(recorded: RecordedOptions, given: Mapping[str, str]) -> None:
    """The data source itself only appends and overwrites."""
    from spark_de.spark.source import writer  # which imports pyspark

    if recorded.mode not in _MODES:
        raise unknown_name("save mode", recorded.mode, _MODES)
    options = Options(dict(given) | partitioning(recorded))
    options = options.with_defaults(
        options.session_mode(versions.setting(recorded.spark, settings.OVERWRITE_MODE))
    )
    must_create = recorded.mode not in ("append", "overwrite")
    log = options.log()
    if recorded.mode == "ignore" and _holds_files(log):
        return
    if must_create and not writer.create_table(options, recorded.frame.schema):
        if recorded.mode == "ignore":
            return
        raise InvalidInput(
            f'There is already a table at {log.label}. Write with mode("append") or mode("overwrite").'
        )
    with create.undone_on_failure(log) if must_create else nullcontext():
        writer.save(recorded.frame, options, overwrite=recorded.mode == "overwrite")


def _holds_files(log: Log) -> bool:
    """Such as the Delta table that this job wrote before it was ported."""
    return not isinstance(log, NamedLog) and next(iter(log.store.walk()), None) is not None


def save_at(recorded: RecordedOptions, path: str) -> None:
    save(recorded, targets.with_session(recorded) | {"path": path})


def save_as(recorded: RecordedOptions, name: str) -> bool:
    """False if the name is Spark's. With the option `path`, a new name goes into Spark's catalog."""
    _claim_paimon_format(recorded)
    if "path" in recorded.options and recorded.is_ours:
        return _save_external(recorded, name)
    tables, place = place_of(recorded, name)
    if place is not None:
        save(recorded, targets.of_table(recorded, tables, place))
    return place is not None


def _save_external(recorded: RecordedOptions, name: str) -> bool:
    parts = targets.name_parts(name)
    if not parts:
        return False
    tables, known = targets.find(recorded.spark, name)
    path = Options(recorded.options).log().store.root
    if known is not None and not tables.exists(known):
        raise tables.not_sparks(parts)
    if known is not None and tables.log(known).store.root != path:
        raise InvalidInput(f"The table {name} lies at {tables.log(known).store.root}. Leave `path` out.")
    if known is None:
        tables.check_free(parts)
        Options(recorded.options).refuse(
            ("storageOptions", "catalog", "branch"), "cannot be kept in Spark's catalog."
        )
    save_at(recorded, path)
    if known is None:
        catalog.register_name(recorded.spark, parts, path)
    return True


def insert_into(recorded: RecordedOptions, name: str) -> bool:
    """False if the name is Spark's. As in SQL, columns match by position."""
    tables, place = targets.find(recorded.spark, name)
    if place is None:
        return False
    if recorded.partition_by:
        raise InvalidInput("insertInto takes the table's partitioning. Leave partitionBy out.")
    recorded.frame = by_position(recorded.frame, tables.log(place.writable()).latest_schema().fields)
    recorded.mode = "overwrite" if recorded.mode == "overwrite" else "append"
    save(recorded, targets.of_table(recorded, tables, place))
    return True
