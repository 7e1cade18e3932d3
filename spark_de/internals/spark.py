"""What spark-de uses of PySpark beyond its documentation. Importing this module does not import PySpark."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.types import StructType


def is_remote(given: DataFrame | SparkSession) -> bool:
    """Whether it is of Spark Connect."""
    return any(kind.__module__.startswith("pyspark.sql.connect") for kind in type(given).__mro__)


def analysed_plan(frame: DataFrame) -> str:
    """As text, which the public `explain` only prints. Spark Connect gives the later plans with it."""
    private: Any = frame
    if is_remote(frame):
        return str(private._explain_string(extended=True))
    return str(private._jdf.queryExecution().analyzed().toString())


def executed_plan(frame: DataFrame) -> str:
    """As text, for a classic session."""
    return str(frame._jdf.queryExecution().executedPlan().toString())


def setting_names(spark: SparkSession) -> list[str] | None:
    """None over Spark Connect. Classic Spark's `conf.getAll` takes two round trips to the JVM for each setting."""
    in_jvm = getattr(spark.conf, "_jconf", None)
    return None if in_jvm is None else in_jvm.getAll().keySet().mkString("\n").split("\n")


def from_arrow_schema(schema: pa.Schema) -> StructType:
    from pyspark.sql.pandas import types

    return types.from_arrow_schema(schema, prefer_timestamp_ntz=True)


def to_arrow_schema(schema: StructType) -> pa.Schema:
    """The Arrow schema in which Spark sends, and expects, rows of `schema`."""
    import inspect

    from pyspark.sql.pandas import types

    zoned = "timezone" in inspect.signature(types.to_arrow_schema).parameters
    return types.to_arrow_schema(schema, **({"timezone": "UTC"} if zoned else {}))  # type: ignore[arg-type]


def rows_to_arrow(rows: Sequence[Any], schema: StructType) -> pa.Table:
    from pyspark.sql.conversion import LocalDataToArrowConversion

    return LocalDataToArrowConversion.convert(rows, schema, False)


def cloudpickle() -> Any:
    """PySpark's own copy, which its workers are sure to have."""
    from pyspark import cloudpickle

    return cloudpickle


class UdfKind(NamedTuple):
    takes_pandas: bool
    takes_iterator: bool


#: The scalar vectorized UDFs, by `PythonEvalType`.
_UDF_KINDS = {
    200: UdfKind(takes_pandas=True, takes_iterator=False),
    204: UdfKind(takes_pandas=True, takes_iterator=True),
    250: UdfKind(takes_pandas=False, takes_iterator=False),
    251: UdfKind(takes_pandas=False, takes_iterator=True),
}


def is_udf(code: object) -> bool:
    return all(hasattr(code, name) for name in ("evalType", "func", "returnType"))


def udf_kind(udf: Any) -> UdfKind | None:
    """None unless it is scalar and vectorized."""
    return _UDF_KINDS.get(udf.evalType)


def udf_body(udf: Any) -> Callable[..., Any]:
    body: Callable[..., Any] = udf.func
    return body


def error_of_both(ours: type, sparks: type, message: str, condition: str | None) -> Exception:
    """An error that is of one of our classes, and of one of PySpark's with that `getCondition()`."""
    error: Exception = _subclass_of_both(ours, sparks)(message)
    vars(error)["_errorClass"] = condition
    return error


@cache
def _subclass_of_both(ours: type, sparks: Any) -> type:
    members = {
        "__module__": ours.__module__,
        "__init__": sparks.__init__,
        "__str__": lambda error: error._message,
        "__reduce__": lambda error: (error_of_both, (ours, sparks, str(error), error._errorClass)),
    }
    return type(ours.__name__, (ours, sparks), members)
