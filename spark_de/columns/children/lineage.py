"""How a child table follows from its parent, as kept in a table option. Never code."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from spark_de.columns import members
from spark_de.columns.definitions import shape
from spark_de.columns.members import Members
from spark_de.errors import CorruptTable, InvalidInput
from spark_de.format.metadata.schema import Schema
from spark_de.format.types import Field
from spark_de.read.state import TableState
from spark_de.values.hashing import digest
from spark_de.write import sidecar

OPTION = "spark-de.parent"


@dataclass(frozen=True, kw_only=True)
class Lineage:
    """The function goes by the names that its columns had when it was declared."""

    #: The parent's folder, relative to the child's where that is possible; and its name, if it has one.
    location: str
    name: str | None
    branch: str | None
    #: The parent lists the child under it, which a table that has taken the parent's place does not.
    token: str
    inputs: tuple[int, ...]
    input_names: tuple[str, ...]
    #: The columns that are copied: in the parent, and in the child.
    keep: tuple[int, ...]
    kept: tuple[int, ...]
    outputs: tuple[int, ...]
    output_names: tuple[str, ...]
    function: str
    version: str
    #: The function digest, or empty if the user gave a version.
    digest: str
    batch_format: str
    blobs: str
    #: Those of the inputs and the kept columns.
    members: Members = ()
    #: How often it was defined anew after its inputs had swapped names.
    swaps: int = 0

    def encode(self) -> str:
        return json.dumps(asdict(self))


def find(schema: Schema) -> Lineage | None:
    if OPTION not in schema.options:
        return None
    try:
        raw = json.loads(schema.options[OPTION])
        found: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in raw.items()}
        found["members"] = members.decode(found.get("members", ()))
        return Lineage(**found)
    except (ValueError, TypeError, AttributeError):
        raise CorruptTable(
            f"The option `{OPTION}` is not a definition that this release can read. Reset it with set_options()."
        ) from None


@dataclass(frozen=True)
class Family:
    """A child and its parent, each in one state. Picklable."""

    lineage: Lineage
    parent: TableState
    child: TableState

    @cached_property
    def inputs(self) -> tuple[Field, ...]:
        return self._fields(self.parent, self.lineage.inputs)

    @cached_property
    def keep(self) -> tuple[Field, ...]:
        return self._fields(self.parent, self.lineage.keep)

    @cached_property
    def kept(self) -> tuple[Field, ...]:
        return self._fields(self.child, self.lineage.kept)

    @cached_property
    def outputs(self) -> tuple[Field, ...]:
        return self._fields(self.child, self.lineage.outputs)

    @cached_property
    def layout(self) -> str:
        """Changes whenever the same rows could get other hashes."""
        fields = (*self.inputs, *self.keep, *self.kept, *self.outputs)
        return digest(len(self.inputs), len(self.keep), [(field.id, shape(field.type)) for field in fields])

    @cached_property
    def recipe(self) -> str:
        """Changes whenever the same parent row could give other rows."""
        own = self.lineage
        swaps = (own.swaps,) if own.swaps else ()
        return digest(self.layout, own.function, own.version, *members.of(self.inputs), *swaps)

    def folder(self, name: str) -> str:
        """In the child's store."""
        return sidecar.folder(self.child.log, f"parent/{name}")

    def _fields(self, state: TableState, ids: Sequence[int]) -> tuple[Field, ...]:
        if not set(ids) <= state.schema.by_id.keys():
            raise InvalidInput(
                f"{state.log.label} has dropped a column that the rows of {self.child.log.label} are made of. "
                "Call define_child() again."
            )
        return tuple(state.schema.by_id[key] for key in ids)
