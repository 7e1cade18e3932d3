"""A table as a pyarrow dataset, which DuckDB and other engines scan with their own columns and filters."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NoReturn

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from pyarrow import fs

from spark_de.errors import InvalidInput, Unsupported, unknown_name
from spark_de.format.nested import as_array
from spark_de.internals.arrow import expression_tree
from spark_de.interop import arrow_filters
from spark_de.interop.pushdown import Pruner
from spark_de.interop.source import Filter, Source
from spark_de.read.scan import query
from spark_de.read.stitch import BATCH_ROWS

# Arrow's C++ code cannot call a dataset written in Python. Where it bypasses `scanner`, it finds one absent file, whose
# name is then the error. With no file it would return no rows, and with no dataset at all it would crash.
_ABSENT = "/spark-de: a Paimon table has no fragments. Call the dataset's own scanner() or to_table()"


class _Scanner:
    """It reads only when asked. pyarrow's reads ahead on threads, and crashes Python if that exits meanwhile.

    It is no subclass of pyarrow's, since C++ code would take that for a native scanner, and follow a null pointer.
    """

    def __init__(
        self, whole: pa.Schema, read: pa.Schema, columns: Any, batches: Callable[[], Iterator[pa.RecordBatch]]
    ) -> None:
        self._whole = whole
        self._columns = columns
        self._batches = batches
        self._is_projected = columns != read.names
        self._projected = ds.dataset(read.empty_table()).scanner(columns=columns).projected_schema

    @property
    def dataset_schema(self) -> pa.Schema:
        return self._whole

    @property
    def projected_schema(self) -> pa.Schema:
        return self._projected

    def to_batches(self) -> Iterator[pa.RecordBatch]:
        for batch in self._batches():
            if self._is_projected:
                yield from ds.dataset(batch).to_table(columns=self._columns, use_threads=False).to_batches()
            else:
                yield batch

    def to_reader(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(self._projected, self.to_batches())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_reader().__arrow_c_stream__(requested_schema)

    def to_table(self) -> pa.Table:
        return pa.Table.from_batches(self.to_batches(), self._projected)

    def head(self, num_rows: int) -> pa.Table:
        found = []
        for batch in self.to_batches():
            found.append(batch[:num_rows])
            num_rows -= len(found[-1])
            if not num_rows:
                break
        return pa.Table.from_batches(found, self._projected)

    def take(self, indices: Any) -> pa.Table:
        return self.to_table().take(indices)

    def count_rows(self) -> int:
        return sum(map(len, self._batches()))

    def scan_batches(self) -> NoReturn:
        raise Unsupported("A Paimon table's batches belong to no fragment. Use to_batches().")


class TableDataset(ds.FileSystemDataset):
    """`to_table`, `to_batches`, `head` and `take` are pyarrow's, and go through `scanner`."""

    def __init__(self, source: Source, where: pc.Expression | None = None) -> None:
        format = ds.IpcFileFormat()
        super().__init__([format.make_fragment(_ABSENT, fs.LocalFileSystem())], source.schema, format)
        self._source = source
        self._where = where

    def __reduce__(self) -> tuple[Any, ...]:
        return TableDataset, (self._source, self._where)

    def scanner(
        self,
        columns: Any = None,
        filter: pc.Expression | None = None,
        batch_size: int = BATCH_ROWS,
        **more: Any,
    ) -> _Scanner:
        """`columns` are names, or a dict of expressions. pyarrow's other settings only tune its threads."""
        if batch_size < 1:
            raise InvalidInput("`batch_size` must be 1 or more.")
        where = self._with(filter)
        names = self.schema.names if columns is None else columns
        read = self._columns_in(names.values()) if isinstance(names, Mapping) else list(dict.fromkeys(names))
        for name in read:
            if name not in self.schema.names:
                raise unknown_name("column", name, self.schema.names)
        layout = pa.schema([self.schema.field(name) for name in read])
        batches = partial(self._source.batches, read, self._filter(where), min(batch_size, BATCH_ROWS))
        return _Scanner(self.schema, layout, names, batches)

    def count_rows(self, filter: pc.Expression | None = None, **more: Any) -> int:
        where = self._with(filter)
        if where is None:
            return query.live_rows(self._source.state)
        return sum(batch.num_rows for batch in self._source.batches([], self._filter(where)))

    def filter(self, expression: pc.Expression) -> TableDataset:
        return TableDataset(self._source, self._with(expression))

    def sort_by(self, *arguments: Any, **keywords: Any) -> ds.Dataset:
        return ds.dataset(self.to_table()).sort_by(*arguments, **keywords)

    def join(self, *arguments: Any, **keywords: Any) -> ds.Dataset:
        return ds.dataset(self.to_table()).join(*arguments, **keywords)

    def join_asof(self, *arguments: Any, **keywords: Any) -> ds.Dataset:
        return ds.dataset(self.to_table()).join_asof(*arguments, **keywords)

    def get_fragments(self, filter: pc.Expression | None = None) -> NoReturn:
        raise Unsupported("A Paimon table's files must be stitched, so they are no fragments. Use scanner().")

    def _with(self, more: pc.Expression | None) -> pc.Expression | None:
        if self._where is None or more is None:
            return self._where if more is None else more
        return self._where & more

    def _columns_in(self, expressions: Iterable[pc.Expression]) -> list[str]:
        """All, if one of them cannot be looked into."""
        nodes = list(map(expression_tree, expressions))
        used = {name for node in nodes if node for name in arrow_filters.columns_of(node)}
        return [name for name in self.schema.names if name in used or not all(nodes)]

    def _filter(self, where: pc.Expression | None) -> Filter | None:
        if where is None:
            return None
        # Raises pyarrow's own error, before any row is read.
        ds.dataset(self.schema.empty_table()).scanner(filter=where)
        node = expression_tree(where)

        def apply(batch: pa.RecordBatch) -> pa.RecordBatch:
            passes = (
                ds.dataset(batch.select(columns))
                .to_table(columns={"passes": where}, use_threads=False)
                .column(0)
            )
            return batch.filter(as_array(passes))

        columns = self._columns_in([where])
        return Filter(
            columns, apply, node and arrow_filters.pruning_filter(node, Pruner(self._source.fields))
        )
