"""The MNIST that the package carries. mnist.txt describes its file, which unpacks several times sooner than gzip."""

from pathlib import Path

import numpy as np

from sidelink_shared.data.file_cache import cached
from sidelink_shared.data.files import reading
from sidelink_shared.data.raw import Raw, from_arrays

_PATH = Path(__file__).with_name("mnist.npz")
_IMAGE = (28, 28)


def read_part(part: str) -> Raw:
    """`part` is "train" or "test"."""
    return cached([_PATH], part, lambda: _unpack(part), lambda raw: raw.nbytes)


def _unpack(part: str) -> Raw:
    with reading(_PATH, ".npz file"), np.load(_PATH) as file:
        inked = np.unpackbits(file[f"inked_{part}"]).view(bool)
        runs = np.zeros(len(inked), np.uint32)
        runs[inked] = file[f"ink_{part}"].view(np.uint32)
        return from_arrays("mnist", runs.view(np.uint8).reshape(-1, *_IMAGE), file[f"y_{part}"])
