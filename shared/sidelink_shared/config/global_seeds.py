"""Seeding the process-wide generators that a user's Flower project draws from."""

import importlib.machinery
import random
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from sidelink_shared import seeds


class _TorchOnImport:
    """An import hook that seeds PyTorch as soon as it is loaded, however late and by whichever module."""

    seed = 0

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> object:
        spec = importlib.machinery.PathFinder.find_spec(name) if name == "torch" else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_seed(module: ModuleType) -> None:
                execute(module)
                module.manual_seed(self.seed)

            vars(spec.loader)["exec_module"] = execute_and_seed
        return spec


_HOOK: Any = _TorchOnImport()


def seed_globals(seed: int, *keys: int) -> None:
    """`random`, NumPy and PyTorch, from the scenario's seed and these keys alone."""
    _HOOK.seed = drawn = int(seeds.stream(seed, "app", *keys).integers(2**32))
    random.seed(drawn)
    np.random.seed(drawn)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(drawn)
    elif _HOOK not in sys.meta_path:
        sys.meta_path.insert(0, _HOOK)
