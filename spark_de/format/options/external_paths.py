"""`data-file.external-paths`: folders outside the table into which its new data files go."""

from __future__ import annotations

import json
import random
from collections.abc import Mapping
from contextlib import suppress

from spark_de.errors import InvalidInput
from spark_de.format import options
from spark_de.format.metadata.adopted import SOURCE_OPTION


def roots(stored: Mapping[str, str]) -> list[str]:
    """Every folder that the table names, in use or not."""
    return [path.rstrip("/") for path in options.EXTERNAL_PATHS(stored)]


def named_places(stored: Mapping[str, str]) -> list[str]:
    """Every place outside the table that its owner has named."""
    places = [*roots(stored), *options.ALLOWED_LOCATIONS(stored)]
    places += options.names(stored.get("global-index.external-path", ""))
    with suppress(ValueError, KeyError, TypeError):
        places.append(str(json.loads(stored[SOURCE_OPTION])["url"]))
    return places


def weighted_roots(stored: Mapping[str, str]) -> list[tuple[str, int]]:
    """The folders that get new files, each with its share. With none, they go into the table's own."""
    strategy = options.EXTERNAL_STRATEGY(stored)
    found = roots(stored)
    if strategy == "none" or not found:
        return []
    if any(":/" not in root for root in found):
        raise InvalidInput(
            f"Each folder in `{options.EXTERNAL_PATHS.key}` needs a scheme, such as s3:// or file://."
        )
    if strategy == "specific-fs":
        found = [root for root in found if root.partition(":")[0].lower() == options.EXTERNAL_FS(stored)]
        if not found:
            raise InvalidInput(f"`{options.EXTERNAL_FS.key}` must be the scheme of an external path.")
    weights = options.EXTERNAL_WEIGHTS(stored)
    if strategy != "weight-robin" or not weights or len(found) == 1:
        return [(root, 1) for root in found]
    if len(weights) != len(found):
        raise InvalidInput(f"`{options.EXTERNAL_WEIGHTS.key}` needs one weight for each external path.")
    return list(zip(found, weights, strict=True))


def new_path(stored: Mapping[str, str], bucket_directory: str, name: str) -> str | None:
    """Where a new file goes. Its random name decides, so that tasks need not take turns."""
    choices = weighted_roots(stored)
    if not choices:
        return None
    dice = random.Random(name)
    (root,) = dice.choices([root for root, _ in choices], [weight for _, weight in choices])
    if options.EXTERNAL_STRATEGY(stored) == "entropy-inject":
        bits = f"{dice.getrandbits(20):020b}"
        return "/".join((root, bucket_directory, bits[:4], bits[4:8], bits[8:12], bits[12:], name))
    return f"{root}/{bucket_directory}/{name}"
