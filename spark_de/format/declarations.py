"""Paimon's ways to declare a BLOB or a vector where the engine lacks those types: by comment or by option."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from spark_de.errors import InvalidInput
from spark_de.format import options
from spark_de.format.defaults import stored_default
from spark_de.format.metadata.schema import find
from spark_de.format.types import BINARIES, FLOATS, INTEGERS, TEXTS, DataType, Field

#: What a comment may start with, and the option that says the same.
_DIRECTIVES = {
    "__BLOB_FIELD": options.BLOB_FIELDS,
    "__BLOB_DESCRIPTOR_FIELD": options.DESCRIPTOR_FIELDS,
    "__BLOB_VIEW_FIELD": options.VIEW_FIELDS,
    "__VECTOR_FIELD": options.VECTOR_FIELDS,
}
_BLOB_MAP_KEYS = ("BOOLEAN", "DECIMAL", "DATE", "TIME", *INTEGERS, *TEXTS, *BINARIES)


def by_options(fields: Sequence[Field], stored: Mapping[str, str]) -> tuple[list[Field], dict[str, str]]:
    """A new table's columns with the types that its options give them, and those options with exact names."""
    result = list(fields)
    respelled = dict(stored)
    for option in _DIRECTIVES.values():
        named = [find(result, name) for name in dict.fromkeys(option(stored))]
        for field, given in zip(named, dict.fromkeys(option(stored)), strict=True):
            if option is options.VECTOR_FIELDS:
                key = f"field.{given}.vector-dim"
                size = respelled.pop(key, str(field.type.size or ""))
                declared = _as_vector(field, size, f"Give it in the option `{key}`.")
                respelled[f"field.{field.name}.vector-dim"] = str(declared.type.size)
            else:
                declared = _as_blob(field, option)
            result[result.index(field)] = declared
        if named:
            respelled[option.key] = ",".join(field.name for field in named)
    return result, respelled


def new_column(field: Field, stored: Mapping[str, str]) -> tuple[Field, dict[str, str]]:
    """A new column as it is to be stored, and the table's options with it. Its comment may declare its type."""
    result = dict(stored)
    directive, _, comment = (field.description or "").strip().partition(";")
    if directive.startswith(("__BLOB", "__VECTOR")):
        if directive not in _DIRECTIVES:
            raise InvalidInput(
                f"The comment of `{field.name}` starts with {directive}, which is none of "
                f"{', '.join(_DIRECTIVES)}. Put a semicolon between that and the rest."
            )
        if "," in field.name:
            raise InvalidInput(
                f"Paimon's options cannot list `{field.name}`. Take the comma out of its name."
            )
        option = _DIRECTIVES[directive]
        if option is options.VECTOR_FIELDS:
            size, _, comment = comment.partition(";")
            field = _as_vector(field, size, "Give it in the comment, as in '__VECTOR_FIELD;128'.")
        else:
            field = _as_blob(field, option)
        field = replace(field, description=comment.strip() or None)
        result[option.key] = ",".join(dict.fromkeys((*option(stored), field.name)))
    _check_blobs(field)
    return replace(field, default_value=stored_default(field, field.default_value)), result


def _as_vector(field: Field, size: str, where_to_give_it: str) -> Field:
    of = field.type
    if of.kind not in ("ARRAY", "VECTOR") or of.item.kind not in ("BOOLEAN", *INTEGERS, *FLOATS):
        raise InvalidInput(
            f"`{field.name}` has the type {of}. Only an array of booleans, integers or floats can be a vector."
        )
    if not size.strip().isdecimal() or not 0 < int(size) < 2**31 or of.size not in (0, int(size)):
        raise InvalidInput(f"The vector `{field.name}` needs one dimension, of 1 or more. {where_to_give_it}")
    return replace(field, type=replace(of, kind="VECTOR", size=int(size)))


def _as_blob(field: Field, option: options.Option[tuple[str, ...]]) -> Field:
    of = field.type
    may_nest = option is options.BLOB_FIELDS
    value = of.item if may_nest and of.kind in ("ARRAY", "MAP") else of
    if value.kind not in (*BINARIES, "BLOB"):
        takes = "a BINARY column, or an array or map of BINARY values" if may_nest else "a BINARY column"
        raise InvalidInput(f"`{field.name}` has the type {of}, but `{option.key}` takes only {takes}.")
    blob = DataType("BLOB", value.nullable)
    return replace(field, type=blob if value is of else replace(of, element=blob))


def _check_blobs(field: Field) -> None:
    of = field.type
    if of.has_blobs and not of.is_blob_column:
        raise InvalidInput(
            f"`{field.name}` has the type {of}. Paimon stores a BLOB only as a column, or as the values of an "
            "array or a map that is a column."
        )
    if of.has_blobs and of.key and of.key.kind not in _BLOB_MAP_KEYS:
        raise InvalidInput(
            f"The map of BLOBs `{field.name}` cannot have {of.key.kind} keys. Use text or integers."
        )
