"""Whether a table's column holds numbers or categories, and its values either way."""

import re

import numpy as np

from sidelink_shared.data.cells import GAPS, TRUTH, lacks_number, tidy
from sidelink_shared.data.digests import Digests, number_codes, text_codes
from sidelink_shared.data.table import Floats, Mask, Table, Words, number

FEW = 20  # so many different values are easily categories
_RECURRING = 5  # a word that stands this often among a few numbers, as in 2, 3, 4, 5more, is no slip
_CODES_SHARE = 0.1  # many different words in more of the rows than this are codes, as on tickets
_QUANTITY = re.compile(r"[-+]?[$€£¥₹]\s?[-+]?[\d.,\s]+|[-+]?[\d.,\s]+(\s[^\d]{1,8}|[$€£¥₹]|°[CF]?|[kcm]?[gm]|m?s)")


def read_feature(table: Table, n: int, is_text: bool | None) -> tuple[Floats, tuple[str, ...]]:
    """The column's numbers; or each row's place among its categories, and those. NaN is a gap.

    With `is_text` None, the cells decide.
    """
    if not isinstance(words := table.columns[n], Words):
        return words, ()
    if not is_text:
        values = table.values(n, words)
        gaps = np.zeros(len(values), bool)
        for code in np.flatnonzero(np.isnan(values)).tolist():
            values[code], gaps[code] = TRUTH.get(words.texts[code].lower(), np.nan), lacks_number(words.texts[code])
        if not (wordy := np.isnan(values) & ~gaps).any():
            return values[words.codes], ()
        if is_text is not None or not _holds_categories(words, wordy, gaps):
            code = int(wordy.argmax())
            cause = f"{table.title(n)}: {words.texts[code][:40]!r} is not a number"
            advice = "Correct it, or add the column to data.text_columns or data.ignore_columns"
            raise table.error(words.first_row(code), f"{cause}. {advice}" + _header_advice(table, words, code))
    spellings = [None if text in GAPS else _category(text) for text in words.texts]
    levels = sorted(set(filter(None, spellings)))
    places: dict[str | None, int] = {level: place for place, level in enumerate(levels)}
    return np.array([places.get(spelling, np.nan) for spelling in spellings], float)[words.codes], tuple(levels)


def cell_codes(table: Table, n: int) -> Digests:
    """A code for what each cell says, which no other cell and no setting changes."""
    if not isinstance(words := table.columns[n], Words):
        return number_codes(np.nan_to_num(words))
    values = np.array([number(text, table.decimal_mark or ".") for text in words.texts])
    wordy = np.flatnonzero(np.isnan(values)).tolist()
    values[wordy] = [TRUTH.get(words.texts[code].lower(), np.nan) for code in wordy]
    codes = number_codes(np.nan_to_num(values))
    wordy = [code for code in np.flatnonzero(np.isnan(values)).tolist() if not lacks_number(words.texts[code])]
    codes[wordy] = text_codes(_category(words.texts[code]) for code in wordy)
    return codes[words.codes]


def _category(text: str) -> str:
    """a and A are two letters, but Cook and cook one job."""
    return tidy(text).casefold() if len(text) > 1 else text


def _holds_categories(words: Words, wordy: Mask, gaps: Mask) -> bool:
    """Otherwise it holds numbers, and its words are slips."""
    counts = np.bincount(words.codes, minlength=len(words.texts))
    numeric = ~wordy & ~gaps
    numeric[[code for code in np.flatnonzero(numeric).tolist() if words.texts[code].lower() in TRUTH]] = False
    if wordy.sum() > FEW and all(_QUANTITY.fullmatch(words.texts[code]) for code in np.flatnonzero(wordy).tolist()):
        return False
    if counts[numeric].sum() < counts[wordy].sum() and numeric.sum() <= max(int(wordy.sum()), FEW):
        return True
    common, recurring = _CODES_SHARE * counts[~gaps].sum(), counts[wordy] >= _RECURRING
    if wordy.sum() > FEW:
        return bool(counts[wordy].sum() > common)
    return bool(numeric.sum() <= FEW and (recurring.all() or counts[wordy][recurring].sum() > common))


def _header_advice(table: Table, words: Words, code: int) -> str:
    return (
        ". If this row is a header, set data.header = true" if not any(table.names) and words.codes[0] == code else ""
    )
