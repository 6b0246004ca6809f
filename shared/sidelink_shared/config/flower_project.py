"""A user's own Flower project: its pyproject.toml, its source files and its two apps."""

import hashlib
import logging
import math
import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sidelink_shared.config import plugins
from sidelink_shared.config.scenario import App
from sidelink_shared.data.files import reading
from sidelink_shared.errors import InputError

RunConfig = dict[str, bool | int | float | str]

REPLACED_SECTIONS = ("data", "model", "training", "selection", "compression", "strategy")
_FILE = "pyproject.toml"
_COMPONENTS = ("serverapp", "clientapp")


@dataclass(frozen=True)
class Project:
    folder: Path
    components: dict[str, str]  # module:attr, under serverapp and clientapp
    run_config: RunConfig  # flat, with the scenario's values in place of the project's

    def sources(self) -> list[Path]:
        """The modules beside pyproject.toml, the packages that hold the two apps, and other folders of modules."""
        packages = {self.folder / re.split("[.:]", reference)[0] for reference in self.components.values()}
        packages |= {path.parent for path in self.folder.glob("[!.]*/*.py")}
        packages -= {path.parent for path in self.folder.glob("*/pyvenv.cfg")}
        found = [*self.folder.glob("*.py"), *(path for package in packages for path in package.rglob("*.py"))]
        return sorted(path for path in found if path.is_file())

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for path in [self.folder / _FILE, *self.sources()]:
            digest.update(os.fsencode(path.relative_to(self.folder)) + hashlib.sha256(path.read_bytes()).digest())
        return digest.hexdigest()

    def load[Loaded](self, component: str, kind: type[Loaded]) -> Loaded:
        """Import one app into this process, which moves to the project's folder."""
        os.chdir(self.folder)
        logging.getLogger("flwr").setLevel(logging.DEBUG)  # as in Flower, whose handler then chooses
        key, reference = f"{self.folder / _FILE}: {component}", self.components[component]
        try:
            app = plugins.load(reference, key, (self.folder,))
        except SystemExit as error:
            raise InputError(f"{key}: importing {reference} called exit({error.code!r})") from None
        if not isinstance(app, kind):
            raise InputError(f"{key}: {reference} should be a {kind.__name__}, not {type(app).__name__}")
        return app


def read_project(app: App) -> Project:
    folder = app.path.parent if app.path.name == _FILE else app.path
    path = folder / _FILE
    with reading(path, "TOML file"):
        tree = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    components = _table(tree, "tool.flwr.app.components")
    for name in _COMPONENTS:
        if not (isinstance(components.get(name), str) and re.fullmatch("[^:]+:.+", components[name])):
            raise InputError(f'{path}: [tool.flwr.app.components] should hold {name} = "module:attr"')
    config = _flattened(_table(tree, "tool.flwr.app.config"), f"{path}: tool.flwr.app.config")
    overrides = _flattened(app.run_config, "app.run_config")
    for key, value in overrides.items():
        if not is_finite(value):
            raise InputError(f"app.run_config.{key}: should be finite; set it in {path} instead")
        if key not in config:
            hint = f"it holds {', '.join(config) or 'nothing'}"
            raise InputError(f"app.run_config.{key}: not in [tool.flwr.app.config] of {path}; {hint}")
    return Project(folder, {name: components[name] for name in _COMPONENTS}, config | overrides)


def is_finite(value: object) -> bool:
    """A job travels as JSON, which has neither infinity nor NaN."""
    return not isinstance(value, float) or math.isfinite(value)


def _table(tree: Any, key: str) -> dict[str, Any]:
    for part in key.split("."):
        tree = tree[part] if isinstance(tree.get(part), dict) else {}
    return tree


def _flattened(config: dict[str, Any], origin: str, prefix: str = "") -> RunConfig:
    """Nested tables become dotted keys, as in Flower."""
    flat: RunConfig = {}
    for key, value in config.items():
        if isinstance(value, dict):
            flat |= _flattened(value, origin, f"{prefix}{key}.")
        elif isinstance(value, bool | int | float | str):
            flat[prefix + key] = value
        else:
            raise InputError(f"{origin}.{prefix}{key}: should be a number, a string, true, false or a table of those")
    return flat
