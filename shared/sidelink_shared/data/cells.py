"""What a table's cell can say: a number in any usual spelling, a truth value, or that a value is missing."""

import math
import re
import unicodedata
from collections.abc import Iterable

TRUTH = {"true": True, "yes": True, "false": False, "no": False}
# Missing in any column. "None" and "-" are not here, as they are also names of classes and categories.
GAPS = ("", "?", "NA", "N/A", "n/a", "#N/A", "#n/a", "#NA", "<NA>", "NaN", "nan", "NAN", "NULL", "Null", "null", "\\N")
_NO_NUMBER = {*map(str.lower, GAPS), "none", "-nan", "n.a.", ".", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
_STARTS_AS_NUMBER = re.compile(r"[+-]?[.,]?\d")
_SPELLINGS = {
    mark: re.compile(rf"[+-]?(\d*|[1-9]\d{{0,2}}([{other}'\u2019\s]\d{{3}})+)([{mark}]\d*)?([eE][+-]?\d+)?")
    for mark, other in (".,", ",.")
}
_NOT_DIGITS = {mark: re.compile(rf"[^\d{mark}eE+-]") for mark in _SPELLINGS}


def readings(cell: str) -> dict[str, float]:
    """A cell's value with a decimal point and with a decimal comma, where it has one. 25% is 0.25."""
    text = cell.replace("\N{MINUS SIGN}", "-").removesuffix("%").rstrip()
    values = {}
    for mark, spelling in _SPELLINGS.items():
        if _STARTS_AS_NUMBER.match(text) and spelling.fullmatch(text):
            value = float(_NOT_DIGITS[mark].sub("", text).replace(",", "."))
            values[mark] = value / 100 if cell.endswith("%") else value
    return {mark: value for mark, value in values.items() if math.isfinite(value)}


def lacks_number(cell: str) -> bool:
    """Whether the cell, in a column of numbers, is a gap."""
    return cell.lower() in _NO_NUMBER


def decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """The mark of the numbers that can be read only one way, such as 0,5. Failing those, what the separator implies."""
    words = {word for cell in set(cells) for word in (cell, *cell.split()[:1])}
    if separator != ";" and not any("," in word or word.count(".") > 1 for word in words):
        return "."
    marks = {mark for values in map(readings, words) if len(values) == 1 for mark in values}
    if not marks:
        return None if separator == ";" or any("," in word and readings(word) for word in words) else "."
    return marks.pop() if len(marks) == 1 else None


def tidy(text: str) -> str:
    """Text without the differences that can't be seen: in spacing, and in how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def fold(name: str) -> str:
    """A column's name without the differences of letter case and spacing that people don't mean."""
    return tidy(name).casefold().replace(" ", "_")


def is_total(cell: str) -> bool:
    """Whether the cell names a spreadsheet's row of totals."""
    words = r"(grand |sub-?)?totals?|totale|totaal|sum|summe|gesamt|合计|总计|合計|итого"
    return bool(re.fullmatch(rf"({words})( devices| phones)?\s*(:.*|\(.*\))?", cell, re.IGNORECASE))
