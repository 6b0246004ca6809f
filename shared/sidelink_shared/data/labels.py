"""The classes of a data set, from the spellings in its files."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from sidelink_shared.config import limits
from sidelink_shared.config.data import Data
from sidelink_shared.data.cells import readings, tidy
from sidelink_shared.data.raw import Raw, check_label_count, label_name
from sidelink_shared.data.samples import Indices, Shape
from sidelink_shared.data.table import Table
from sidelink_shared.errors import InputError

_WHOLE = re.compile(r"-?\d+")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e-\d+)?")
_MOST_NUMERIC_CLASSES = 20  # more different fractions than this are a measurement


def read_column(table: Table, n: int) -> tuple[Indices, tuple[str, ...]]:
    """Each row's label, and their names. 9 and 9.0 are one, but 1.1 and 1.10, or 7 and 007, are two codes."""
    words = table.words(n)
    if len(words.texts) > 2 * limits.CLASSES:
        check_label_count(f"{table.path}: {table.title(n)}", len(words.texts))
    spellings, first = [], dict[str, str]()
    for text, value in zip(words.texts, table.values(n, words).tolist(), strict=True):
        code = text.replace(",", ".") if readings(text).keys() == {","} or table.decimal_mark == "," else text
        is_code = _NUMBER.fullmatch(code) and float(code) == value and not (value.is_integer() and "." in code)
        word = first.setdefault(tidy(text), text)
        spellings.append(word if math.isnan(value) else code if is_code else label_name(value))
    names = sorted(set(spellings), key=lambda name: (_plain_number(name), name))
    places = {name: place for place, name in enumerate(names)}
    return np.array([places[spelling] for spelling in spellings], np.int64)[words.codes], tuple(names)


def class_names(data: Data, parts: Sequence[Raw]) -> tuple[str, ...]:
    """Numbers in order of value, then text in alphabetical order."""
    alike, codes = defaultdict[str, set[str]](set), set[str]()
    for part in parts:
        seen = set()
        for name in part.label_names:
            alike[meaning := _meaning(name)].add(name)
            if meaning in seen and _NUMBER.fullmatch(name):
                codes.add(meaning)
            seen.add(meaning)
    from_arrays = {name for part in parts if not part.columns for name in part.label_names}
    found: set[str] = set()
    for meaning, spellings in alike.items():
        as_spelt = len(spellings) == 1 and (spellings <= from_arrays or not _NUMBER.fullmatch(meaning))
        found |= spellings if meaning in codes or as_spelt else {meaning}
    names = sorted(
        found, key=lambda name: (float(name) if _NUMBER.fullmatch(name) else math.inf, name.casefold(), name)
    )
    _check(data, parts, names)
    return tuple(names)


def numbered(raw: Raw, shape: Shape) -> Indices:
    """The samples' labels, as `shape` numbers them."""
    numbers = {name: number for number, name in enumerate(shape.label_names)}
    if not numbers.keys() >= set(raw.label_names):
        meanings = [_meaning(name) for name in shape.label_names]
        counts = Counter(meanings)
        by_meaning = {meaning: number for number, meaning in enumerate(meanings) if counts[meaning] == 1}
        numbers = {
            name: by_meaning[_meaning(name)] for name in raw.label_names if _meaning(name) in by_meaning
        } | numbers
    if unknown := [name for name in raw.label_names if name not in numbers]:
        raise InputError(f"{raw.origin}: the label {unknown[0]!r} is not one of the data set's {shape.labels:,}")
    return np.array([numbers[name] for name in raw.label_names], np.int64)[raw.labels]


def _plain_number(name: str) -> str:
    return label_name(float(name)) if _NUMBER.fullmatch(name) and math.isfinite(float(name)) else name


def _meaning(name: str) -> str:
    return tidy(_plain_number(name))


def _check(data: Data, parts: Sequence[Raw], names: list[str]) -> None:
    not_whole = [name for name in names if not _WHOLE.fullmatch(name)]
    if all(map(_NUMBER.fullmatch, names)) and not any(part.coded_labels for part in parts):
        scarce = 2 * len(names) > sum(map(len, parts))
        many = len(names) > _MOST_NUMERIC_CLASSES and any(part.columns for part in parts)
        if (not_whole and (scarce or many)) or (scarce and many):
            advice = ". If they are, add their column to data.text_columns" if parts[0].columns else ""
            example = (not_whole or names)[0]
            cause = f"{len(names):,} labels such as {example} look like measurements; they should be classes"
            raise InputError(f"{data.source}: {cause}{advice}")
    check_label_count(data.source, len(names))
    if len(names) < 2:
        raise InputError(f"{data.source}: every sample has the label {names[0]!r}; there must be at least two")
    if not_whole and data.task == "parity":
        raise InputError(f'data.task: parity needs whole-number labels, not {not_whole[0]!r}; use "classes"')
    spellings: dict[str, str] = {}
    for name in names:
        folded = name.casefold().removesuffix(".")
        if len(folded) > 1 and len(name) > 1 and (other := spellings.setdefault(folded, name)) != name:  # not a and A
            how = "case" if other.casefold() == name.casefold() else "a full stop"
            raise InputError(f"{data.source}: the labels {other!r} and {name!r} differ only in {how}; use one spelling")
