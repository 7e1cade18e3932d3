"""Takes each CSV column's type from the table, or else chooses it from all of its values, and converts it."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from spark_de.errors import InvalidInput
from spark_de.format.arrow_types import to_arrow
from spark_de.format.ddl import to_ddl
from spark_de.format.types import FLOATS, INTEGERS, TIMESTAMPS, DataType
from spark_de.interop.importing.csv_rows import is_quoted, unquoted
from spark_de.interop.importing.csv_sniff import Layout
from spark_de.interop.importing.csv_values import (
    BOOLEAN,
    COMMA,
    DATES,
    DAY_FIRST,
    HAS_NANOS,
    HAS_ZONE,
    LOOKS_LIKE_DATE,
    MONTH_FIRST,
    NULL_MARKERS,
    POINT,
    TIME,
    Spelling,
    date_format_spelling,
    matching,
)
from spark_de.interop.importing.digits import SAFE_DIGITS, double_keeps, exact_numbers, float_column_takes
from spark_de.interop.importing.import_text import quoted

_NO_VALUE = pa.array(NULL_MARKERS)
#: The kind of spelling that a table's column takes. Any other column takes text.
_SPELT_AS = {
    **dict.fromkeys((*INTEGERS, *FLOATS, "DECIMAL"), "number"),
    **dict.fromkeys(("DATE", *TIMESTAMPS), "date"),
    "BOOLEAN": BOOLEAN.kind,
    "TIME": TIME.kind,
}
_TRAITS: dict[str, Callable[[pa.Array], pa.Array]] = {
    "code": matching(r"0\d+(?:[.,]\d+)?|\+\d{8,}"),
    "long": matching(r"[+-]?\d{16,}"),
    "comma": matching(".*[,，].*"),
    "point": matching(".*[.．].*"),
    "float": matching(".*[en].*"),
    "time": matching(r".*\d:\d\d.*"),
    "nanos": HAS_NANOS,
    "zone": HAS_ZONE,
    "unit": matching(r"[$€£¥] ?-?\d[\d.,]*|-?\d[\d.,]*(?: ?[$€£¥%]| \pL{1,3})"),
    "date": LOOKS_LIKE_DATE,
}


@dataclass(frozen=True)
class Cell:
    url: str
    line: int
    value: str


@dataclass
class _Tally:
    count: int = 0
    first_hit: Cell | None = None
    first_miss: Cell | None = None


class Column:
    """Sees every value in `observe`, gets its type from `choose_types`, then can `convert`.

    `of` is its type in the table, if that exists.
    """

    def __init__(
        self,
        name: str,
        of: DataType | None,
        spellings: Sequence[Spelling],
        nulls: Sequence[str],
        verbatim: bool,
    ) -> None:
        if of is not None:
            spellings = [each for each in (*spellings, TIME) if each.kind == _SPELT_AS.get(of.kind)]
        self.name = name
        self.of = of
        self.type = pa.string()
        self.spelling: Spelling | None = None
        self.is_empty = True
        self.count = 0
        self.verbatim = verbatim
        self.tallies = {spelling: _Tally() for spelling in spellings}
        self.traits = {trait: _Tally() for trait in _TRAITS}
        self.overflows = False
        self.has_quoted_values = False
        self.has_bare_values = False
        self.has_bare_blanks = False
        self.has_padding = False
        #: Whether `""` is an empty text, rather than NULL.
        self.keeps_empty_text = True
        self._nulls = pa.array(nulls, pa.string())

    def observe(self, cells: pa.Array, lines: pa.Array, url: str) -> None:
        in_quotes = is_quoted(cells)
        if self.of and self.tallies:
            self.has_padding |= pc.not_equal(cells, pc.utf8_trim_whitespace(cells)).true_count > 0
        cells = self._trimmed(cells)
        self.is_empty &= cells.null_count == len(cells)
        self.has_quoted_values |= pc.and_(in_quotes, cells.is_valid()).true_count > 0
        self.has_bare_values |= pc.and_not(cells.is_valid(), in_quotes).true_count > 0
        self.has_bare_blanks |= pc.and_not(cells.is_null(), in_quotes).true_count > 0
        if self.verbatim or not self.tallies:
            return
        values, counts = _without(cells, _NO_VALUE).drop_null().value_counts().flatten()
        if not len(values):
            return
        self.count += pc.sum(counts).as_py()

        def first(mask: pa.Array, wanted: bool) -> Cell:
            value = values[pc.index(mask, wanted).as_py()]
            return Cell(url, lines[pc.index(cells, value).as_py()].as_py(), value.as_py())

        def record(tally: _Tally, mask: pa.Array) -> None:
            if mask.true_count:
                tally.count += pc.sum(counts.filter(mask)).as_py()
                tally.first_hit = tally.first_hit or first(mask, True)
            if mask.false_count:
                tally.first_miss = tally.first_miss or first(mask, False)

        for spelling, tally in self.tallies.items():
            record(tally, spelling.matches(values))
        for trait, tally in self.traits.items():
            record(tally, _TRAITS[trait](values))
        if self.has("long") and not self.overflows:
            try:
                POINT.read(values.filter(_TRAITS["long"](values)), pa.int64())
            except ValueError:
                self.overflows = True

    def has(self, trait: str) -> bool:
        return self.traits[trait].count > 0

    def fitting(self) -> list[Spelling]:
        """The spellings that every value has."""
        return [
            spelling for spelling, tally in self.tallies.items() if self.count and tally.count == self.count
        ]

    def error(self, cell: Cell | None, problem: str, fix: str) -> InvalidInput:
        assert cell is not None
        as_text = "" if self.of else f", or pass --text {shlex.quote(self.name)} to keep the column as text"
        return InvalidInput(
            f"{cell.url}, line {cell.line}: {quoted(cell.value)} in column `{self.name}` {problem}. {fix}{as_text}."
        )

    def convert(self, cells: pa.Array, lines: pa.Array, url: str) -> pa.Array:
        if self.type == pa.null():
            return pa.nulls(len(cells))
        if self.spelling is None:
            return self._text(cells)
        cells = self._trimmed(cells)
        encoded = _without(cells, _NO_VALUE).dictionary_encode()
        values = encoded.dictionary
        try:
            return self._read(self.spelling, values).take(encoded.indices)
        except ValueError:
            while len(values) > 1:
                half = len(values) // 2
                try:
                    self._read(self.spelling, values[:half])
                    values = values[half:]
                except ValueError:
                    values = values[:half]
        cell = Cell(url, lines[pc.index(cells, values[0]).as_py()].as_py(), values[0].as_py())
        if self.spelling.kind != "number":
            raise self.error(cell, f"is not a possible {self.spelling.kind}", _null_fix(cell))
        if self.of:
            raise self.error(
                cell, f"does not fit {to_ddl(self.of)} exactly", "Correct it, or widen the column"
            )
        raise self.error(
            cell, "would lose digits as a double", "Create the table with a DECIMAL column and --append"
        )

    def _read(self, spelling: Spelling, values: pa.Array) -> pa.Array:
        """Raises ValueError rather than round."""
        if spelling.kind == "number" and self.of and self.of.kind not in FLOATS:
            return exact_numbers(spelling.read(values, pa.string()), self.type)
        result = spelling.read(values, self.type)
        if self.type == pa.float64():
            is_long = pc.greater(pc.binary_length(values), SAFE_DIGITS)
            in_doubt = pc.or_(is_long, pc.match_substring_regex(values, r"[eE][+-]?\d{3}"))
            texts = values.filter(in_doubt)
            texts = texts.filter(pc.not_equal(texts, result.filter(in_doubt).cast(pa.string())))
            fits = float_column_takes if self.of else double_keeps
            if not all(map(fits, spelling.read(texts, pa.string()).to_pylist())):
                raise ValueError("digits would be lost")
        return result

    def _trimmed(self, cells: pa.Array) -> pa.Array:
        values = pc.utf8_trim_whitespace(unquoted(cells))
        return _without(values, pa.concat_arrays([pa.array([""]), self._nulls]))

    def _text(self, cells: pa.Array) -> pa.Array:
        """What stands in quotes keeps its spaces."""
        bare = cells if self.verbatim else pc.utf8_trim_whitespace(cells)
        blank = pa.array([""])
        texts = pc.if_else(is_quoted(cells), unquoted(cells), _without(bare, blank))
        return _without(texts if self.keeps_empty_text else _without(texts, blank), self._nulls)


def _without(cells: pa.Array, markers: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(cells, markers), pa.scalar(None, pa.string()), cells)


def _null_fix(cell: Cell) -> str:
    value = shlex.quote(cell.value) if len(cell.value) < 40 and cell.value.isprintable() else "VALUE"
    return f"Correct it, pass --null={value} to read it as NULL"


def allowed_spellings(date_format: str | None, decimal: str | None) -> list[Spelling]:
    """The spellings to try, the preferred first."""
    numbers = {None: [POINT, COMMA], ".": [POINT], ",": [COMMA]}.get(decimal)
    if numbers is None:
        raise InvalidInput(f"--decimal must be '.' or ',', not {decimal!r}.")
    if date_format is None:
        return [BOOLEAN, *numbers, *DATES]
    other_order = MONTH_FIRST if date_format.find("%d") < date_format.find("%m") else DAY_FIRST
    ruled_out = other_order if date_format.startswith(("%d", "%m")) else None
    return [date_format_spelling(date_format), BOOLEAN, *numbers, *(s for s in DATES if s is not ruled_out)]


def choose_types(columns: Sequence[Column], layout: Layout) -> list[str]:
    """Set each column's spelling and type. Returns remarks for the user."""
    quotes_mark_text = layout.has_quoted_header and any(column.has_bare_values for column in columns)
    undecided = [column for column in columns if not (quotes_mark_text and _is_quoted_text(column))]
    # A column that can be read in one way only settles the question for the rest of the file.
    proven = {
        fits[0] for column in undecided if len(fits := column.fitting()) == 1 and _is_proof(column, fits[0])
    }
    notes = []
    for column in undecided:
        column.spelling = spelling = _spelling(column, proven, layout.separator)
        if spelling is not None:
            column.type = _type(column, spelling)
        elif column.of and column.tallies and not column.verbatim:
            column.type = pa.null()
        elif column.traits["unit"].count * 2 > column.count and (cell := column.traits["unit"].first_hit):
            notes.append(f"`{column.name}` is text because of units, as in {quoted(cell.value)}.")
    _settle_text(columns, layout)
    return notes


