"""Spark writes a statement's text and plan to its event log, so no statement that holds a login may reach it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby, pairwise

from spark_de.errors import InvalidInput
from spark_de.expr.sqltext.lexer import lex
from spark_de.storage.options import is_credential

_OPTION_LISTS = ("options", "tblproperties", "with")
_OUR_LOGINS = ("storageoptions", "catalogoptions")


def refuse_credentials(text: str) -> None:
    """The options of other formats are left alone."""
    words = [lexeme.text.strip("'\"`").lower() for lexeme in lex(text)]
    for _, each in groupby(words, key=lambda word: word == ";"):
        statement = list(each)
        is_ours = any(pair in (("using", "paimon"), ("using", "paimon_de")) for pair in pairwise(statement))
        for option in _options(statement):
            # A key without quotes comes as several words.
            if option[0] in _OUR_LOGINS or (is_ours and is_credential("".join(option[:-1]), option[-1])):
                raise InvalidInput(
                    "An option of this statement may hold a credential, and Spark writes SQL to its event log. Give it "
                    "to de.sql as `storage_options` or in its `catalog`, or to spark.read as `storageOptions`."
                )


def _options(statement: list[str]) -> Iterator[list[str]]:
    """The words of each key and its value, in any list of options."""
    depth = 0
    option: list[str] = []
    for before, word in pairwise(statement):
        if depth == 0:
            depth = int(before in _OPTION_LISTS and word == "(")
        elif depth == 1 and word in (",", ")"):
            if option:
                yield option
            option = []
            depth = int(word == ",")
        elif word != "=":
            depth += (word == "(") - (word == ")")
            option.append(word)
