"""Cut Spark SQL into lexemes where Spark's own lexer does."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

MAX_DEPTH = 100

_LEXEME = re.compile(
    r"""(?P<blank>\s+|--(?:\\\n|[^\r\n])*)
      | (?P<hint>/\*\+.*?\*/)
      | (?P<comment>/\*)
      | (?P<string>[rR]'[^']*'|[rR]"[^"]*"|'(?:[^'\\]|\\.|'')*'|"(?:[^"\\]|\\.|"")*")
      | (?P<number>(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?i:bd|[lsydf])?(?![\w.]))
      | (?P<quoted>`(?:[^`]|``)*`)
      | (?P<word>\w+)
      | (?P<unclosed>['"`])
      | (?P<symbol><=>|<>|<=|>=|==|!=|\|\||\|>|::|->|=>|<<|>>|.)""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/\*(?!\+)|\*/")
_ESCAPE = r"\\(u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[01][0-7]{2}|.)"
_ESCAPED = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a", "%": "\\%", "_": "\\_"}


class Lexeme(NamedTuple):
    """`kind` is word, quoted (in back-ticks), string, number, symbol, hint or unclosed.

    An unclosed lexeme is the opening of a quote or a comment that never ends. It is the last one.
    """

    kind: str
    text: str
    start: int

    @property
    def stop(self) -> int:
        return self.start + len(self.text)

    @property
    def name(self) -> str | None:
        """What a word or a back-ticked name is called."""
        return unquote(self.text) if self.kind in ("word", "quoted") else None


def lex(text: str) -> list[Lexeme]:
    """All but blanks and comments. Any text is accepted; the caller judges what is in it."""
    lexemes: list[Lexeme] = []
    position = 0
    while match := _LEXEME.match(text, position):
        kind = str(match.lastgroup)
        position = match.end()
        if kind == "comment" and (end := _end_of_comment(text, position)):
            position = end
        elif kind in ("comment", "unclosed"):
            return [*lexemes, Lexeme("unclosed", match[0], match.start())]
        elif kind != "blank":
            lexemes.append(Lexeme(kind, match[0], match.start()))
    return lexemes


def _end_of_comment(text: str, inside: int) -> int | None:
    """Comments nest, but a hint inside one opens nothing."""
    depth = 1
    for edge in _COMMENT_EDGE.finditer(text, inside):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.end()
    return None


def is_too_deep(lexemes: Iterable[Lexeme]) -> bool:
    """For a reader that goes over the text once for each level of brackets."""
    steps = ((each.text in ("(", "[")) - (each.text in (")", "]")) for each in lexemes)
    return any(depth > MAX_DEPTH for depth in accumulate(steps))


def unquote(name: str) -> str:
    return name[1:-1].replace("``", "`") if name.startswith("`") else name


def has_doubled_quote(string: str) -> bool:
    """Whether a string lexeme is spelt like 'it''s', which Spark's releases read differently."""
    return string[0] not in "rR" and string[0] in re.sub(r"(?s)\\.", "", string[1:-1])


def string_value(string: str) -> str:
    """The text that a string lexeme stands for. Raises ValueError if that is not Unicode."""
    if string[0] in "rR":
        return string[2:-1]
    quote = string[0]

    def unescape(match: re.Match[str]) -> str:
        code = match[1]
        if code is None:
            return quote
        if len(code) == 1:
            return _ESCAPED.get(code, code)
        point = int(code[1:], 16) if code[0] in "uU" else int(code, 8)
        return chr(min(point, 0x110000))  # beyond Unicode, but not beyond what `chr` reports as such

    text = re.sub(f"(?s){_ESCAPE}|{quote}{quote}", unescape, string[1:-1])
    return text.encode("utf-16", "surrogatepass").decode("utf-16")
