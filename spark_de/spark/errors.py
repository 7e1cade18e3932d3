"""Carry our errors from a worker through Spark's stack traces, and shorten Spark's own."""

from __future__ import annotations

import json
import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from spark_de import errors
from spark_de.errors import Error, InvalidInput, NotFound
from spark_de.internals.spark import error_of_both

_MARK = re.compile(r"\[spark-de:(\w+):([0-9a-f]*)\]")
_MISSING = re.compile(r"No module named '(spark_de|pyarrow|numpy|pyroaring|fsspec|pandas)")
_NO_TABLE = re.compile(r"\[TABLE_OR_VIEW_NOT_FOUND\] The table or view (.+?) cannot be found")
_CONDITIONS = {
    "TABLE_OR_VIEW_NOT_FOUND": "^The catalog .* has no table ",
    "PATH_NOT_FOUND": "^There is no Paimon table at ",
    "UNRESOLVED_COLUMN.WITH_SUGGESTION": "^There is no column ",
    "TABLE_OR_VIEW_ALREADY_EXISTS": "^There is already a table ",
}
_USERS_FAULT = ("Analysis", "Parse", "Arithmetic", "NumberFormat", "DateTime", "ArrayIndex", "SparkRuntime")
# These print every error as JSON, even one that is caught.
_NOISY = ("SQLQueryContextLogger", "DataFrameQueryContextLogger")
_INSTALL = (
    "Install spark-de with pip into the Python that the workers use (spark.pyspark.python), on every node; "
    "on Databricks, add it as a cluster library."
)


class SentToWorkers:
    """For objects that Spark itself ships. A worker that lacks this package says how to install it."""

    def __reduce__(self) -> tuple[object, ...]:
        # A nested function is pickled as code, so it runs where nothing of ours can be imported.
        def blank(module: str, name: str, advice: str) -> object:
            try:
                kind = getattr(__import__(module, fromlist=[name]), name)
            except ModuleNotFoundError as error:
                raise ModuleNotFoundError(f"{error}. {advice}") from None
            return kind.__new__(kind)

        return blank, (type(self).__module__, type(self).__name__, _INSTALL), vars(self)


@contextmanager
def on_worker() -> Iterator[None]:
    """Tag our errors so that `on_driver` can find them again."""
    try:
        yield
    except Error as error:
        if _MARK.search(str(error)):
            raise
        kind = next(each for each in type(error).__mro__ if each.__module__ == errors.__name__)
        details = json.dumps([str(error), vars(error)], default=str).encode().hex()
        raise kind(f"{error}\n[spark-de:{kind.__name__}:{details}]") from error.__cause__


@contextmanager
def on_driver() -> Iterator[None]:
    from pyspark.errors import PySparkException
    from pyspark.logger import PySparkLogger

    thread = threading.get_ident()

    def is_of_another_thread(record: logging.LogRecord) -> bool:
        return record.thread != thread

    loggers = [PySparkLogger.getLogger(name) for name in _NOISY]
    for logger in loggers:
        logger.addFilter(is_of_another_thread)
    try:
        yield
    except Exception as error:
        is_sparks = isinstance(error, PySparkException) or type(error).__name__ == "Py4JJavaError"
        if isinstance(error, Error) or not is_sparks:
            raise
        raise _shortened(error) from (None if _MARK.search(str(error)) else error)
    finally:
        for logger in loggers:
            logger.removeFilter(is_of_another_thread)


@contextmanager
def as_sparks() -> Iterator[None]:
    """Around a call of Spark's own API. What Spark would find by analysis is an `AnalysisException` too."""
    from pyspark.errors import AnalysisException, ParseException, PySparkException

    try:
        yield
    except (InvalidInput, NotFound) as error:
        cause = error.__cause__
        is_at_run_time = isinstance(cause, PySparkException) and not isinstance(cause, AnalysisException)
        if isinstance(error, AnalysisException) or is_at_run_time:
            raise
        kind = NotFound if isinstance(error, NotFound) else InvalidInput
        sparks = ParseException if isinstance(cause, ParseException) else AnalysisException
        condition = cause.getCondition() if isinstance(cause, AnalysisException) else _condition(error)
        both = error_of_both(kind, sparks, str(error), condition)
        raise both.with_traceback(error.__traceback__) from cause


def _condition(error: Error) -> str | None:
    """Spark's name for it."""
    return next((name for name, words in _CONDITIONS.items() if re.search(words, str(error))), None)


def missing_table(error: Exception) -> str | None:
    """Its name, if Spark says that there is no such table."""
    found = _NO_TABLE.search(str(error))
    return found[1] if found else None


def _shortened(error: Exception) -> Error:
    text = str(error)
    if mark := _MARK.search(text):
        kind = getattr(errors, mark[1], Error)
        message, details = json.loads(bytes.fromhex(mark[2]))
        rebuilt: Error = kind(message)
        vars(rebuilt).update(details)
        return rebuilt
    if missing := _MISSING.search(text):
        return Error(f"A Spark worker cannot import {missing[1]}. {_INSTALL}")
    lines = [line.strip() for line in text.splitlines() if line.strip()] or [type(error).__name__]
    if type(error).__name__.startswith(_USERS_FAULT):
        return InvalidInput(lines[0].rstrip(";"))
    # A Python traceback ends with its cause; a Java one starts with it.
    causes = [line for line in lines if re.match(r"[\w.]*(Error|Exception)\b", line)]
    cause = causes[-1] if type(error).__name__ == "PythonException" and causes else " ".join(lines[:2])
    return Error(f"The Spark job failed: {cause[:1000]}")
