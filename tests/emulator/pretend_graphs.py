"""CUDA graphs for the pretend card, and a count of the launches that the host makes.

As on a GPU, a capture notes each operator with its tensors and its numbers, and changes nothing.
A replay runs no Python, so whatever was not read from a tensor stays as it was captured.
"""

from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _written(operator, arguments, options):
    fields = operator._schema.arguments
    given = {**dict(zip((field.name for field in fields), arguments, strict=False)), **options}
    return _tensors([given.get(f.name) for f in fields if f.alias_info and f.alias_info.is_write])


class PretendGraphs(TorchDispatchMode):
    """`launches` counts each replay, and each operator outside a graph that is not a view."""

    def __init__(self, waits, patch):
        super().__init__()
        self.launches = self.captures = self.replays = 0
        self._waits, self._capturing, self._overwritten = waits, None, []
        patch.setattr(torch.cuda, "CUDAGraph", lambda: _Graph(self))
        patch.setattr(torch.cuda, "graph", self._capture)
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: bool(self._capturing))
        for name in ("Stream", "current_stream"):
            patch.setattr(torch.cuda, name, lambda: None)
        patch.setattr(torch.cuda, "stream", nullcontext)
        patch.setattr(torch.cuda, "device", nullcontext)

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options = options or {}
        if operator.is_view or operator.namespace == "profiler":
            return operator(*arguments, **options)
        if self._capturing is None:
            self.launches += 1
            return operator(*arguments, **options)
        generator = options.get("generator")
        assert generator is None or self._capturing.generators, "its generator is not registered"
        self._overwritten += [(x, x.clone()) for x in _written(operator, arguments, options)]
        result = operator(*arguments, **options)
        # Aliases keep the shapes of this moment, which a later operator may change in place.
        if torch.Tag.inplace_view not in operator.tags:
            kept = tree_map_only(Tensor, Tensor.detach, (arguments, options, result))
            self._capturing.calls.append((operator, *kept))
        return result

    @contextmanager
    def _capture(self, graph, **options):
        waits, self._capturing = +self._waits, graph
        draws = [generator.get_state() for generator in graph.generators]
        try:
            yield
        finally:
            self._capturing = None
            with _unseen():
                while self._overwritten:
                    tensor, before = self._overwritten.pop()
                    tensor.data.copy_(before)
            for generator, state in zip(graph.generators, draws, strict=True):
                generator.set_state(state)
        if made := self._waits - waits:
            raise RuntimeError(f"The host waited for the card during a capture: {dict(made)}")
        self._waits["capture"] += 1
        self.captures += 1


class _Graph:
    def __init__(self, graphs):
        self._graphs, self.calls, self.generators = graphs, [], []

    def register_generator_state(self, generator):
        self.generators.append(generator)

    def replay(self):
        self._graphs.launches += 1
        self._graphs.replays += 1
        with _unseen():
            for operator, arguments, options, results in self.calls:
                found = _tensors(operator(*arguments, **options))
                for place, value in zip(_tensors(results), found, strict=True):
                    if place.data_ptr() != value.data_ptr():
                        place.data.copy_(value)


@contextmanager
def _unseen():
    with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad():
        yield
