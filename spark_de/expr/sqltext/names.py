"""Find the columns that an expression names, and rewrite names, leaving the rest of its text alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from spark_de.errors import Unsupported
from spark_de.expr.sqltext.cursor import Unreadable
from spark_de.expr.sqltext.lexer import lex
from spark_de.expr.sqltext.statements import parse_expression
from spark_de.expr.sqltext.tree import Span


class Reference(NamedTuple):
    """A dotted name in the text. `parts` are unquoted and in lower case."""

    parts: tuple[str, ...]
    start: int
    stop: int
    is_call: bool


def references(text: str) -> Iterator[Reference]:
    """Keywords are among them, so they may be more than the columns, but never fewer."""
    lexemes = lex(text)
    texts = [each.text for each in lexemes] + [""]
    for first, lexeme in enumerate(lexemes):
        if lexeme.name is None or texts[first - 1] == ".":
            continue
        last = first
        while last + 2 < len(lexemes) and texts[last + 1] == "." and lexemes[last + 2].name is not None:
            last += 2
        parts = tuple(str(each.name).lower() for each in lexemes[first : last + 1 : 2])
        yield Reference(parts, lexeme.start, lexemes[last].stop, is_call=texts[last + 1] == "(")


def has_star(text: str) -> bool:
    """Whether a call takes all columns, as `hash(*)` and `struct(t.*)` do."""
    texts = [each.text for each in lex(text)]
    return any(
        before in ("(", ",", ".") and middle == "*" and after in (")", ",")
        for before, middle, after in zip(texts, texts[1:], texts[2:], strict=False)
    )


def own_columns(text: str) -> set[int]:
    """Where the names start that are surely columns: no keyword, type, lambda variable or part of a subquery."""
    try:
        tree = parse_expression(text)
    except (Unreadable, Unsupported):
        return set()
    return {column.spans[0].start for column in tree.columns if column.scope is tree.result}


def rewrite(text: str, change: Callable[[Reference, str], str]) -> str:
    """Replace each name that is not a call by what `change` gives for it and its text."""
    names = (each for each in references(text) if not each.is_call)
    return spliced(
        text, ((Span(each.start, each.stop), change(each, text[each.start : each.stop])) for each in names)
    )


def spliced(text: str, changes: Iterable[tuple[Span, str]], within: Span | None = None) -> str:
    """The text, or a part of it, with new text for some spans. A change inside another is left out."""
    within = within or Span(0, len(text))
    pieces = []
    done = within.start
    for span, new in sorted(
        changes, key=lambda change: (change[0].start, change[0].stop > change[0].start, -change[0].stop)
    ):
        if within.holds(span) and span.start >= done:
            pieces += [text[done : span.start], new]
            done = span.stop
    return "".join(pieces) + text[done : within.stop]
