"""A second device, simulated on the CPU. As a GPU does, it refuses an operation on tensors from both.

Its tensors are ordinary ones whose storage bears a mark. A backward pass is not watched.
"""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

FAR = torch.device("maia", 0)
"""A kind that PyTorch knows, and that no library treats in a way of its own."""
MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "reshape_as", "is_set_to"}
MAY_MIX |= {"__set__", "backward", "grad", "__deepcopy__", "_parse_to", "register_hook"}
INDEXING = {"__getitem__", "__setitem__", "index_put_", "index_put"}
READ_BACK = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
SIZED_BY_VALUES = {"nonzero", "unique", "masked_select", "bincount", "unique_consecutive"}


def is_far(tensor):
    return not tensor.is_sparse and hasattr(tensor.untyped_storage(), "is_far")


def marked(result):
    for each in tree_leaves(result):
        if isinstance(each, Tensor) and not (each.is_meta or each.is_sparse):
            each.untyped_storage().is_far = True
    return result


def names_it(device):
    return isinstance(device, str | torch.device) and str(device).startswith(FAR.type)


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.is_far = names_it(device)
        return generator

    def __init__(self, device="cpu"):
        pass


class FarDevice(TorchFunctionMode):
    device = FAR

    def __init__(self):
        super().__init__()
        self.operations = self.waits = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cpu", "type_as") and isinstance(args[0], Tensor):
            return self._moved(name, args, kwargs)
        if name == "numpy" and kwargs.get("force"):
            return self._moved("cpu", args, {}).numpy(force=True)
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        has_far = any(map(is_far, tensors))
        if name in MAY_MIX:
            result = function(*args, **kwargs)
            return marked(result) if name == "__deepcopy__" and is_far(args[0]) else result
        goes_far = has_far if kwargs.get("device") is None else names_it(kwargs["device"])
        if names_it(kwargs.get("device")):
            kwargs["device"] = "cpu"
        if has_far:
            self._check(name, args, tensors)
        generator = kwargs.get("generator")
        if generator is not None and getattr(generator, "is_far", False) != goes_far:
            raise RuntimeError(f"{name} got a generator for another device")
        result = function(*args, **kwargs)
        if goes_far and name == "as_tensor" and not has_far:
            result = result.clone()
        given = {id(each) for each in tensors}
        return marked(result) if goes_far and not given & set(map(id, tree_leaves(result))) else result

    def _check(self, name, args, tensors):
        self.operations += 1
        if name in ("numpy", "__array__"):
            raise TypeError("a tensor on the device cannot be read by numpy")
        if name in INDEXING and is_far(args[0]):  # an index may lie on the host, and a plain slice may be copied into
            indices = [each for each in tree_leaves(args[1]) if isinstance(each, Tensor)]
            self.waits += any(each.dtype == torch.bool and is_far(each) for each in indices)
            tensors = [each for each in args[2:] if isinstance(each, Tensor)] if indices else []
        self.waits += name in READ_BACK | SIZED_BY_VALUES
        if not name.startswith("new_") and any(each.dim() and not is_far(each) for each in tensors):
            raise RuntimeError(f"{name} got tensors on two devices")

    def _attribute(self, getter, tensor):
        found, name = getter(tensor), getter.__self__.__name__ if hasattr(getter.__self__, "__name__") else ""
        if not is_far(tensor):
            return found
        return {"device": FAR, "is_cpu": False}.get(name, marked(found))

    def _moved(self, name, args, kwargs):
        tensor, *rest = args
        rest = ["cpu"] if name == "cpu" else [*rest, *kwargs.values()]
        goes_far, dtype = is_far(tensor), tensor.dtype
        for each in rest:
            if isinstance(each, Tensor):
                goes_far, dtype = is_far(each), each.dtype
            elif isinstance(each, torch.dtype):
                dtype = each
            elif isinstance(each, str | torch.device):
                if str(each) == "meta":
                    return tensor.to("meta")
                goes_far = names_it(each)
        self.waits += is_far(tensor) and not goes_far
        result = tensor.to(dtype, copy=goes_far != is_far(tensor) or kwargs.get("copy", False))
        return marked(result) if goes_far else result


@contextmanager
def far_device():
    with patch("torch.Generator", Generator), FarDevice() as mode:
        yield mode