def _settle_text(columns: Sequence[Column], layout: Layout) -> None:
    """The header and the other columns show whether quotes and spaces are part of a text, or the writer's habit."""
    has_bare_cells = any(column.has_bare_values or column.has_bare_blanks for column in columns)
    quotes_everything = not has_bare_cells and any(column.spelling for column in columns)
    is_padded = layout.has_padded_header or any(column.has_padding for column in columns)
    for column in columns:
        column.keeps_empty_text = not quotes_everything
        column.verbatim |= column.of is not None and not is_padded


def _is_quoted_text(column: Column) -> bool:
    """Programs that quote only text quote dates too, so those stay dates."""
    is_dates = any(spelling.kind == "date" for spelling in column.fitting())
    return column.of is None and column.has_quoted_values and not column.has_bare_values and not is_dates


def _is_proof(column: Column, spelling: Spelling) -> bool:
    return spelling.kind != "number" or column.has("comma" if spelling is COMMA else "point")


def _spelling(column: Column, proven: set[Spelling], separator: str) -> Spelling | None:
    fits = column.fitting()
    if fits and fits[0].kind == "date":
        if fits[:2] != [DAY_FIRST, MONTH_FIRST]:
            return fits[0]
        if len(settled := proven & {DAY_FIRST, MONTH_FIRST}) == 1:
            return settled.pop()
        fix = "Pass --date-format '%d/%m/%Y' or --date-format '%m/%d/%Y'"
        raise column.error(column.tallies[DAY_FIRST].first_hit, "may have the day or the month first", fix)
    is_code = column.has("code") or (column.overflows and not column.has("point"))
    if not column.count or (is_code and column.of is None):
        return None
    if not fits:
        _refuse_near_miss(column)
        return None
    if fits[0].kind != "number" or not (column.has("comma") or column.has("point")):
        return fits[0]
    if fits == [POINT] or POINT not in column.tallies:
        return fits[0]
    marks = proven & {POINT, COMMA}
    if POINT in fits and marks == {POINT}:
        return POINT
    if marks == {COMMA} and (column.has("comma") or separator != ","):
        return COMMA
    if POINT in fits and not marks and not column.has("comma") and separator != ";":
        return POINT
    cell = column.traits["comma"].first_hit or column.traits["point"].first_hit
    raise column.error(cell, "may have a decimal mark or a thousands mark", "Pass --decimal . or --decimal ,")


