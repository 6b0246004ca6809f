"""Users' own code, named as `module:attr`."""

import importlib
import sys
from functools import reduce
from pathlib import Path
from typing import Any

from sidelink_shared.errors import InputError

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
