"""torchvision's image sets, read from their published files. Only a download needs torchvision, for the addresses.

torchvision's own readers would cost seconds of imports, and its CIFAR-10 reader unpickles. We read the binary release.
"""

import gzip
import hashlib
import http.client
import math
import os
import shutil
import struct
import sys
import tarfile
import tempfile
import urllib.request
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from sidelink_shared.data.file_cache import cached
from sidelink_shared.data.files import check_size, reading
from sidelink_shared.data.raw import Raw, from_arrays, size_bytes
from sidelink_shared.errors import InputError

_EMNIST = tuple(f"EMNIST/{split}" for split in ("balanced", "byclass", "bymerge", "digits", "letters", "mnist"))
_NAMES = ("MNIST", "FashionMNIST", "KMNIST", "CIFAR10", "EMNIST", *_EMNIST)
_IDX_BYTES = b"\0\0\x08"
_EMNIST_ARCHIVE = "gzip.zip"
_CIFAR_ARCHIVE = "cifar-10-binary.tar.gz"
_CIFAR_MD5 = "c32a1d4ab5d03f1284b67883e8d87530"
_CIFAR_FOLDER = "cifar-10-batches-bin"
_CIFAR_FILES = (*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin")
_CIFAR_RECORD = np.dtype([("label", np.uint8), ("image", np.uint8, (3, 32, 32))])
_TIMEOUT_S = 20


def read_set(name: str, root: Path | None) -> tuple[Raw, ...]:
    """The training and test samples. Files that are not under `root` are downloaded to it."""
    known = {known.lower(): known for known in _NAMES}.get(name.lower().replace("-", "").replace(":", "/"))
    if known is None:
        raise InputError(f"data.source: torchvision:{name} is not one of {', '.join(_NAMES)}; save others as a .npz")
    root = root or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sidelink"
    if known == "CIFAR10":
        return _cifar(root)
    family, _, split = known.partition("/")
    prefix = f"emnist-{split or 'balanced'}-"
    parts = (f"{prefix}train", f"{prefix}test") if family == "EMNIST" else ("train", "t10k")
    return tuple(_idx_part(family, root, part) for part in parts)


def _idx_part(family: str, root: Path, part: str) -> Raw:
    images, labels = f"{part}-images-idx3-ubyte", f"{part}-labels-idx1-ubyte"
    x_path = _idx_path(family, root, images)
    x = cached([x_path], images, lambda: _idx(x_path, images), lambda array: array.nbytes)
    y_path, origin = _idx_path(family, root, labels), f"{root}: {family}'s {part} files"
    return cached([x_path, y_path], part, lambda: from_arrays(origin, x, _idx(y_path, labels)), lambda raw: raw.nbytes)


def _idx_path(family: str, root: Path, name: str) -> Path:
    """Looks where torchvision keeps the file, then in `root` itself; unpacked or not."""
    folder = root / family / "raw"
    names = [name, f"{name}.gz", *([_EMNIST_ARCHIVE] if family == "EMNIST" else [])]
    found = (path for place in (folder, root) for each in names if (path := place / each).is_file())
    return next(found, None) or _download(family, folder / names[-1])


def _idx(path: Path, name: str) -> NDArray[np.uint8]:
    with reading(path, "IDX file"), _opened(path, name) as file:
        magic = file.read(4)
        sizes = file.read(4 * magic[3]) if magic[:-1] == _IDX_BYTES else b""
        if not sizes or len(sizes) != 4 * magic[3]:
            raise ValueError("its header is wrong")
        shape = struct.unpack(f">{magic[3]}I", sizes)
        check_size(path, shape[0], math.prod(shape), math.prod(shape))
        return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)


@contextmanager
def _opened(path: Path, name: str) -> Iterator[IO[bytes] | gzip.GzipFile]:
    if path.name == _EMNIST_ARCHIVE:
        with zipfile.ZipFile(path) as archive, zipfile.Path(archive, f"gzip/{name}.gz").open("rb") as member:
            yield gzip.GzipFile(fileobj=member)
    else:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            yield file


def _cifar(root: Path) -> tuple[Raw, Raw]:
    unpacked = [place for place in (root / _CIFAR_FOLDER, root) if (place / _CIFAR_FILES[-1]).is_file()]
    path = unpacked[0] if unpacked else root / _CIFAR_ARCHIVE
    if not path.exists():
        _download("CIFAR10", path)
    files = [path / name for name in _CIFAR_FILES] if unpacked else [path]
    return cached(files, "CIFAR10", lambda: _read_cifar(path), size_bytes)


def _read_cifar(path: Path) -> tuple[Raw, Raw]:
    with reading(path, "CIFAR-10 binary release"):
        batches = {}
        for name, batch_bytes, file in _cifar_files(path):
            check_size(path, 0, batch_bytes * len(_CIFAR_FILES), batch_bytes * len(_CIFAR_FILES))
            batches[name] = np.frombuffer(file.read(), _CIFAR_RECORD)
        if missing := [name for name in _CIFAR_FILES if name not in batches]:
            raise ValueError(f"it has no {missing[0]}")
    *training, test = (batches[name] for name in _CIFAR_FILES)
    train = np.concatenate(training)
    return from_arrays(str(path), train["image"], train["label"]), from_arrays(str(path), test["image"], test["label"])


def _cifar_files(path: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Each batch's name, size and contents, from a folder or straight from the archive."""
    if path.is_dir():
        for batch in (entry for entry in path.iterdir() if entry.name in _CIFAR_FILES):
            with batch.open("rb") as opened:
                yield batch.name, batch.stat().st_size, opened
        return
    try:
        with tarfile.open(path, "r|gz") as archive:
            for member in archive:
                if Path(member.name).name in _CIFAR_FILES and (file := archive.extractfile(member)):
                    yield Path(member.name).name, member.size, file
    except tarfile.TarError as error:
        raise ValueError(error) from None


def _download(family: str, target: Path) -> Path:
    """`target` appears only once it is whole and has its published checksum."""
    advice = f"Put {family}'s files, such as {target.name}, in {target.parent}, or set data.root to their folder"
    try:
        urls, md5 = _addresses(family, target.name)
    except ImportError, RuntimeError:  # the second if torchvision and torch don't match
        raise InputError(f"data.source: downloading {family} needs Sidelink's torch extra. {advice}") from None
    failures = []
    for url in urls:
        try:
            _fetch(url, md5, target)
            return target
        except (OSError, ValueError, http.client.HTTPException) as error:
            failures.append(f"{url} ({getattr(error, 'reason', error)})")
    raise InputError(f"data.source: could not download {' or '.join(failures)}. {advice}")


def _addresses(family: str, name: str) -> tuple[list[str], str]:
    from torchvision import datasets

    published = getattr(datasets, family)
    if family == "CIFAR10":
        return [published.url.replace(published.filename, name)], _CIFAR_MD5
    if family == "EMNIST":
        return [published.url], published.md5
    return [mirror + name for mirror in published.mirrors], dict(published.resources)[name]


def _fetch(url: str, md5: str, target: Path) -> None:
    print(f"Downloading {url} to {target.parent}", file=sys.stderr)
    target.parent.mkdir(parents=True, exist_ok=True)
    request = urllib.request.Request(url, headers={"User-Agent": "sidelink"})
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        partial = Path(scratch) / target.name
        with urllib.request.urlopen(request, timeout=_TIMEOUT_S) as response, partial.open("w+b") as file:
            shutil.copyfileobj(response, file)
            file.seek(0)
            if hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() != md5:
                raise ValueError("wrong checksum")
        partial.replace(target)
