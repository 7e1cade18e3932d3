"""Options that hold for one statement, on top of those that the table stores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from spark_de.errors import Unsupported
from spark_de.format import options
from spark_de.format.metadata.schema import Schema

#: These say how stored files are to be understood, so they must be the same for everyone.
_STORED_ONLY = {
    *options.IMMUTABLE,
    *options.FIXED_ONCE_WRITTEN,
    *(each.key for each in (options.DELETION_VECTORS, options.NESTED_FIELDS, options.OMIT_WRITE_COLS)),
    *(each.key for each in (options.VECTOR_FORMAT, options.VECTOR_FIELDS, options.ALLOWED_LOCATIONS)),
}


class _Overridden(dict[str, str]):
    """Only `get`, by which an `Option` reads, sees the overrides. So no schema is ever published with them."""

    overrides: Mapping[str, str]

    def get(self, key: str, default: Any = None) -> Any:
        return self.overrides.get(key, super().get(key, default))


def is_overridable(key: str) -> bool:
    return key not in _STORED_ONLY and any(option.key == key for option in options.ALL)


def overrides_in(schema: Schema) -> Mapping[str, str]:
    """What the caller has set for this statement, as against what the table's writers have stored."""
    return schema.options.overrides if isinstance(schema.options, _Overridden) else {}


def checked(given: Mapping[str, str]) -> dict[str, str]:
    for key in given:
        if not is_overridable(key):
            raise Unsupported(
                f"spark-de cannot apply `{key}` to a single statement. Leave it out, or store it in the table."
            )
    for option in options.ALL:
        option(given)
    return dict(given)


def overridden(schema: Schema, overrides: Mapping[str, str]) -> Schema:
    if not overrides:
        return schema
    both = _Overridden(schema.options)
    both.overrides = overrides
    return replace(schema, options=both)
