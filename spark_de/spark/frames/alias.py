"""The alias of a DataFrame, which only its plan tells."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from spark_de.internals.spark import analysed_plan

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_TOP_ALIAS = re.compile(r"(?m)^[ +:-]*SubqueryAlias (.+)$")


def top_alias(frame: DataFrame) -> str | None:
    """The last alias that it was given."""
    plan = analysed_plan(frame).partition("== Analyzed Logical Plan ==")
    found = _TOP_ALIAS.search(plan[2] or plan[0])
    return found[1].strip("`").rpartition(".")[2] if found else None
