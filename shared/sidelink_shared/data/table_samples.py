"""Samples from a table: a column of labels, perhaps one of users, and features in the others."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sidelink_shared.config import limits
from sidelink_shared.data import labels
from sidelink_shared.data.cells import GAPS, fold, is_total, readings, tidy
from sidelink_shared.data.digests import Digests, of_columns
from sidelink_shared.data.file_cache import cached
from sidelink_shared.data.files import check_size
from sidelink_shared.data.notes import counted, listed
from sidelink_shared.data.raw import Raw, check_features
from sidelink_shared.data.samples import Indices
from sidelink_shared.data.table import Mask, Table, Words, position, read_table
from sidelink_shared.data.table_features import cell_codes, read_feature
from sidelink_shared.data.table_layout import Layout, find_layout, first_full_row, header_where
from sidelink_shared.data.table_text import format_suffix
from sidelink_shared.errors import InputError

_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".data", ".dat", ".train", ".test", ".xlsx", ".xls", ".ods")
# In a sorted file, such columns would give the label away.
_IDENTIFIER = re.compile(
    r"id|index|unnamed:_[\d.]+|\.\.\.\d+|row_?(names?|id|num(ber)?)|__index_level_\d+__"
    r"|(user|client|device|subject|patient|participant|person|customer|writer)_?id"
)
_PERHAPS_ROW_NUMBERS = re.compile(r".*id|idx|#|(.*[_.])?(no|nr|num|number)\.?|row|record|line|seq|serial|level_0")
_FEWEST_NUMBERED = 20


@dataclass(frozen=True)
class Roles:
    """What a table's columns are for, as the keys of [data] give it."""

    header: bool
    label: str | int
    user: str | int | None = None
    ignored: tuple[str | int, ...] = ()
    text: tuple[str | int, ...] = ()
    features: tuple[str, ...] = ()  # if these are already settled; then only the `text` ones hold text
    strict: bool = False  # whether each column that is named must be there


def is_table(path: Path) -> bool:
    return format_suffix(path) in _SUFFIXES


def read_samples(path: Path, roles: Roles) -> Raw:
    return cached([path], roles, lambda: _samples(path, roles), lambda raw: raw.nbytes)


def _samples(path: Path, roles: Roles) -> Raw:
    layout = _find(path, roles)
    names = [fold(name) for name in layout.header] or [str(n) for n in range(layout.usual_cells)]
    notes: list[str] = []
    if not roles.header and roles.label == "label":
        label = len(names) - 1
        notes.append(f"Took the last column of {path.name} for the labels; data.label_column can name another.")
    else:
        (label,) = _positions(layout, names, "label_column", (roles.label,), strict=True)
    users = _positions(layout, names, "partition_column", () if roles.user is None else (roles.user,), roles.strict)
    ignored = _positions(layout, names, "ignore_columns", roles.ignored, roles.strict)
    text = _positions(layout, names, "text_columns", roles.text, roles.strict)
    check_size(path, layout.lines, 0, 0)
    table = _read(layout, names, {label, *users, *text})
    others = [n for n in range(len(names)) if n != label and n not in users and n not in ignored]
    if roles.features:
        features = [n for n in others if names[n] in roles.features]
    else:
        numbering = {n for n in others if _is_identifier(names, n) or _numbers_rows(table, names, n)}
        features = [n for n in others if (n in text or n not in numbering) and (names[n] or table.filled(n).any())]
        if left_out := [table.title(n) for n in sorted(numbering - set(text)) if names[n]]:
            notes.append(f"Left out columns of row numbers or identifiers: {listed(left_out)}.")
    _check_names(layout, names, label, features)
    table = _usable_rows(table, label, users, features, notes)
    x, categories = np.empty((len(table), len(features)), order="F"), dict[str, tuple[str, ...]]()
    for place, n in enumerate(features):
        x[:, place], levels = read_feature(table, n, True if n in text else False if roles.features else None)
        categories |= {names[n]: levels} if levels else {}
    check_features(str(path), x, gaps=True)
    return Raw(
        str(path),
        np.ascontiguousarray(x),
        *labels.read_column(table, label),
        columns=tuple(names[n] for n in features),
        digests=_digests(table, names),
        categories=categories,
        users=_users(table.words(users[0])) if users else None,
        coded_labels=label in text,
        notes=tuple(notes),
    )


def _find(path: Path, roles: Roles) -> Layout:
    if not roles.header or isinstance(roles.label, int):
        layout = find_layout(path, limits.DATA_BYTES, first_full_row(roles.header), "row of several columns")
        if _looks_like_sample(layout.header):
            raise layout.error("this row looks like a sample; if there is no header, set data.header = false")
        return layout
    label = fold(roles.label)
    wanted = f"header with a column named {roles.label!r} (data.label_column)"
    try:
        return find_layout(path, limits.DATA_BYTES, header_where(lambda cells: label in map(fold, cells)), wanted)
    except InputError as error:
        advice = ". If there is no header, set data.header = false" if "; it begins" in str(error) else ""
        raise InputError(f"{error}{advice}") from None


