"""Where a PyTorch module computes, and the generators that it draws from there."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from sidelink_shared.errors import InputError

CPU = torch.device("cpu")

_GENERATOR_LOCK = threading.RLock()


def find_device(name: str) -> torch.device:
    """A device is there if a number can be sent to it and read back."""
    try:
        probe = torch.ones(1, device=name)
        probe.cpu()
    except Exception as error:  # each backend has its own kind
        cause = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise InputError(f'model.device: PyTorch can\'t use {name!r} here ({cause}); "cpu" always works') from error
    return probe.device


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Borrow PyTorch's global generators, the CPU's and the device's, and leave them as they were."""
    backend = None if device == CPU else torch.get_device_module(device)
    with _GENERATOR_LOCK:
        state, device_state = torch.get_rng_state(), backend and backend.get_rng_state(device)
        torch.default_generator.manual_seed(seed)
        if backend:
            backend.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        try:
            yield
        finally:
            torch.set_rng_state(state)
            if backend:
                backend.set_rng_state(device_state, device)
