"""Write deletion files."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING

from spark_de.format import options
from spark_de.format.data.deletion_vector import encode_vectors
from spark_de.format.metadata.index_manifest import DELETION_VECTORS, IndexFile
from spark_de.format.metadata.manifest import Partition
from spark_de.format.paths import index_path
from spark_de.write.target import Target

if TYPE_CHECKING:
    from pyroaring import FrozenBitMap

    from spark_de.format.data.deletion_vector import Positions


def write_deletions(
    target: Target, partition: Partition, vectors: Mapping[str, Positions | FrozenBitMap]
) -> IndexFile:
    """One file with the hidden positions of each anchor, given by its name."""
    data, slots = encode_vectors(vectors, wide=target.option(options.BITMAP64))
    file = IndexFile(partition, DELETION_VECTORS, f"index-{uuid.uuid4()}-0", len(data), len(slots), slots)
    target.store.write(index_path(target.schema, file), data)
    return file