def _refuse_near_miss(column: Column) -> None:
    """A column that is mostly of one type does not turn into text unnoticed."""
    likely = [item for item in column.tallies.items() if item[0] is not COMMA or column.has("comma")]
    likely = likely or list(column.tallies.items())
    spelling, tally = max(likely, key=lambda item: item[1].count)
    if (column.of or tally.count * 2 > column.count) and (cell := tally.first_miss):
        flag = {"number": ", name the decimal mark with --decimal", "date": ", name the --date-format"}
        fix = (
            _null_fix(cell)
            + flag.get(spelling.kind, "")
            + ", leave the row out with --skip-footer if it is last"
        )
        why = "the table's column needs" if column.of else "most values are"
        raise column.error(cell, f"is not a {spelling.kind} like {spelling.example}, as {why}", fix)
    dates = sum(tally.count for spelling, tally in column.tallies.items() if spelling.kind == "date")
    if max(dates, column.traits["date"].count) * 2 > column.count:
        cell = (tally.first_miss if dates else None) or column.traits["date"].first_hit
        fix = "Spell the dates in one way and name it, as in --date-format '%d/%m/%y'"
        raise column.error(cell, "looks like a date, but the column's format is not clear", fix)


def _type(column: Column, spelling: Spelling) -> pa.DataType:
    if spelling is BOOLEAN:
        return pa.bool_()
    if column.of and spelling.kind != "date":
        return pa.float64() if column.of.kind in FLOATS else to_arrow(column.of)
    if spelling.kind == "number":
        if not column.has("float") and not column.has("point" if spelling is POINT else "comma"):
            return pa.int64()
        if cell := column.traits["long"].first_hit:
            raise column.error(cell, "would lose digits among fractional numbers", "Correct the column")
        return pa.float64()
    if spelling not in DATES:
        if not any(directive in spelling.example for directive in ("%H", "%I")):
            return pa.date32()
        return pa.timestamp("us", "UTC" if "%z" in spelling.example else None)
    if not column.has("time"):
        return pa.date32()
    if column.has("zone") and (cell := column.traits["zone"].first_miss):
        raise column.error(cell, "has no time zone, unlike other values", "Give every value a zone")
    return pa.timestamp("ns" if column.has("nanos") else "us", "UTC" if column.has("zone") else None)