def _looks_like_sample(header: list[str]) -> bool:
    """Numbers can name columns if they count up, as pandas's own names and years do."""
    numbers = [cell for cell in header if readings(cell)]
    counts_up = len(numbers) > 2 and all(map(str.isdecimal, numbers)) and set(np.diff(np.array(numbers, float))) == {1}
    return 3 * len(numbers) > len(header) and not counts_up


def _read(layout: Layout, names: list[str], as_text: set[int]) -> Table:
    table = read_table(layout, as_text, GAPS)
    if len(table.columns) > len(names):
        row = int(table.filled(-1).argmax())
        raise table.error(row, f"{len(table.columns)} cells, but most rows have {len(names)}")
    if len(table.columns) < len(names):
        raise layout.error(f"column {len(names) - 1} holds no values")
    return table


def _positions(layout: Layout, names: list[str], key: str, columns: tuple[str | int, ...], strict: bool) -> list[int]:
    found = [position(names, column) for column in columns]
    if strict and None in found:
        absent = columns[found.index(None)]
        by_name = isinstance(absent, str) and layout.header
        cause = f"no column is named {absent!r}" if by_name else f"give a position from 0 to {len(names) - 1}, or -1"
        raise layout.error(f"data.{key}: {cause}")
    return [n for n in found if n is not None]


def _is_identifier(names: list[str], n: int) -> bool:
    """Unnamed columns on the left are a margin or a data frame's index."""
    return not (names[n] or any(names[:n])) or bool(_IDENTIFIER.fullmatch(names[n]))


def _may_number_rows(table: Table, names: list[str], n: int) -> bool:
    """By its name alone. R calls such a column X, and a file with no header has it first."""
    first = n == 0 and len(names) > 3 and table.names[0] in ("X", "")
    return first or (len(names) > 2 and bool(_PERHAPS_ROW_NUMBERS.fullmatch(names[n])))


def _numbers_rows(table: Table, names: list[str], n: int) -> bool:
    """Under a doubtful name, the column must hold 1, 2, 3 and so on, in any order."""
    column = table.columns[n]
    if isinstance(column, Words) or len(table) < _FEWEST_NUMBERED or not _may_number_rows(table, names, n):
        return False
    return column.min() in (0, 1) and bool((np.diff(np.sort(column)) == 1).all())


def _digests(table: Table, names: list[str]) -> Digests:
    """Of all of a row's cells, whatever the scenario uses them for, but those that a new export may number anew."""
    content = (n for n in range(len(names)) if not (_is_identifier(names, n) or _may_number_rows(table, names, n)))
    return of_columns(((names[n], cell_codes(table, n)) for n in content), len(table))


def _check_names(layout: Layout, names: list[str], label: int, features: list[int]) -> None:
    counts = Counter(names)
    for n in (label, *features):
        if not names[n] or counts[names[n]] > 1:
            raise layout.error(f"two columns are named {names[n]!r}" if names[n] else f"column {n} has no name")
    if not features:
        raise layout.error("no column of features beside the labels")


def _usable_rows(table: Table, label: int, users: list[int], features: list[int], notes: list[str]) -> Table:
    featured = np.zeros(len(table), bool)
    for n in features:
        if (featured := featured | table.filled(n, GAPS)).all():
            break
    needs: dict[str, Mask] = {"of totals": ~_totals(table, label), "with no label": table.filled(label, GAPS)}
    if users:
        needs["with no user"] = table.filled(users[0], GAPS)
    needs["with no features"] = featured
    usable = np.ones(len(table), bool)
    for lack, has in needs.items():
        if (lost := usable & ~has).any():
            where = f"{table.path.name}, first on line {table.lines[lost.argmax()]}"
            notes.append(f"Left out {counted(int(lost.sum()), 'row')} {lack} ({where}).")
        usable &= has
    if len(table) and not usable.any():
        raise InputError(f"{table.path}: no row is usable. {' '.join(notes)}")
    return table.only(usable)


def _totals(table: Table, label: int) -> Mask:
    """One of the last rows, if it alone begins with a word like Total."""
    totals = np.zeros(len(table), bool)
    for n in {0, label}:
        for row in range(max(2, len(table) - 3), len(table)):
            if isinstance(words := table.columns[n], Words) and is_total(table.cell(n, row)):
                totals[row] = np.count_nonzero(words.codes == words.codes[row]) == 1
    return totals


def _users(words: Words) -> Indices:
    """Numbered in the order of their names, with user-2 before user-10."""
    keys = [re.sub(r"\d+", lambda digits: digits[0].zfill(24), tidy(text)) + "\0" + tidy(text) for text in words.texts]
    numbers = {key: number for number, key in enumerate(sorted(set(keys)))}
    return np.array([numbers[key] for key in keys], np.int64)[words.codes]
