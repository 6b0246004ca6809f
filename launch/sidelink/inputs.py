"""Digests of the user's files that a run reads besides its data: traces, availability tables and own code."""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from sidelink_shared.config.data import trace_path
from sidelink_shared.config.fleet import DeviceSpec
from sidelink_shared.config.scenario import Scenario
from sidelink_shared.data.files import reading


def digests(scenario: Scenario, devices: Iterable[DeviceSpec]) -> dict[str, str]:
    """The SHA-256 of each file by its name, wherever it lies. Files that share a name share a digest."""
    found: dict[str, hashlib._Hash] = {}
    for path in dict.fromkeys([*tables(devices), *own_code(scenario)]):
        with reading(path, "file"):
            found.setdefault(path.name, hashlib.sha256()).update(path.read_bytes())
    return {name: digest.hexdigest() for name, digest in found.items()}


def tables(devices: Iterable[DeviceSpec]) -> Iterator[Path]:
    for device in devices:
        yield from (trace_path(trace) for trace in (device.uplink_trace, device.downlink_trace) if trace)
        if isinstance(device.availability, Path):
            yield device.availability


def own_code(scenario: Scenario) -> list[Path]:
    """The module or package of each `module:attr`, and those beside it that it imports, directly or not."""
    search = [*map(str, scenario.python_path), *sys.path]
    specs = [PathFinder.find_spec(name, search) or importlib.util.find_spec(name) for name in scenario.own_modules]
    places = [Path(place) for spec in specs if spec for place in spec.submodule_search_locations or [spec.origin or ""]]
    found: list[Path] = []
    for place in places:  # which grows
        sources = sorted(place.rglob("*.py")) if place.is_dir() else [place] * place.is_file()
        found += sources
        if place.parent.name not in ("site-packages", "dist-packages"):
            names = sorted({name for source in sources for name in _imports(source)})
            beside = [place.parent / f"{name}{end}" for name in names for end in (".py", "")]
            places += [path for path in beside if path not in places and (path.is_dir() or path.suffix)]
    return found


def _imports(source: Path) -> Iterator[str]:
    """Top-level names, from `import` statements at any depth and from calls like `import_module("name")`."""
    try:
        tree = ast.parse(source.read_bytes())
    except SyntaxError, ValueError:  # nothing can import it
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from (alias.name.partition(".")[0] for alias in names)
            case (
                ast.ImportFrom(module=str(name), level=0)
                | ast.Call(
                    func=ast.Attribute(attr="import_module") | ast.Name(id="import_module" | "__import__"),
                    args=[ast.Constant(value=str(name))],
                )
            ):
                yield name.partition(".")[0]
