"""Call the body of a vectorized Spark UDF on a batch, with the arguments that Spark would pass."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from spark_de.errors import Unsupported
from spark_de.internals.spark import UdfKind, udf_kind


def kind_of(udf: Any) -> UdfKind:
    kind = udf_kind(udf)
    if kind is None:
        raise Unsupported(
            "Of Spark's UDFs, only a scalar pandas_udf or arrow_udf can be the function. Use with_column(), "
            'or a plain function with batch_format="row".'
        )
    return kind


class Adapter:
    """A function of a batch. An iterator stays open between batches, so that it loads its model once."""

    def __init__(self, body: Callable[..., Any], kind: UdfKind, time_zone: str) -> None:
        self._body = body
        self._kind = kind
        self._time_zone = time_zone
        self._lock = threading.Lock()
        self._waiting: list[Any] = []
        self._results: Iterator[Any] | None = None

    def __call__(self, batch: pa.RecordBatch) -> Any:
        arguments = tuple(map(self._argument, batch.columns))
        if not self._kind.takes_iterator:
            return self._joined([self._body(*arguments)])
        with self._lock:
            return self._joined(self._next_results(arguments, len(batch)))

    def _argument(self, column: pa.Array) -> Any:
        if not self._kind.takes_pandas:
            return column
        if pa.types.is_struct(column.type):
            import pandas as pd

            return pd.DataFrame(
                dict(zip(column.type.names, map(self._argument, column.flatten()), strict=True))
            )
        series = column.to_pandas(maps_as_pydicts="lossy")
        if pa.types.is_timestamp(column.type) and column.type.tz:
            return series.dt.tz_convert(self._time_zone).dt.tz_localize(None)
        return series

    def _next_results(self, arguments: tuple[Any, ...], rows: int) -> list[Any]:
        self._waiting = [arguments if len(arguments) > 1 else arguments[0]]
        results = self._results or iter(self._body(self._fed()))
        self._results = results
        found: list[Any] = []
        try:
            for part in results:
                found.append(part)
                if sum(map(len, found)) >= rows:
                    return found
        except BaseException:
            self._results = None
            raise
        self._results = None
        return found

    def _fed(self) -> Iterator[Any]:
        while self._waiting:
            yield self._waiting.pop()
        self._results = None  # it reads ahead of its results, so it has to start again for each batch

    def _joined(self, parts: list[Any]) -> Any:
        """Spark goes by position, whatever the index."""
        if not parts or not hasattr(parts[0], "iloc"):
            return parts[0] if len(parts) == 1 else pa.chunked_array(parts, None if parts else pa.null())
        import pandas as pd

        return pd.concat(parts, ignore_index=True)
