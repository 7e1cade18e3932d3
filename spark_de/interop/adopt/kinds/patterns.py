"""The last part of a source's path may choose among the files of its folder, as `train-*` or `{000..099}.tar` do."""

from __future__ import annotations

import re
from collections.abc import Callable

_WILD = re.compile(r"(\*+|\{[0-9]+\.\.[0-9]+\}|\{[^{}]*,[^{}]*\})")


def split_pattern(path: str) -> tuple[str, Callable[[str], bool]]:
    """The folder, and a test of the paths below it."""
    folder, _, last = path.rpartition("/")
    texts = _WILD.split(last)
    if len(texts) == 1:
        return path, lambda below: True
    pattern = "".join(_as_regex(text) if place % 2 else re.escape(text) for place, text in enumerate(texts))
    bounds = [tuple(map(int, text[1:-1].split(".."))) for text in texts[1::2] if _is_range(text)]

    def is_chosen(below: str) -> bool:
        match = re.fullmatch(pattern, below)
        numbers = map(int, match.groups()) if match else ()
        return bool(match) and all(min(own) <= n <= max(own) for own, n in zip(bounds, numbers, strict=True))

    return folder, is_chosen


def _is_range(wild: str) -> bool:
    return wild[0] == "{" and "," not in wild


def _as_regex(wild: str) -> str:
    if wild[0] == "*":
        return "[^/]*"
    return "([0-9]+)" if _is_range(wild) else f"(?:{'|'.join(map(re.escape, wild[1:-1].split(',')))})"
