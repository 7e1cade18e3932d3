"""The columns of a pyarrow expression, and the part of it by which files can be skipped."""

from __future__ import annotations

from collections.abc import Iterator

from spark_de import expr
from spark_de.expr import Expression
from spark_de.internals.arrow import Node
from spark_de.interop.pushdown import Pruner, any_of

_COMPARISONS = {"equal": "=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}


def columns_of(node: Node) -> Iterator[str]:
    if node.kind in ("column", "member"):
        yield node.value
    for arg in node.args:
        yield from columns_of(arg)


def pruning_filter(node: Node, pruner: Pruner) -> Expression | None:
    """There is no general NOT: Arrow finds `NOT (NaN > 1)` true, and we do not."""
    kinds = [arg.kind for arg in node.args]
    values = [arg.value for arg in node.args]
    if node.kind in ("and", "and_kleene"):
        return expr.all_of(*(pruning_filter(arg, pruner) for arg in node.args))
    if node.kind in ("or", "or_kleene"):
        return any_of([pruning_filter(arg, pruner) for arg in node.args])
    if node.kind == "if_else" and kinds[2] == "literal" and values[2].null_count:  # how DuckDB writes IN
        return pruning_filter(node.args[1], pruner)
    if node.kind in _COMPARISONS and kinds == ["column", "literal"]:
        return pruner.compare(values[0], _COMPARISONS[node.kind], values[1])
    if node.kind in _COMPARISONS and kinds == ["literal", "column"]:
        return pruner.compare(values[1], _COMPARISONS[node.kind], values[0], mirrored=True)
    if kinds != ["column"]:
        return None
    if node.kind == "is_in":
        return pruner.is_in(values[0], node.value["value_set"].values)
    if node.kind == "is_valid" or (node.kind == "is_null" and not node.value["nan_is_null"].as_py()):
        return pruner.is_null(values[0], negated=node.kind == "is_valid")
    return None
