"""Building a user's PyTorch module from a seed, and finding out by trial what training it involves."""

import copy
import importlib.util
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from sidelink_shared.errors import InputError, explain
from sidelink_shared.learning.models import torch_ops
from sidelink_shared.learning.models.torch_device import seeded

Layout = Callable[[Tensor], Tensor]

_COLOUR_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Survey:
    activation_bytes_per_sample: float
    changing_buffers: list[str]  # such as batch normalisation's running statistics
    separable: bool
    random: bool
    writes_input: bool


def maker(found: Any, reference: str, features: tuple[int, ...], classes: int) -> Callable[[], Any]:
    """A function that makes a new module each time, drawing its weights from the global generator."""
    if isinstance(found, nn.Module):
        return lambda: _made_again(found, reference)
    offered = {"features": features, "classes": classes, "num_classes": classes}
    arguments = {name: value for name, value in offered.items() if name in inspect.signature(found).parameters}
    return lambda: found(**arguments)


def build(make: Callable[[], Any], x: Tensor, seed: int) -> nn.Module:
    """The first call of a module gives its lazy layers their weights, so that is seeded too."""
    with seeded(seed), torch.no_grad():
        module = make()
        if not isinstance(module, nn.Module):
            raise InputError(f"should give a torch.nn.Module, not {type(module).__name__}")
        module.to("cpu", torch.float32).eval()
        try:
            logits(module, x.clone())
        except Exception as error:
            raise _Misfit(f"{tuple(x.shape[1:])} ({explain(error).splitlines()[0][:160]})") from error
    return module


def find_layout(make: Callable[[], Any], x: Tensor, tokens: Tensor, seed: int) -> tuple[Layout, Tensor, nn.Module]:
    """The first that the module accepts of: channels first, as stored, flat, int64. Also trial samples in it."""
    layouts: list[Layout] = [lambda x: x]
    if x.ndim == 3:
        layouts.insert(0, lambda x: x.unsqueeze(1))
    if x.ndim == 4 and x.shape[3] in _COLOUR_CHANNELS and x.shape[1] not in _COLOUR_CHANNELS:
        layouts.insert(0, lambda x: x.permute(0, 3, 1, 2).contiguous())
    if x.ndim > 2:
        layouts.append(lambda x: x.flatten(1))
    as_tokens: list[Layout] = [lambda x: x.long(), lambda x: x.flatten(1).long()]
    trials = [(layout, layout(x)) for layout in layouts] + [
        (layout, layout(tokens)) for layout in as_tokens[: x.ndim - 1]
    ]
    misfits: list[str] = []
    for layout, samples in trials:
        try:
            return layout, samples, build(make, samples, seed)
        except _Misfit as misfit:
            if samples.is_floating_point():
                misfits.append(str(misfit))
            elif "long" in "".join(misfits).lower():  # the module asked for integers
                misfits.append(f"as int64 {misfit}")
    raise InputError(f"fails on samples of shape {' and '.join(misfits)}")


def logits(module: nn.Module, x: Tensor) -> Tensor:
    """One row a sample. A single output is the logit of class 1 against class 0."""
    output = module(x)
    if not isinstance(output, Tensor) or output.ndim not in (1, 2) or output.shape[0] != x.shape[0]:
        got = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
        raise InputError(f"should return one row of logits for each of {len(x)} samples, not {got}")
    if output.ndim == 2 and output.shape[1] != 1:
        return output
    return torch.cat([torch.zeros_like(column := output.reshape(-1, 1)), column], dim=1)


def truncates_input(module: nn.Module, x: Tensor) -> bool:
    """Whether the module makes its own tokens, as with `x.long()`: integers that rise by 1 when the input does."""

    def integers(value: float) -> list[Tensor]:
        with seeded(0), torch.no_grad():
            return torch_ops.truncations(lambda: module(torch.full_like(x, value)))

    try:
        pairs = list(zip(integers(0.25), integers(1.25), strict=False))
    except Exception:  # it takes only values from 0 to 1, such as pixels
        return False
    return any(low.numel() >= len(x) and torch.equal(low + 1, high) for low, high in pairs)


def survey(module: nn.Module, x: Tensor, classes: int, tokens: bool) -> Survey:
    """Train `module` a little, which spoils it. `x` is already laid out."""
    with seeded(0), torch.no_grad():
        module.eval()(given := x.clone())
    module.train()
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError("has no parameter to train")
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    with seeded(0), torch.no_grad():
        state = torch.get_rng_state()
        output = logits(module, given_in_training := x.clone())
        random = not torch.equal(state, torch.get_rng_state())
    _check_logits(output, classes)
    changing = [name for name, buffer in module.named_buffers() if not torch.equal(buffer, buffers[name])]
    with seeded(0), torch.no_grad():
        beside_others = logits(module, torch.cat([x[:1], torch.ones_like(x[1:]) if tokens else x[1:] / 4]))
    normalises = any(isinstance(layer, _BatchNorm) and layer.training for layer in module.modules())
    separable = not changing and not normalises and torch.allclose(output[0], beside_others[0], atol=1e-6)
    writes_input = any(seen._version or not torch.equal(seen, x) for seen in (given, given_in_training))
    return Survey(_activation_bytes(module, x) / len(x), changing, separable, random, writes_input)


def flops_per_sample(module: nn.Module, x: Tensor) -> float:
    """Of a forward and a backward pass, and at least one for each feature."""
    with seeded(0), torch.enable_grad():
        flops = torch_ops.count_flops(lambda: logits(module, x.clone()).sum().backward())  # type: ignore[no-untyped-call]
    return max(flops, x.numel()) / len(x)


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
