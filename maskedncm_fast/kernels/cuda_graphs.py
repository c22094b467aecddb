"""Replays a training step as a CUDA graph, so that its many small kernels cost one launch."""

import threading
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .._core.errors import warn

# These create Adam's moments and the libraries' handles, and let the operators check themselves.
PLAIN_STEPS = 3
# How far a replay may end from a plain step, as a share of that step's length. Some of torch's
# gradients use atomics, so two runs of one step need not give the same bits.
_TOLERANCE = 0.01


class ReplayedStep:
    """Calls to it run `step`: plainly on the CPU, and on a GPU as a graph once that has matched.

    `step` must not wait for the device, and must read whatever varies from tensors that are
    changed in place. `state()` lists all that it writes, and `generator` is what it draws from.
    """

    def __init__(
        self,
        step: Callable[[], object],
        state: Callable[[], Sequence[Tensor]],
        device: torch.device | str,
        generator: torch.Generator | None = None,
    ) -> None:
        self._step, self._state, self._generator = step, state, generator
        self._device = torch.device(device)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._calls = 0

    def __call__(self) -> None:
        self._calls += 1
        # A capture waits for the whole device, which would break one in another thread.
        if self._device.type != "cuda" or threading.current_thread() is not threading.main_thread():
            self._step()
            return
        with torch.cuda.device(self._device):
            if self._graph is None:
                self._step()
                if self._calls == PLAIN_STEPS:
                    self._capture()
            elif self._calls == PLAIN_STEPS + 1:
                # A step later than the capture, so that a number frozen into the graph shows.
                self._step_and_check(self._graph)
            else:
                self._graph.replay()

    def _capture(self) -> None:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        try:
            if self._generator is not None:
                graph.register_generator_state(self._generator)
            # The outer block restores the caller's stream, which a failed capture does not.
            with (
                torch.cuda.stream(torch.cuda.current_stream()),
                torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
            ):
                self._step()
        except RuntimeError as error:
            # The capture's gradients were never computed, and a plain step would add to them.
            for tensor in self._state():
                tensor.grad = None
            self._give_up(str(error).partition("\n")[0].rstrip("."))
        else:
            self._graph = graph

    def _step_and_check(self, graph: torch.cuda.CUDAGraph) -> None:
        """Replay, undo that, and take the step plainly. Only the plain step is kept."""
        state = [tensor.detach() for tensor in self._state()]
        before = [tensor.clone() for tensor in state]
        draws = None if self._generator is None else self._generator.get_state()
        graph.replay()
        replayed = [tensor.clone() for tensor in state]
        for tensor, earlier in zip(state, before, strict=True):
            tensor.copy_(earlier)
        if self._generator is not None and draws is not None:
            self._generator.set_state(draws)
        self._step()
        matches = [
            _distance(found, plain) <= _TOLERANCE * _distance(earlier, plain) + _rounding(plain)
            for found, plain, earlier in zip(replayed, state, before, strict=True)
        ]
        if not torch.stack(matches).all():
            self._give_up("its replay differs from the plain step")

    def _give_up(self, reason: str) -> None:
        self._graph = None
        warn(
            f"A training step cannot run as a CUDA graph on {self._device} ({reason}). Its kernels "
            "are launched one by one, which gives the same answer more slowly."
        )


def optimiser_state(optimiser: torch.optim.Optimizer) -> list[Tensor]:
    """The parameters, with their moments and counts of steps."""
    return [t for parameter, own in optimiser.state.items() for t in (parameter, *own.values())]


def _distance(first: Tensor, second: Tensor) -> Tensor:
    return torch.linalg.vector_norm(first.double() - second.double())


def _rounding(tensor: Tensor) -> Tensor:
    return 1e-6 * torch.linalg.vector_norm(tensor.double())
