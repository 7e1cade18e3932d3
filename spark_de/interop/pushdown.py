"""The parts of another engine's filter that mean the same to us. None stands for "any row may pass"."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from spark_de import expr
from spark_de.expr import Expression, tree
from spark_de.format.arrow_types import arrow_schema, is_bytes, is_text
from spark_de.format.types import ORDERED, Field

_MIRRORED = {"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


class Pruner:
    def __init__(self, fields: Iterable[Field]) -> None:
        # The statistics of a CHAR column may lack the padding that the engine sees.
        self._schema = arrow_schema(each for each in fields if each.type.kind in ORDERED - {"CHAR"})

    def compare(self, column: str, op: str, value: pa.Array, *, mirrored: bool = False) -> Expression | None:
        """`value` has one element. With `mirrored`, it stands on the left."""
        exact = self._in_columns_type(column, value)
        if exact is None or len(exact) != 1:
            return None
        return expr.compare(column, _MIRRORED[op] if mirrored else op, exact[0], self._schema)

    def is_in(self, column: str, values: pa.Array) -> Expression | None:
        exact = self._in_columns_type(column, values)
        return None if exact is None else expr.is_in(column, exact, self._schema)

    def is_null(self, column: str, *, negated: bool = False) -> Expression | None:
        if column not in self._schema.names:
            return None
        test = expr.is_null(column, self._schema)
        return Expression(tree.Call("not", (test.root,), pa.bool_())) if negated else test

    def _in_columns_type(self, column: str, values: pa.Array) -> pa.Array | None:
        """None unless every engine compares them alike: no NULL, no NaN, and no rounding on either side."""
        if column not in self._schema.names or values.null_count:
            return None
        of = self._schema.field(column).type
        kinds = (_family(of), _family(values.type))
        if kinds[0] != kinds[1] and kinds != ("float", "integer"):
            return None
        try:
            exact = values.cast(of)
            return exact if pc.equal(exact.cast(values.type), values).false_count == 0 else None
        except pa.ArrowException:
            return None


def any_of(parts: Sequence[Expression | None]) -> Expression | None:
    roots = [part.root for part in parts if part]
    return Expression(tree.connect("or", roots)) if len(roots) == len(parts) else None


def _family(of: pa.DataType) -> object:
    if pa.types.is_timestamp(of):
        return "timestamp", of.tz is None
    families = {
        "integer": pa.types.is_integer,
        "float": pa.types.is_floating,
        "decimal": pa.types.is_decimal,
        "text": is_text,
        "bytes": is_bytes,
    }
    return next((name for name, test in families.items() if test(of)), of)
