"""Carry out a write that a DataFrame's writer was told, with the data source's own writer."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext

from spark_de.catalog.log import Log
from spark_de.catalog.registry import NamedLog
from spark_de.errors import InvalidInput, Unsupported, unknown_name
from spark_de.extension import targets
from spark_de.extension.hooks import Told
from spark_de.format.types import quote
from spark_de.ops import create
from spark_de.script import dml
from spark_de.script.names import FORMAT, PAIMON, Place, Tables
from spark_de.spark import catalog, versions
from spark_de.spark.options import Options

_MODES = ("append", "overwrite", "ignore", "error", "errorifexists", "default")


def place_of(told: Told, name: str) -> tuple[Tables, Place | None]:
    """Where a write to this name goes. None leaves it to Spark."""
    tables, place = targets.find(told.spark, name)
    _claim_paimon_format(told)
    if place is None:
        parts = targets.name_parts(name)
        if parts and (told.is_ours or (told.format is None and tables.claims(parts))):
            return tables, tables.new_place(parts)
        return tables, None
    if told.format not in (None, FORMAT):
        raise InvalidInput(
            f'{name} is a Paimon table. Write it with format("{FORMAT}"), or choose another name.'
        )
    return tables, place.writable()


def _claim_paimon_format(told: Told) -> None:
    """For a write to a name, as after USING in SQL."""
    if told.format == PAIMON and Tables(told.spark).stands_in_for_paimon:
        told.format = FORMAT


def partitioning(told: Told) -> dict[str, str]:
    if told.layout_calls:
        call = told.layout_calls[0]
        raise Unsupported(f"A Data Evolution table has no `{call}`. Use partitionBy, or sort the DataFrame.")
    if not told.partition_by:
        return {}
    if "partition" in told.options:
        raise InvalidInput("Give either partitionBy or the option `partition`, not both.")
    return {"partition": ", ".join(map(quote, told.partition_by))}


def save(told: Told, given: Mapping[str, str]) -> None:
    """The data source itself only appends and overwrites."""
    from spark_de.spark import writer  # which imports pyspark

    if told.mode not in _MODES:
        raise unknown_name("save mode", told.mode, _MODES)
    options = Options(_session_mode(told) | dict(given) | partitioning(told))
    must_create = told.mode not in ("append", "overwrite")
    log = options.log()
    if must_create and (_holds_other_data(log) or not writer.create_table(options, told.frame.schema)):
        if told.mode == "ignore":
            return
        if not log.schema_ids():
            raise InvalidInput(f"{log.label} holds files already. Choose another path, or see Table.adopt.")
        raise InvalidInput(
            f'There is already a table at {log.label}. Write with mode("append") or mode("overwrite").'
        )
    with create.undone_on_failure(log) if must_create else nullcontext():
        writer.save(told.frame, options, overwrite=told.mode == "overwrite")


def _holds_other_data(log: Log) -> bool:
    """Such as the Delta table that this job wrote before it was ported."""
    return not isinstance(log, NamedLog) and next(iter(log.store.walk()), None) is not None


def _session_mode(told: Told) -> dict[str, str]:
    """As in Delta, an overwrite that says what it replaces goes before the session's dynamic mode."""
    is_explicit = "replacewhere" in told.options or told.options.get("overwriteschema", "").lower() == "true"
    mode = versions.setting(told.spark, "spark.sql.sources.partitionOverwriteMode")
    return {"partitionoverwritemode": mode} if mode and not is_explicit else {}


def save_at(told: Told, path: str) -> None:
    save(told, targets.with_session(told) | {"path": path})


def save_as(told: Told, name: str) -> bool:
    """False if the name is Spark's. With the option `path`, a new name goes into Spark's catalog."""
    _claim_paimon_format(told)
    if "path" in told.options and told.is_ours:
        return _save_external(told, name)
    tables, place = place_of(told, name)
    if place is not None:
        save(told, targets.of_table(told, tables, place))
    return place is not None


def _save_external(told: Told, name: str) -> bool:
    parts = targets.name_parts(name)
    if not parts:
        return False
    tables, known = targets.find(told.spark, name)
    path = Options(told.options).log().store.root
    if known is not None and tables.log(known).store.root != path:
        raise InvalidInput(f"The table {name} lies at {tables.log(known).store.root}. Leave `path` out.")
    if known is None:
        tables.check_free(parts)
        Options(told.options).refuse(
            ("storageOptions", "catalog", "branch"), "cannot be kept in Spark's catalog."
        )
    save_at(told, path)
    if known is None:
        catalog.register_name(told.spark, parts, path)
    return True


def insert_into(told: Told, name: str) -> bool:
    """False if the name is Spark's. As in SQL, columns match by position."""
    tables, place = targets.find(told.spark, name)
    if place is None:
        return False
    if told.partition_by:
        raise InvalidInput("insertInto takes the table's partitioning. Leave partitionBy out.")
    names = [field.name for field in tables.log(place.writable()).latest_schema().fields]
    told.frame = dml.named(told.frame, names)
    told.mode = "overwrite" if told.mode == "overwrite" else "append"
    save(told, targets.of_table(told, tables, place))
    return True
