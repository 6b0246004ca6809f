"""A run's input files as a zip archive, for a machine that shares no disk with this one, and its folder as another.

The files keep their absolute paths, under a new root. So `{device}` in a path, a file's suffixes and the imports
between modules all work as they do here.
"""

import io
import os.path
import re
import sys
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sidelink.inputs import own_code, tables
from sidelink_shared.config import fleet
from sidelink_shared.config.flower_project import read_project
from sidelink_shared.config.scenario import Data, Scenario
from sidelink_shared.data.sources import BUNDLED, TORCHVISION

_IDX_FILES = ("*-ubyte", "*-ubyte.gz", "gzip.zip")
_CIFAR_FILES = ("cifar-10-binary.tar.gz", "cifar-10-batches-bin/*.bin", "*_batch*.bin")
_INSTALLED = {"site-packages", "dist-packages"}


def portable(scenario: Scenario) -> Scenario:
    """With the places stated that this process would find by itself: its cache of data sets, and its own modules."""
    data, code = scenario.data, own_code(scenario)
    if data.source.startswith(TORCHVISION):
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sidelink")
        data = data.model_copy(update={"root": data.root or cache})
    folders = (Path(entry).absolute() for entry in sys.path)
    holding = [folder for folder in folders if any(_is_ours(path) and path.is_relative_to(folder) for path in code)]
    python_path = tuple(dict.fromkeys([*scenario.python_path, *holding]))
    return scenario.model_copy(update={"data": data, "python_path": python_path})


def input_files(scenario: Scenario) -> frozenset[Path]:
    """Of a portable scenario. Installed packages are left out."""
    devices = fleet.devices(scenario)
    found = [*tables(devices), *(device.data for device in devices), scenario.edge.network, *_source(scenario.data)]
    found += [path for path in own_code(scenario) if _is_ours(path)]
    packages = {path.parent for path in found if path and path.name == "__init__.py"}
    if scenario.app:
        project = read_project(scenario.app)
        found += [project.folder / "pyproject.toml", *project.sources()]
        packages |= {path.parent for path in project.folder.glob("*/__init__.py")}
    found += (path for package in packages for path in package.rglob("*") if _is_resource(path, package))
    return frozenset(Path(os.path.normpath(path)) for path in found if path and path.is_file())


def pack(paths: Iterable[Path], root: Path) -> bytes:
    with zipfile.ZipFile(
        file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as out:
        for path in sorted(paths):
            out.write(path, path.relative_to(root))
    return file.getvalue()


def unpack(archive: bytes, folder: Path) -> None:
    """zipfile writes nothing outside the folder, and no links."""
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)


def under[Node](root: Path, node: Node) -> Node:
    """A scenario, or any part of one, with every path moved under `root`."""
    moved: Any = node
    if isinstance(node, Path):
        moved = root / os.path.normpath(node).lstrip("/")
    elif isinstance(node, tuple):
        moved = tuple(under(root, item) for item in node)
    elif isinstance(node, BaseModel):
        fields = {key: under(root, value) for key, value in node}
        if isinstance(node, Data) and Path(node.source).is_absolute():
            fields["source"] = str(under(root, Path(node.source)))
        moved = node.model_copy(update=fields)
    return moved


def _source(data: Data) -> Iterator[Path]:
    if not data.source.startswith(TORCHVISION):
        yield from [Path(data.source)] * (data.source != BUNDLED)
    elif data.root:
        family = re.split("[/:]", data.source.removeprefix(TORCHVISION))[0].replace("-", "").lower()
        patterns = _CIFAR_FILES if family == "cifar10" else _IDX_FILES
        folders = [data.root, *(raw for raw in data.root.glob("*/raw") if raw.parent.name.lower() == family)]
        yield from (path for folder in folders for pattern in patterns for path in folder.glob(pattern))


def _is_ours(path: Path) -> bool:
    return _INSTALLED.isdisjoint(path.parts)


def _is_resource(path: Path, package: Path) -> bool:
    return not any(part.startswith(".") or part == "__pycache__" for part in path.relative_to(package).parts)
