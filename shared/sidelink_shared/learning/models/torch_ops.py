"""Watching the operators that PyTorch runs, to count FLOPs and to see what becomes of a module's input."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

# The position of the left factor among each matrix product's arguments. The right factor follows it.
_PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "dot": 0, "addmm": 1, "baddbmm": 1, "addbmm": 1, "addmv": 1}


def count_flops(run: Callable[[], object]) -> int:
    """Two for each multiplication in the matrix products and convolutions that `run` makes."""
    counts: list[int] = []
    with _unfused(), _Watch(lambda name, arguments, result: counts.append(_multiplications(name, arguments, result))):
        run()
    return 2 * sum(counts)


def truncations(run: Callable[[], object]) -> list[Tensor]:
    """The result of each conversion from floats to integers that `run` makes."""
    found = []

    def note(name: str, arguments: Sequence[Any], result: Any) -> None:
        if name == "_to_copy" and arguments[0].is_floating_point() and result.dtype in (torch.int32, torch.int64):
            found.append(result.clone())

    with _Watch(note):
        run()
    return found


def _multiplications(name: str, arguments: Sequence[Any], result: Any) -> int:
    if name in _PRODUCTS:
        left, right = arguments[_PRODUCTS[name] :][:2]
        return int(left.numel() * (right.shape[-1] if right.ndim > 1 else 1))
    if name in ("convolution", "_convolution"):
        return _convolution(arguments[0], arguments[1], result, transposed=arguments[6])
    if name == "convolution_backward":
        output, x, weight = arguments[:3]
        wanted = arguments[10][:2]  # the gradients of the input and of the weights; each costs one forward pass
        return int(sum(wanted)) * _convolution(x, weight, output, transposed=arguments[7])
    return 0


def _convolution(x: Tensor, weight: Tensor, output: Tensor, transposed: bool) -> int:
    """Each output is made by one filter, which spans only its group's channels. Transposed, each input meets one."""
    return (x if transposed else output).numel() * weight.shape[1:].numel()


class _Watch(TorchDispatchMode):
    def __init__(self, note: Callable[[str, Sequence[Any], Any], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._note = note

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise PyTorch imports its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self._note(func.__name__.partition(".")[0], args, result)
        return result


@contextmanager
def _unfused() -> Iterator[None]:
    """The products inside the CPU's fused LSTM and attention kernels can't be seen."""
    with (
        warnings.catch_warnings(action="ignore"),
        torch.backends.mkldnn.flags(enabled=False),
        sdpa_kernel(SDPBackend.MATH),
    ):
        yield
