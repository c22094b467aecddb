"""Lets whole jobs run with device="cuda" on a machine with no GPU, under a GPU's rules.

The data stays on the CPU. What was sent to the card reports `cuda:0`, cannot be mixed with other
tensors or read by NumPy, and counts each time that the host would have waited for it.
"""

from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from emulator.pretend_graphs import PretendGraphs
from maskedncm_fast.ops._cuda import self_check

CARD, HOST = torch.device("cuda:0"), torch.device("cpu")
_PROPERTIES = {Tensor.device: CARD, Tensor.is_cuda: True, Tensor.is_cpu: False}
_READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "equal"}
_MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "grad", "backward"}


def is_on_card(value):
    return isinstance(value, Tensor) and hasattr(value.untyped_storage(), "on_card")


def _put_on_card(values):
    for value in tree_leaves(values):
        if isinstance(value, Tensor):
            value.untyped_storage().on_card = True
    return values


class _CardGenerator(torch.Generator):
    device = CARD


class PretendCard(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits, self.operators = Counter(), Counter()

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), getattr(function, "__name__", "")
        tensors = [x for x in tree_leaves((arguments, options)) if isinstance(x, Tensor)]
        involved = any(map(is_on_card, tensors))
        if name == "__get__" and involved and function.__self__ in _PROPERTIES:
            return _PROPERTIES[function.__self__]
        if name in ("to", "cpu", "cuda"):
            return self._move(name, *arguments, **options)
        if name == "_parse_to":
            return function(*arguments, **options)
        if involved:
            self._check(name, arguments, tensors)
            if getattr(function, "namespace", None) == "maskedncm_fast":
                self.operators[name.partition(".")[0]] += 1
        if options.get("device") is not None:
            involved = torch.device(options["device"]).type == "cuda"
            options["device"] = HOST if involved else options["device"]
            if name in ("tensor", "as_tensor") and involved:
                self.waits["upload"] += 1
        if (generator := options.get("generator")) is not None:
            assert isinstance(generator, _CardGenerator) == involved, "the generator's device"
        result = function(*arguments, **options)
        return _put_on_card(result) if involved and name != "copy_" else result

    def _check(self, name, arguments, tensors):
        assert name not in ("numpy", "__array__"), "NumPy cannot read a tensor on the card"
        strays = [x for x in tensors if not is_on_card(x) and x.ndim]
        if name in ("__getitem__", "__setitem__") and is_on_card(arguments[0]):
            parts = arguments[1] if isinstance(arguments[1], tuple) else [arguments[1]]
            masks = [
                part for part in parts if isinstance(part, Tensor) and part.dtype == torch.bool
            ]
            lists = [part for part in parts if isinstance(part, list | np.ndarray)]
            self.waits[name] += bool(strays or masks or lists)
        elif name in _READS or (name == "copy_" and strays):
            self.waits[name] += 1
        elif name not in _MAY_MIX:
            assert not strays, f"{name} was given tensors on two devices"

    def _move(self, name, tensor, *arguments, copy=False, **options):
        device, dtype = {"cpu": HOST, "cuda": CARD}.get(name), None
        if name == "to":
            device, dtype, *_ = torch._C._nn._parse_to(*arguments, **options)
            if arguments and is_on_card(arguments[0]):
                device = CARD
        to_card = is_on_card(tensor) if device is None else device.type == "cuda"
        crosses = to_card != is_on_card(tensor)
        self.waits["upload" if to_card else "download"] += crosses
        moved = tensor.to(dtype or tensor.dtype, copy=copy or crosses)
        return _put_on_card(moved) if to_card else moved


@contextmanager
def pretend_card():
    generator, group = torch.Generator, Optimizer._group_tensors_by_device_and_dtype

    def group_by_reported_device(lists, *options):
        """torch groups in C++, which sees the CPU, and would move the learning rate there."""
        return {(lists[0][0].device, key[1]): own for key, own in group(lists, *options).items()}

    class Generators(type):
        def __call__(cls, device="cpu"):
            return _CardGenerator() if torch.device(device).type == "cuda" else generator()

        def __instancecheck__(cls, value):
            return isinstance(value, generator)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "_lazy_init", lambda: None)
        patch.setattr(torch.cuda, "device_count", lambda: 1)
        patch.setattr(torch.cuda, "current_device", lambda: 0)
        patch.setattr(torch, "Generator", Generators("Generator", (), {}))
        grouping = staticmethod(group_by_reported_device)
        patch.setattr(Optimizer, "_group_tensors_by_device_and_dtype", grouping)
        patch.setattr(self_check, "obstacle", lambda name, device: None)
        with PretendCard() as card, PretendGraphs(card.waits, patch) as card.graphs:
            yield card
