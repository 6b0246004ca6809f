"""Users' own code, named as `module:attr`."""

import contextlib
import importlib
import inspect
import logging
import re
import sys
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from sidelink_shared.errors import InputError, SidelinkError, explain
lazy from sidelink_shared.config.scenario import Scenario

REFERENCE = r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*"


def load(reference: str, key: str, folders: tuple[Path, ...]) -> Any:
    """The object that scenario key `key` names, looked for in `folders` and then among installed packages."""
    module, _, attribute = reference.partition(":")
    if module == "__main__":
        raise InputError(f"{key}: {reference}: other processes can't import a script or a notebook; put it in a module")
    sys.path[:0] = [str(folder) for folder in folders if str(folder) not in sys.path]
    importlib.invalidate_caches()
    try:
        return reduce(getattr, attribute.split("."), importlib.import_module(module))
    except Exception as error:
        raise InputError(f"{key}: cannot load {reference}: {type(error).__name__}: {error}") from error


def build[Built](key: str, name: str, built_in: Mapping[str, type], base: type[Built], scenario: Scenario) -> Built:
    """The method that scenario key `key` names: one of a table, or a user's subclass of `base`.

    Its constructor is given the scenario if it has a parameter of that name.
    """
    if name not in built_in and not re.fullmatch(REFERENCE, name):
        raise InputError(f"{key}: should be {', '.join(built_in)} or your own module:attr, not {name!r}")
    kind = built_in.get(name) or load(name, key, scenario.python_path)
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise InputError(f"{key}: {name} should be a subclass of sidelink.{base.__name__}")
    with blamed(key, name):
        return kind(**({"scenario": scenario} if "scenario" in inspect.signature(kind).parameters else {}))


@contextlib.contextmanager
def blamed(key: str, name: str) -> Iterator[None]:
    """Turn a failure in a method's code into an error that names its key."""
    try:
        yield
    except SidelinkError:
        raise
    except (Exception, SystemExit) as error:
        logging.getLogger("sidelink").info("%s failed", name, exc_info=True)
        raise InputError(f"{key}: {name} failed: {explain(error)}") from error
