"""A 32-bit digest of each sample's content, the same on every host.

digest = mix(sum over cells of key(column) * code(value)) mod 2^32. The sum ignores the order of a table's columns.
A change to anything here changes which samples are private, and so lets a second set of them out.
"""

import functools
import math
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Digests = NDArray[np.uint32]

_BLOCK_VALUES = 1 << 16  # stays in the processor's cache


def of_arrays(x: NDArray[Any]) -> Digests:
    """One for each of x's rows. Neither the row's shape nor its number type matters."""
    flat = x.reshape(len(x), math.prod(x.shape[1:]))
    keys, step = _position_keys(flat.shape[1]), max(1, _BLOCK_VALUES // flat.shape[1])
    sums = np.empty(len(flat), np.uint32)
    for start in range(0, len(flat), step):
        sums[start : start + step] = np.einsum("ij,j->i", number_codes(flat[start : start + step]), keys)
    return _mixed(sums)


def of_columns(columns: Iterable[tuple[str, Digests]], rows: int) -> Digests:
    """One for each row of a table, from each column's name and its cells' codes."""
    sums = np.zeros(rows, np.uint32)
    for name, codes in columns:
        sums += codes * (_mixed(text_codes([name])) | 1)
    return _mixed(sums)


def number_codes(values: NDArray[Any]) -> Digests:
    """The bits of each value as a float32, folded so that small whole numbers differ in the low bits too."""
    with np.errstate(over="ignore"):
        floats = values.astype(np.float32)
    if values.dtype.kind == "f":
        floats += 0  # -0.0 becomes 0.0
    bits = floats.view(np.uint32)
    bits ^= bits >> 16
    return bits


def text_codes(texts: Iterable[str]) -> Digests:
    return np.array([zlib.crc32(text.encode()) for text in texts], np.uint32)


@functools.lru_cache(maxsize=4)
def _position_keys(width: int) -> Digests:
    return _mixed(np.arange(width, dtype=np.uint32)) | np.uint32(1)


def _mixed(values: Digests) -> Digests:
    """MurmurHash3's finaliser, after an offset that keeps 0 from giving 0."""
    values = values + np.uint32(0x9E3779B9)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        values ^= values >> shift
        values *= factor
    return values
