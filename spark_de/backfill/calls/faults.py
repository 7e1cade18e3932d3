"""What a function's exception says about its next call. HTTP clients keep a status and headers in similar places."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from spark_de.errors import InvalidInput, Permanent

#: The service has understood the request, and objects to its content or its size.
_REFUSALS = (400, 413, 422)
_DENIALS = (401, 403)
_SECONDS_IN_HEADER = {"retry-after-ms": 0.001, "Retry-After": 1}
_OTHER_LOOP = re.compile("(bound|attached) to a different (event )?loop")
_DEEPEST_CAUSE = 10


class Hopeless(InvalidInput):
    """No row is to blame, and every further call would fail alike."""


def is_permanent(error: BaseException) -> bool:
    return isinstance(error, Permanent) or _status(error) in _REFUSALS


def why_hopeless(error: BaseException) -> str | None:
    """With the fix. None if another row may succeed."""
    if isinstance(error, Permanent):
        return None
    if _status(error) in _DENIALS:
        return (
            "A service denied access, so the job stopped. Check the key. If only this row is forbidden, catch the "
            "error and raise de.Permanent."
        )
    if any(isinstance(each, RuntimeError) and _OTHER_LOOP.search(str(each)) for each in _causes(error)):
        return (
            "Its client was first used on another event loop, such as a notebook's. Pass a class that makes the "
            "client in its __init__."
        )
    return None


def retry_after(error: BaseException) -> float:
    """The seconds that the response asks for."""
    for name, unit in _SECONDS_IN_HEADER.items():
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            return max(0.0, float(_response(error).headers[name]) * unit)
    return 0.0


def _response(error: BaseException) -> Any:
    response = getattr(error, "response", None)
    return error if response is None else response


def _status(error: BaseException) -> int | None:
    places = ((holder, name) for holder in (error, _response(error)) for name in ("status_code", "status"))
    return next((value for place in places if isinstance(value := getattr(*place, None), int)), None)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_DEEPEST_CAUSE):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__
