"""The MERGE builder."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from copy import copy
from numbers import Real
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from spark_de.commit.change import WriteResult
from spark_de.errors import InvalidInput
from spark_de.expr.sqltext.literals import literal
from spark_de.ops.edit.clauses import Clause, Kind, Merge, When
from spark_de.table import edits
from spark_de.table.context import Context, is_spark_frame
from spark_de.values.columns import is_from

if TYPE_CHECKING:
    from pyspark.sql import Column


def as_expression(value: Any, what: str) -> str | Column:
    """Spark SQL text or a Column. None, booleans and numbers stand for themselves."""
    if isinstance(value, str) and not value.strip():
        raise InvalidInput(f"{what} is empty. Write an expression, or leave the argument out.")
    if isinstance(value, str) or is_from("pyspark.sql", value, "Column"):
        return value
    if value is None or isinstance(value, Real):
        return literal(value)
    raise InvalidInput(
        f"{what} is a {type(value).__name__}. Pass Spark SQL text or a Column, such as F.lit(value)."
    )


def as_expressions(values: Mapping[str, Any]) -> dict[str, str | Column]:
    if not isinstance(values, Mapping) or not values or not all(isinstance(name, str) for name in values):
        raise InvalidInput('Pass the new values as a dict by column name, such as {"score": "a * 2"}.')
    return {name: as_expression(value, f"The value for `{name}`") for name, value in values.items()}


class MergeBuilder:
    """A MERGE under construction, as returned by `Table.merge`.

    Each method returns a new builder, and `execute` runs the merge. For each row, the first clause whose
    condition holds is applied. In expressions, the table is `t` and the source is `s` by default.

    Examples:
        >>> merge = t.merge({"id": [1, 2], "stars": [0, 3]}, on="id")
        >>> result = merge.when_matched_delete(condition="s.stars = 0").when_matched_update_all().execute()
        >>> result.rows_deleted, result.rows_updated
        (1, 1)
    """

    def __init__(
        self,
        context: Context,
        source: Any,
        on: str | Column | Sequence[str],
        target_alias: str | None = None,
        source_alias: str | None = None,
    ) -> None:
        keys = isinstance(on, list | tuple)
        if keys and not (on and all(isinstance(name, str) for name in on)):
            raise InvalidInput('`on` needs at least one key column by name, such as ["id"].')
        # A reader gives its rows once, and a merge that is run again would see an empty source.
        self._source = source.read_all() if isinstance(source, pa.RecordBatchReader) else source
        self._context = context
        self._merge = Merge(tuple(on) if keys else as_expression(on, "The merge condition"))  # type: ignore[arg-type]
        self._target_alias = "t" if target_alias is None else as_alias(target_alias)
        self._source_alias = None if source_alias is None else as_alias(source_alias)

    def when_matched_update(
        self, values: Mapping[str, Any], *, condition: str | Column | None = None
    ) -> MergeBuilder:
        """Update the table rows that match a source row.

        Args:
            values: The new value of each column, as a Spark SQL string or a Column.
            condition: Apply the clause only to rows for which this Spark SQL string or Column is true.

        Returns:
            A new builder with this clause added.

        Examples:
            >>> merge = t.merge({"id": [2], "bonus": [1]}, on="id")
            >>> merge.when_matched_update({"stars": "t.stars + s.bonus"}).execute().rows_updated
            1
        """
        return self._add("matched", "update", as_expressions(values), condition)

    def when_matched_update_all(self, *, condition: str | Column | None = None) -> MergeBuilder:
        """Update the matching table rows with every column that the source has.

        Args:
            condition: Apply the clause only to rows for which this Spark SQL string or Column is true.

        Returns:
            A new builder with this clause added.

        Examples:
            >>> t.merge({"id": [2], "stars": [3]}, on="id").when_matched_update_all().execute().rows_updated
            1
        """
        return self._add("matched", "update", None, condition)

    def when_matched_delete(self, *, condition: str | Column | None = None) -> MergeBuilder:
        """Delete the table rows that match a source row.

        Args:
            condition: Apply the clause only to rows for which this Spark SQL string or Column is true.

        Returns:
            A new builder with this clause added.

        Examples:
            >>> t.merge({"id": [1, 2]}, on="id").when_matched_delete(condition="t.stars < 3").execute().rows_deleted
            1
        """
        return self._add("matched", "delete", {}, condition)

    def when_not_matched_insert(
        self, values: Mapping[str, Any], *, condition: str | Column | None = None
    ) -> MergeBuilder:
        """Insert a row for each source row that matches no table row.

        Args:
            values: The value of each column, as a Spark SQL string or a Column over the source.
            condition: Apply the clause only to rows for which this Spark SQL string or Column is true.

        Returns:
            A new builder with this clause added.

        Examples:
            >>> merge = t.merge({"id": [4, 5]}, on="id")
            >>> merge.when_not_matched_insert({"id": "s.id", "dt": "'2026-01-03'"}).execute().rows_inserted
            1
        """
        return self._add("not matched", "insert", as_expressions(values), condition)

    def when_not_matched_insert_all(self, *, condition: str | Column | None = None) -> MergeBuilder:
        """Insert the source rows that match no table row, with every column that the source has.

        Args:
            condition: Apply the clause only to rows for which this Spark SQL string or Column is true.

        Returns:
            A new builder with this clause added.

        Examples:
            >>> merge = t.merge({"id": [5], "dt": ["2026-01-03"]}, on="id")
            >>> merge.when_not_matched_insert_all().execute().rows_inserted
            1
        """
        return self._add("not matched", "insert", None, condition)

    def when_not_matched_by_source_update(
        self, values: Mapping[str, Any], *, condition: str | Column | None = None
    ) -> MergeBuilder:
        """Update the table rows that match no source row.

        Args:
            values: The new value of each column, as a Spark SQL string or a Column over the table.
            condition: Apply the clause only to rows for which this Spark SQL string or Column is true.

        Returns:
            A new builder with this clause added.

        Examples:
            >>> merge = t.merge({"id": [1]}, on="id")
            >>> merge.when_not_matched_by_source_update({"stars": None}).execute().rows_updated
            3
        """
        return self._add("not matched by source", "update", as_expressions(values), condition)

    def when_not_matched_by_source_delete(self, *, condition: str | Column | None = None) -> MergeBuilder:
        """Delete the table rows that match no source row.

        Args:
            condition: Apply the clause only to rows for which this Spark SQL string or Column is true.

        Returns:
            A new builder with this clause added.

        Examples:
            >>> t.merge({"id": [1]}, on="id").when_not_matched_by_source_delete().execute().rows_deleted
            3
        """
        return self._add("not matched by source", "delete", {}, condition)

    def with_schema_evolution(self) -> MergeBuilder:
        """Add the assigned source columns and struct fields that the table lacks.

        Returns:
            A new builder with schema evolution enabled.

        Examples:
            >>> merge = t.merge({"id": [1], "score": [0.9]}, on="id").with_schema_evolution()
            >>> result = merge.when_matched_update_all().execute()
            >>> t.schema.names
            ['id', 'dt', 'text', 'stars', 'score']
        """
        return self._with(self._merge._replace(evolve=True))

    def execute(self, *, idempotency_key: str | None = None) -> WriteResult:
        """Run the merge, and commit it as one snapshot.

        Args:
            idempotency_key: If a write with this key was already committed, this one does nothing.

        Returns:
            The new snapshot, and the counts of rows and files.

        Raises:
            InvalidInput: Two source rows would change the same table row.
            CommitConflict: Another writer changed data that the merge read or wrote.

        Examples:
            >>> merge = t.merge({"id": [2], "stars": [3]}, on="id").when_matched_update_all()
            >>> merge.execute(idempotency_key="corrections-1").snapshot_id
            2
        """
        if not self._merge.clauses:
            raise InvalidInput("The merge has no clause. Add one, such as when_matched_update_all().")
        source_alias = self._source_alias or self._frames_alias() or "s"
        if source_alias.lower() == self._target_alias.lower():
            raise InvalidInput(
                f"The table and the source are both called `{source_alias}`. Give one another alias."
            )
        merge = self._merge._replace(target_alias=self._target_alias, source_alias=source_alias)
        return edits.run(self._context, merge, self._source, key=idempotency_key)

    def _frames_alias(self) -> str | None:
        """That of a source DataFrame, unless the expressions call it `s` or it is the table's."""
        if not is_spark_frame(self._source):
            return None
        from spark_de.spark.frames.alias import top_alias

        terms = [self._merge.on]
        for clause in self._merge.clauses:
            terms += [clause.condition, *(clause.values or {}).values()]
        # A Column prints as Column<'a.b'>.
        words = (re.findall(r"(?<![\w.])`?(\w+)`?\s*\.", str(term).lower()) for term in terms)
        qualifiers = {word for found in words for word in found}
        is_s_taken = self._target_alias.lower() == "s"
        if "s" in qualifiers and not is_s_taken and "s" not in map(str.lower, self._source.columns):
            return None
        alias = top_alias(self._source)
        is_used = alias is not None and (
            alias.lower() in qualifiers or is_s_taken or not alias.isidentifier()
        )
        return alias if is_used and str(alias).lower() != self._target_alias.lower() else None

    def _add(self, when: When, kind: Kind, values: Mapping[str, Any] | None, condition: Any) -> MergeBuilder:
        return self._with(self._merge.then(Clause(when, kind, values, as_condition(condition))))

    def _with(self, merge: Merge) -> MergeBuilder:
        builder = copy(self)
        builder._merge = merge
        return builder


def as_alias(name: Any) -> str:
    if not isinstance(name, str) or not name.strip():
        raise InvalidInput(f'An alias is a name such as "target", not {name!r}.')
    return name


def as_condition(value: Any) -> str | Column | None:
    return None if value is None else as_expression(value, "The condition")
