"""Models of a district with several hidden causes, found by descent. They give the inner range.

Each hidden cause has a few states, and each variable a table given its parents and hidden causes.
Every row of such a table has noise of its own, which says how a variable's copies go together.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ..._core.backend import ChosenBackend
from ...data.discrete.counts import strides_of, unravel
from ...kernels.fit_latent_classes import Circuit, Descent, fit_latent_classes
from .config import Deadline, TooLargeError
from .diagram import Diagram
from .program import Rows
from .worlds import Wiring

MOST_MISFIT = 2e-9  # in the mean squared relative error, for a model to count as fitting
_PENALTIES = (10, 30, 100, 300, 1e3, 3e3, 1e4, 1e4)
_ITERATIONS = 150  # at each penalty, for each unit of effort
_JITTER = 0.3
_MOST_STEPS = 2**18


class _Factor(NamedTuple):
    latents: tuple[int, ...]
    slots: np.ndarray  # [distinct rows, *states of the latents]
    rows: np.ndarray  # the one that each output reads


class _Compiler:
    """Writes variable elimination over the hidden causes as a list of multiply-adds."""

    def __init__(self, part: Diagram, sizes: Mapping[str, int], states: int) -> None:
        self.part, self.sizes, self.states = part, sizes, states
        self.latents = part.latents or (frozenset(part.names),)
        self.slots, self.steps, self.row_lengths = 2, list[np.ndarray](), list[int]()
        self.scales: list[np.ndarray] = []
        self.priors = [self._distributions((), states) for _ in self.latents]
        self.tables = {}
        for name, parents in part.families:
            own = tuple(i for i, latent in enumerate(self.latents) if name in latent)
            shape = (math.prod(sizes[parent] for parent in parents), *[states] * len(own))
            table = np.moveaxis(self._distributions(shape, sizes[name]), -1, 1)
            table = table.reshape(-1, *shape[1:])
            constants = np.zeros_like(table[:1]), np.ones_like(table[:1])
            self.tables[name] = own, np.concatenate([*constants, table])

    def _new_slots(self, shape: tuple[int, ...]) -> np.ndarray:
        if self.slots + math.prod(shape) > _MOST_STEPS:
            raise TooLargeError
        first, self.slots = self.slots, self.slots + math.prod(shape)
        return np.arange(first, self.slots, dtype=np.int32).reshape(shape)

    def _distributions(self, shape: tuple[int, ...], states: int) -> np.ndarray:
        slots = self._new_slots((*shape, states))
        self.row_lengths += [states] * math.prod(shape)
        # A row with small roots takes long steps, which suits one that few units ever read.
        self.scales.append(np.full(slots.size, math.prod(shape) ** -0.5))
        return slots

    def outputs(self, wiring: Wiring, cells: np.ndarray) -> np.ndarray:
        """The slots that will hold these cells of the wiring's flat table."""
        state = dict(zip(wiring.axes, unravel(cells, wiring.shape(self.sizes)), strict=True))
        zeros = np.zeros(len(cells), int)
        factors = [_Factor((i,), prior[None], zeros) for i, prior in enumerate(self.priors)]
        read: list[tuple[str, np.ndarray, np.ndarray]] = []
        for copy, inputs in zip(wiring.copies, wiring.inputs, strict=True):
            name, row = copy[0], zeros
            strides = strides_of([self.sizes[parent] for parent in self.part.parents[name]])
            for source, stride in zip(inputs, strides, strict=True):
                row = row + stride * (source if isinstance(source, int) else state[source])
            entry = 2 + row * self.sizes[name] + state[copy]
            # A copy with the inputs of an earlier one must agree with it: a factor of 0 or 1.
            for other, other_row, other_state in read:
                if other == name:
                    entry = np.where(row == other_row, state[copy] == other_state, entry)
            read.append((name, row, state[copy]))
            factors.append(_Factor(*self.tables[name], entry))

        def reach(latent: int) -> int:
            return len({other for own in factors if latent in own.latents for other in own.latents})

        while left := {latent for own in factors for latent in own.latents}:
            latent = min(sorted(left), key=reach)
            bucket = sorted((f for f in factors if latent in f.latents), key=lambda f: f.slots.size)
            factors = [own for own in factors if latent not in own.latents]
            if len(bucket) > 1:  # a prior alone sums to one
                factors.append(self._product(bucket, latent))
        whole = self._product(factors, None)
        return whole.slots[whole.rows]

    def _product(self, factors: list[_Factor], summed: int | None) -> _Factor:
        product = factors[0]
        for count, factor in enumerate(factors[1:], 2):
            product = self._multiply(product, factor, summed if count == len(factors) else None)
        return product

    def _multiply(self, a: _Factor, b: _Factor, summed: int | None) -> _Factor:
        scope = sorted({*a.latents, *b.latents})
        pairs, rows = np.unique(a.rows * len(b.slots) + b.rows, return_inverse=True)
        if sum(map(len, self.steps)) + len(pairs) * self.states ** len(scope) > _MOST_STEPS:
            raise TooLargeError
        kept = tuple(latent for latent in scope if latent != summed)
        to = self._new_slots((len(pairs), *[self.states] * len(kept)))
        operands = [(kept, to), (a.latents, a.slots[pairs // len(b.slots)])]
        operands.append((b.latents, b.slots[pairs % len(b.slots)]))
        shapes = [[-1, *(self.states if n in own else 1 for n in scope)] for own, _ in operands]
        aligned = (slots.reshape(shape) for (_, slots), shape in zip(operands, shapes, strict=True))
        steps = np.stack(np.broadcast_arrays(*aligned), axis=-1)
        if summed is not None:  # so that neighbouring steps do not wait for each other
            steps = np.moveaxis(steps, 1 + scope.index(summed), 0)
        self.steps.append(steps.reshape(-1, 3))
        return _Factor(kept, to, rows)


class LatentClasses:
    """Searches the models that meet `rows`, for their tables of the `asked` wirings."""

    def __init__(
        self,
        part: Diagram,
        sizes: Mapping[str, int],
        rows: Sequence[Rows],
        asked: Sequence[Wiring],
        states: int,
        backend: ChosenBackend,
    ) -> None:
        compiler, self._backend = _Compiler(part, sizes, states), backend
        outputs = []
        for own in rows:
            assert own.cells is not None
            outputs.append(compiler.outputs(own.wiring, own.cells))
        outputs += [compiler.outputs(w, np.arange(math.prod(w.shape(sizes)))) for w in asked]
        self.circuit = Circuit(
            np.fromiter(accumulate(compiler.row_lengths, initial=0), np.int64),
            np.concatenate(compiler.steps),
            np.cumsum([len(stage) for stage in compiler.steps[:-1]], dtype=int),
            compiler.slots,
            np.concatenate(outputs).astype(np.int64),
        )
        self._scales = np.concatenate(compiler.scales)
        self.targets = np.concatenate([own.targets for own in rows])
        # Each table has the same weight in a search, however many rows it was counted from.
        self._shares = np.concatenate([own.counts / own.counts.sum() for own in rows])
        self._counts = np.concatenate([own.counts for own in rows])

    def _descend(self, terms: np.ndarray, roots: np.ndarray, steps: int, gain: float) -> Descent:
        return fit_latent_classes(self.circuit, terms, roots, steps, gain, self._backend)

    def _start(self, rng: np.random.Generator) -> np.ndarray:
        return np.sqrt(rng.exponential(size=len(self._scales))) * self._scales

    def likeliest(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """From one start: the rows' values, and the asked tables."""
        terms = np.zeros((4, len(self.circuit.outputs)))
        terms[3, : len(self.targets)] = self._counts / self._counts.sum()
        found = self._descend(terms, self._start(rng), 10 * _ITERATIONS, 1e-4 / self._counts.sum())
        return found.values[: len(self.targets)], found.values[len(self.targets) :]

    def lowest(
        self, weights: np.ndarray, rng: np.random.Generator, effort: int, deadline: Deadline
    ) -> np.ndarray | None:
        """From one start, by an augmented Lagrangian: the asked tables, if their model fits."""
        count, roots = len(self.targets), self._start(rng)
        stiffness = self._shares / np.maximum(self.targets, 1e-6) ** 2
        terms = np.zeros((4, len(self.circuit.outputs)))
        terms[0, count:], terms[2, :count] = weights / (np.abs(weights).max() or 1), self.targets
        for penalty in _PENALTIES:
            if deadline.has_passed:
                return None
            terms[1, :count] = penalty * stiffness
            # A root that has reached zero has no gradient, so it needs a push to come back.
            roots = roots + rng.normal(scale=self._scales) * _JITTER / penalty**0.5
            _, roots, _, values = self._descend(
                terms, roots, effort * _ITERATIONS, 1e-9 / effort**2
            )
            terms[0, :count] += terms[1, :count] * (values[:count] - self.targets)
        terms[0], terms[1, :count] = 0, 2 * stiffness
        found = self._descend(terms, roots, 5 * effort * _ITERATIONS, MOST_MISFIT * 1e-5)
        return found.values[count:] if found.loss < MOST_MISFIT else None
