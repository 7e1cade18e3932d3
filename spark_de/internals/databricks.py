"""What spark-de uses of Databricks' SDK beyond its documentation."""

from __future__ import annotations

from typing import Any


def workspace_id(client: Any) -> str | None:
    """That of an `ApiClient`, which the SDK's own calls send as a header. Old releases have none."""
    return getattr(client._cfg, "workspace_id", None)
