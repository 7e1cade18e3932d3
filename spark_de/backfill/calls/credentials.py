"""Keep credentials out of what a backfill stores, which every reader of the table can open.

A credential is known by the name of the variable that holds it, by its label in the text, or by its look.
"""

from __future__ import annotations

import os
import re
import traceback
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any
from urllib.parse import quote, quote_plus

from spark_de.expr.sqltext.lexer import lex
from spark_de.storage.secrets import scrub

_NAMES = (
    r"(?:key|token|secret|passw(?:or)?d|passphrase|credentials?|authorization|signature|cookie|connection.?string"
    r"|(?<![a-z])(?:pwd|pass|pat|auth|sas|sig|dsn))"
)
_SECRET_NAME = re.compile(rf"{_NAMES}(?:s|_?id|_?value|_?\d+)?$", re.I)
_LABELLED = re.compile(
    rf"""({_NAMES}(?:\ provided)?\\?["']?\s*[:=]\s*|\b(?=Bearer\ ))
    (?:b?\\?"[^"]*"|b?\\?'[^']*'|(?:(?:Bearer|Basic|Token)\ )?[^\s,;&)}}]+)""",
    re.I | re.X,
)
#: As in `--password x`, also in a list of arguments.
_FLAGGED = re.compile(rf"""(--[\w-]*?{_NAMES}(?:["'],)?\s+)(?:"[^"]*"|'[^']*'|\S+)""", re.I)
#: A password may hold `@` and `/`, so it reaches to the last `@`.
_URL_USER = re.compile(r"(://)(?:[^/@:\s]*:(?![0-9]+/)\S*|[^/@\s]+)@")
_URL_PARAMETER = re.compile(r"([?&][\w.%-]+=)[^&\s'\"]+")
_LOGIN = re.compile(r"://[^/@:\s'\"]+:[\w%!.~-]+@")
_CIPHERS = {"aes_encrypt", "aes_decrypt", "try_aes_decrypt"}
_WORD = re.compile(r"[A-Za-z0-9_+=-]{20,}")
_SHORTEST = 6  # of the values that are looked for; a shorter one would be found in any text
_LONGEST_TEXT = 4000
_DEPTH = 3
_MEMBERS = 100


def masked(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    text = scrub(_URL_USER.sub(r"\1***@", text[:_LONGEST_TEXT]))
    text = _LABELLED.sub(r"\1***", _URL_PARAMETER.sub(r"\1***", text))
    text = _FLAGGED.sub(r"\1***", text)
    return _WORD.sub(lambda word: "***" if _looks_random(word[0]) else word[0], text)


def _looks_random(word: str) -> bool:
    """Whether digits and letters alternate more often than in a name."""
    return len(re.findall(r"[0-9][A-Za-z]", word)) >= 2


def in_environment() -> set[str]:
    names = [name for name in os.environ if _SECRET_NAME.search(name) and name != "PWD"]
    return {each for name in names for each in _spellings(os.environ.get(name, ""))}


def within_reach(error: BaseException) -> set[str]:
    """The credentials in the environment, and in the variables of the code that raised."""
    found = in_environment()
    seen: set[int] = set()
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if not str(frame.f_globals.get("__name__")).startswith("spark_de."):
            used = [(name, frame.f_globals.get(name)) for name in frame.f_code.co_names]
            for name, value in (*frame.f_locals.items(), *used):
                found.update(_in_variable(name, value, _DEPTH, seen))
    return found


def _in_variable(name: object, value: Any, depth: int, seen: set[int]) -> Iterator[str]:
    if isinstance(value, str | bytes):
        if isinstance(name, str) and _SECRET_NAME.search(name):
            yield from _spellings(value if isinstance(value, str) else value.decode("latin-1"))
    elif depth and (id(value) not in seen or isinstance(value, list | tuple | dict)):
        seen.add(id(value))
        for inner, member in list(islice(_members(name, value), _MEMBERS)):
            yield from _in_variable(inner, member, depth - 1, seen)


def _members(name: object, value: Any) -> Iterable[tuple[object, Any]]:
    """A container's members with their names. If its own name marks a secret, they all get that name."""
    if isinstance(value, list | tuple):
        return ((name, each) for each in value)
    if isinstance(value, dict):
        is_secret = isinstance(name, str) and _SECRET_NAME.search(name)
        return ((name if is_secret else key, each) for key, each in value.items())
    attributes = getattr(value, "__dict__", None)
    return attributes.items() if isinstance(attributes, Mapping) else ()


def _spellings(secret: str) -> set[str]:
    """Also without the scheme of a header, as in `Bearer …`."""
    values = [each for each in (secret.strip(), secret.rpartition(" ")[2]) if len(each) >= _SHORTEST]
    return {each for v in values for each in (v, quote(v, safe=""), quote_plus(v), repr(v)[1:-1])}


def holds_secret(sql: str) -> bool:
    """Whether SQL has a credential of the environment, a password in a URL, or the key of a cipher."""
    return any(each in sql for each in in_environment()) or _has_literal_key(sql) or bool(_LOGIN.search(sql))


def _has_literal_key(sql: str) -> bool:
    """The key is the second argument of Spark's `aes_encrypt` and its kin."""
    #: For each open bracket: whether it is a cipher's, and the number of the present argument.
    calls: list[tuple[bool, int]] = []
    previous = ""
    for lexeme in lex(sql):
        text = lexeme.text
        if text == "(":
            calls.append((previous.lower() in _CIPHERS, 0))
        elif text == ")" and calls:
            calls.pop()
        elif text == "," and calls:
            calls[-1] = calls[-1][0], calls[-1][1] + 1
        elif (True, 1) in calls and lexeme.kind == "string":
            return True
        previous = text
    return False
