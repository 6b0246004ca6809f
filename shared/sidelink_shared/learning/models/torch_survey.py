"""Building a user's PyTorch module from a seed, and finding out by trial what training it involves."""

import copy
import importlib.util
import inspect
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.flop_counter import FlopCounterMode

from sidelink_shared.errors import InputError, explain

Layout = Callable[[Tensor], Tensor]

_GENERATOR_LOCK = threading.RLock()
_COLOUR_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Survey:
    activation_bytes_per_sample: float
    changing_buffers: list[str]  # such as batch normalisation's running statistics
    separable: bool
    random: bool


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Borrow PyTorch's one global generator, and leave it as it was."""
    with _GENERATOR_LOCK:
        state = torch.get_rng_state()
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            torch.set_rng_state(state)


def maker(found: Any, reference: str, features: tuple[int, ...], classes: int) -> Callable[[], Any]:
    """A function that makes a new module each time, drawing its weights from the global generator."""
    if isinstance(found, nn.Module):
        return lambda: _made_again(found, reference)
    offered = {"features": features, "classes": classes, "num_classes": classes}
    arguments = {name: value for name, value in offered.items() if name in inspect.signature(found).parameters}
    return lambda: found(**arguments)


def build(make: Callable[[], Any], layout: Layout, x: Tensor, seed: int) -> nn.Module:
    """The first call of a module gives its lazy layers their weights, so that is seeded too."""
    with seeded(seed), torch.no_grad():
        module = make()
        if not isinstance(module, nn.Module):
            raise InputError(f"should give a torch.nn.Module, not {type(module).__name__}")
        module.to("cpu", torch.float32).eval()
        try:
            logits(module, layout(x.clone()))
        except Exception as error:
            raise _Misfit(f"{tuple(layout(x).shape[1:])} ({explain(error).splitlines()[0][:160]})") from error
    return module


def find_layout(make: Callable[[], Any], x: Tensor, seed: int) -> tuple[Layout, nn.Module]:
    """The first that the module accepts of: channels first, as stored, and flat."""
    layouts: list[Layout] = [lambda x: x]
    if x.ndim == 3:
        layouts.insert(0, lambda x: x.unsqueeze(1))
    if x.ndim == 4 and x.shape[3] in _COLOUR_CHANNELS and x.shape[1] not in _COLOUR_CHANNELS:
        layouts.insert(0, lambda x: x.permute(0, 3, 1, 2).contiguous())
    if x.ndim > 2:
        layouts.append(lambda x: x.flatten(1))
    misfits = []
    for layout in layouts:
        try:
            return layout, build(make, layout, x, seed)
        except _Misfit as misfit:
            misfits.append(str(misfit))
    raise InputError(f"fails on samples of shape {' and '.join(misfits)}")


def logits(module: nn.Module, x: Tensor) -> Tensor:
    """One row a sample. A single output is the logit of class 1 against class 0."""
    output = module(x)
    if not isinstance(output, Tensor) or output.ndim not in (1, 2) or len(output) != len(x):
        got = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
        raise InputError(f"should return one row of logits for each of {len(x)} samples, not {got}")
    output = output.reshape(len(x), -1)
    return torch.cat([torch.zeros_like(output), output], dim=1) if output.shape[1] == 1 else output


def survey(module: nn.Module, x: Tensor, classes: int) -> Survey:
    """Train `module` a little, which spoils it. `x` is already laid out."""
    module.train()
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError("has no parameter to train")
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    with seeded(0), torch.no_grad():
        state = torch.get_rng_state()
        output = logits(module, x.clone())
        random = not torch.equal(state, torch.get_rng_state())
    _check_logits(output, classes)
    changing = [name for name, buffer in module.named_buffers() if not torch.equal(buffer, buffers[name])]
    with seeded(0), torch.no_grad():
        beside_others = logits(module, torch.cat([x[:1], 1 - 2 * x[1:]]))
    normalises = any(isinstance(layer, _BatchNorm) and layer.training for layer in module.modules())
    separable = not changing and not normalises and torch.allclose(output[0], beside_others[0], atol=1e-6)
    return Survey(_activation_bytes(module, x) / len(x), changing, separable, random)


def flops_per_sample(module: nn.Module, x: Tensor) -> float:
    """Of a forward and a backward pass, and at least one for each feature. The counter takes seconds to load."""
    with seeded(0), _unfused(), torch.enable_grad(), FlopCounterMode(display=False) as counter:
        logits(module, x.clone()).sum().backward()  # type: ignore[no-untyped-call]
    return max(counter.get_total_flops(), x.numel()) / len(x)


class _Misfit(Exception):
    """The module can't take samples in this layout."""


def _made_again(module: nn.Module, reference: str) -> Any:
    """A module made at import drew its weights from no seed, so its file is run again."""
    name, _, attribute = reference.partition(":")
    spec = sys.modules[name].__spec__
    if name == "__main__" or spec is None or spec.loader is None:
        return copy.deepcopy(module)
    found: Any = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(found)
    for part in attribute.split("."):
        found = getattr(found, part)
    return found


def _check_logits(output: Tensor, classes: int) -> None:
    if output.shape[1] < classes:
        raise InputError(f"has too few outputs for {classes} classes")
    if (output > 0).all() and torch.allclose(output.sum(dim=1), torch.ones(len(output))):
        raise InputError("returns probabilities; remove its last softmax, because the loss applies one")


def _activation_bytes(module: nn.Module, x: Tensor) -> int:
    """The larger of two partial views: what layers return, and what autograd keeps besides the weights."""
    returned, kept = [x.nbytes], [0]
    weights = {parameter.untyped_storage().data_ptr() for parameter in module.parameters()}

    def note_output(_layer: nn.Module, _inputs: Any, output: Any) -> None:
        parts = output if isinstance(output, tuple) else [output]
        returned.extend(part.nbytes for part in parts if isinstance(part, Tensor))

    def note_kept(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided and tensor.untyped_storage().data_ptr() not in weights:
            kept.append(tensor.nbytes)
        return tensor.detach()

    for layer in module.modules():
        if not isinstance(layer, torch.jit.ScriptModule):
            layer.register_forward_hook(note_output)
    with seeded(0), torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note_kept, lambda tensor: tensor):
        module(x.clone())
    return max(sum(returned), sum(kept))


@contextmanager
def _unfused() -> Iterator[None]:
    """The counter can't see inside the CPU's fused LSTM and attention kernels."""
    with (
        warnings.catch_warnings(action="ignore"),
        torch.backends.mkldnn.flags(enabled=False),
        sdpa_kernel(SDPBackend.MATH),
    ):
        yield
