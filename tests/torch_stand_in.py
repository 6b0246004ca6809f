"""A stand-in for a GPU: PyTorch's `meta` device, given real values that are kept out of sight on the CPU."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

META, CPU = torch.device("meta"), torch.device("cpu")


class Accelerator(TorchDispatchMode):
    """Counts copies to and from the device, and refuses to mix its tensors with the CPU's, as a GPU does."""

    def __init__(self):
        super().__init__()
        self.crossings = 0
        self._values = {}  # by a meta storage: it and the real one
        self._stand_ins = {}  # by a real storage

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        there = any(tensor.is_meta for tensor in tensors)
        result_there = kwargs["device"] == META if kwargs.get("device") else there
        assert not there or all(tensor.is_meta or not tensor.ndim for tensor in tensors), f"{func} mixes devices"
        if (tensors and there != result_there) or (there and func == torch.ops.aten._local_scalar_dense.default):
            self.crossings += 1
        if kwargs.get("device"):
            kwargs["device"] = CPU
        result = func(*tree_map_only(torch.Tensor, self._real, args), **kwargs)
        return tree_map_only(torch.Tensor, self._hidden, result) if result_there else result

    def _real(self, tensor):
        return _over(self._values[tensor.untyped_storage()._cdata][1], tensor) if tensor.is_meta else tensor

    def _hidden(self, tensor):
        real = tensor.untyped_storage()
        meta = self._stand_ins.setdefault(real._cdata, torch.UntypedStorage(real.nbytes(), device=META))
        self._values[meta._cdata] = meta, real
        return _over(meta, tensor)


def _over(storage, like):
    empty = torch.empty(0, dtype=like.dtype, device=storage.device)
    return empty.set_(storage, like.storage_offset(), like.shape, like.stride())
