"""Which (variable, round) pairs a valuation evaluates, worked out once for a mask's support."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import torch
from torch import Tensor

from .._core.errors import InputError, check_choice, check_whole

OUTPUTS = ("sigmoid", "tanh", "softmax", "identity")
EVALUATE, READ_START, READ_FIXED = range(3)
_MOST_STEPS = 10**7


class Schedule(NamedTuple):
    """The kernels' view of a plan: flat int32 tables, for G masks over n variables.

    A step gives one variable's value in one round, and keeps it in `width` rows of a trace.
    """

    columns: Tensor  # [n + 1]: variable i owns the columns from columns[i] to columns[i + 1]
    outputs: Tensor  # [n]: each variable's place in OUTPUTS
    parent_offsets: Tensor  # [n + 1], into `parents`
    parents: Tensor  # each variable's parents under any of the masks, in order
    step_offsets: Tensor  # [G + 1], into `steps`
    steps: Tensor  # [steps, 4]: variable, action, first trace row, first entry of `sources`
    sources: Tensor  # for each evaluation and parent, the trace row read, or -1 if masked out
    results: Tensor  # [G, n]: the trace row of each variable's last value, or -1 if not wanted


class ValuationPlan:
    """The checked structure of a valuation. Reuse it while the mask's zeros stay zero.

    mask        [..., n, n] in [0, 1], where [i, j] means i -> j. The diagonal is ignored. Entries
                that are zero here are never read and get no gradient.
    depth       The number of rounds, n by default.
    widths      How many columns each variable owns, one by default.
    output      "sigmoid", "tanh", "softmax" or "identity", for all variables or for each.
    intervened  The variables that `do` sets: indices, or a boolean tensor [..., n].
    wanted      The variables to compute, in the same form. The rest come back as zeros.
    settle      Let each cycle wait until its inputs have settled, and hold it after one round for
                each of its variables. This saves many evaluations. With enough rounds it changes
                no value under a mask whose non-zero entries form a DAG.

    The leading dimensions of `mask`, `intervened` and `wanted` broadcast to `batch_shape`.
    `evaluations` counts the (variable, round) pairs that are run, over the whole batch.
    """

    def __init__(
        self,
        mask: Tensor,
        *,
        depth: int | None = None,
        widths: Sequence[int] | None = None,
        output: str | Sequence[str] = "sigmoid",
        intervened: Iterable[int] | Tensor = (),
        wanted: Iterable[int] | Tensor | None = None,
        settle: bool = False,
    ) -> None:
        check_mask_shape(mask)
        self.settle = bool(settle)
        values = torch.func.debug_unwrap(mask)
        if values.shape != mask.shape:
            raise InputError(
                "A mask that `vmap` maps over cannot be planned. Make a `plan` beforehand, from a "
                "mask that has every edge you will use."
            )
        # Under torch.func even a new tensor has no storage to read, and a plan has no derivative.
        with torch._C._DisableFuncTorch():
            self._make(values.detach(), depth, widths, output, intervened, wanted)

    def _make(
        self, mask: Tensor, depth: Any, widths: Any, output: Any, intervened: Any, wanted: Any
    ) -> None:
        values = mask.cpu()
        check_mask_values(values)
        n = mask.shape[-1]
        self.depth = n if depth is None else check_whole("depth", depth)
        self.widths = tuple(check_whole("widths", w, 1) for w in _for_each("widths", widths, n, 1))
        self.output = tuple(_for_each("output", output, n, "sigmoid"))
        for kind in self.output:
            check_choice("output", kind, OUTPUTS)
        self.columns = (0, *accumulate(self.widths))

        support = (values > 0) & ~torch.eye(n, dtype=torch.bool, device="cpu")
        fixed = _as_flags("intervened", intervened, n)
        kept = _as_flags("wanted", range(n) if wanted is None else wanted, n)
        self.batch_shape = broadcast_batches(
            mask=support.shape[:-2], intervened=fixed.shape[:-1], wanted=kept.shape[:-1]
        )
        count = math.prod(self.batch_shape)
        support = support.expand(*self.batch_shape, n, n).reshape(count, n, n)
        fixed, kept = (f.expand(*self.batch_shape, n).reshape(count, n) for f in (fixed, kept))
        self.intervened_variables = tuple(fixed.any(0).nonzero().flatten().tolist())

        tables, self.rows = self._tables(support.numpy(), fixed.numpy(), kept.numpy())
        self.evaluations = int((tables["steps"][:, 1] == EVALUATE).sum())
        # [G, n, 2]: each variable changes only after the first of these rounds, up to the second.
        turns = torch.from_numpy(tables.pop("turns"))
        self.turns = turns.to(mask.device) if self.settle else None
        self.schedule = Schedule(
            **{k: torch.from_numpy(v).to(mask.device) for k, v in tables.items()}
        )
        self.support, self.intervened, self.wanted = (
            flags.contiguous().to(mask.device) for flags in (support, fixed, kept)
        )

    def __repr__(self) -> str:
        return (
            f"ValuationPlan({len(self.widths)} variables, depth={self.depth}, "
            f"batch_shape={self.batch_shape}, evaluations={self.evaluations})"
        )

    def _tables(
        self, support: np.ndarray, intervened: np.ndarray, wanted: np.ndarray
    ) -> tuple[dict[str, np.ndarray], int]:
        parents = [np.flatnonzero(column).tolist() for column in np.transpose(support.any(0))]
        steps: list[tuple[int, int, int, int]] = []
        sources: list[int] = []
        step_offsets, most_rows = [0], 0
        results, turns = np.full(wanted.shape, -1), np.zeros((*wanted.shape, 2), int)
        for world, edges in enumerate(support):
            rounds = _Rounds(edges, intervened[world], wanted[world], self.depth, self.settle)
            for variable in rounds.settled if self.settle else ():
                turns[world, variable] = rounds.waits[variable], rounds.settled[variable]
            rows: dict[tuple[int, int], int] = {}
            row = 0
            for variable, time in rounds.in_order():
                action = READ_FIXED if intervened[world, variable] else EVALUATE
                steps.append((variable, action if time else READ_START, row, len(sources)))
                if time and action == EVALUATE:
                    sources += [
                        rows[rounds.pair(parent, time - 1)] if edges[parent, variable] else -1
                        for parent in parents[variable]
                    ]
                rows[variable, time] = row
                row += self.widths[variable]
            for variable in np.flatnonzero(wanted[world]).tolist():
                results[world, variable] = rows[rounds.pair(variable, self.depth)]
            step_offsets.append(len(steps))
            most_rows = max(most_rows, row)
        tables: dict[str, Any] = {
            "columns": self.columns,
            "outputs": [OUTPUTS.index(kind) for kind in self.output],
            "parent_offsets": [0, *accumulate(map(len, parents))],
            "parents": list(chain.from_iterable(parents)),
            "step_offsets": step_offsets,
            "steps": np.reshape(steps, (-1, 4)),
            "sources": sources,
            "results": results,
            "turns": turns,
        }
        return {name: np.array(table, np.int32) for name, table in tables.items()}, most_rows


class _Rounds:
    """The distinct (variable, round) pairs behind the wanted variables, under one mask."""

    def __init__(
        self,
        edges: np.ndarray,
        intervened: np.ndarray,
        wanted: np.ndarray,
        depth: int,
        settle: bool,
    ) -> None:
        self.depth, self.wanted = depth, np.flatnonzero(wanted).tolist()
        self.parents: dict[int, list[int]] = {}
        waiting = list(self.wanted)
        while waiting:
            if (child := waiting.pop()) not in self.parents:
                found = [] if intervened[child] else np.flatnonzero(edges[:, child]).tolist()
                self.parents[child] = found
                waiting += found

        blocks = nx.condensation(nx.DiGraph(self.parents))
        # A variable with no cycle among its ancestors stops changing after its longest path.
        self.settled: dict[int, int] = {}
        self.waits: dict[int, int] = {}  # the last round in which it still has its start value
        self.rank: dict[int, int] = {}
        for rank, block in enumerate(reversed(list(nx.topological_sort(blocks)))):
            members = blocks.nodes[block]["members"]
            before = {parent for own in members for parent in self.parents[own]} - members
            ready = max((self.settled[parent] for parent in before), default=0)
            last = min(ready + len(members), depth) if settle or len(members) == 1 else depth
            for variable in members:
                self.rank[variable], self.settled[variable] = rank, last
                self.waits[variable] = ready if settle else 0

    def pair(self, variable: int, time: int) -> tuple[int, int]:
        return variable, min(time, self.settled[variable]) if time > self.waits[variable] else 0

    def in_order(self) -> list[tuple[int, int]]:
        """Each cycle's rounds come together, so that its weights stay in cache."""
        needed = {self.pair(variable, self.depth) for variable in self.wanted}
        if max((time for _, time in needed), default=0) > _MOST_STEPS:
            raise InputError(
                f"`depth` is {self.depth:,} on a cyclic mask, which is more rounds than can be "
                f"planned ({_MOST_STEPS:,}). Lower it."
            )
        waiting = list(needed)
        while waiting:
            variable, time = waiting.pop()
            for parent in self.parents[variable] if time else ():
                if (earlier := self.pair(parent, time - 1)) not in needed:
                    needed.add(earlier)
                    waiting.append(earlier)
        return sorted(needed, key=lambda pair: (self.rank[pair[0]], pair[1], pair[0]))


def check_mask_shape(mask: Any) -> None:
    if not isinstance(mask, Tensor):
        raise InputError(
            f"`mask` must be a torch.Tensor, not {type(mask).__name__}. "
            "Convert it with `torch.as_tensor(mask)`."
        )
    if mask.dim() < 2 or mask.shape[-1] != mask.shape[-2] or mask.shape[-1] == 0:
        raise InputError(
            f"`mask` has shape {tuple(mask.shape)}, but it must be [..., n, n] with n of 1 or more."
        )


def check_mask_values(mask: Tensor) -> None:
    outside = ~((mask >= 0) & (mask <= 1))
    if outside.any():
        place = outside.nonzero()[0].tolist()
        raise InputError(
            f"`mask` is {mask[tuple(place)].item():g} at [{place[-2]}, {place[-1]}], but its "
            "entries must lie in [0, 1]. Pass logits through a sigmoid first."
        )


def check_variable(option: str, variable: Any, n: int) -> int:
    if (
        isinstance(variable, bool)
        or not isinstance(variable, int | np.integer)
        or not 0 <= variable < n
    ):
        raise InputError(
            f"`{option}` names the variable {variable!r}, but the variables are numbered from 0 "
            f"to {n - 1}."
        )
    return int(variable)


def broadcast_batches(**shapes: Sequence[int]) -> tuple[int, ...]:
    """As `torch.broadcast_shapes`, with the arguments' names in the error."""
    result = [1] * max(len(shape) for shape in shapes.values())
    for shape in shapes.values():
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size != 1 and result[axis] not in (1, size):
                given = ", ".join(f"{tuple(s)} for `{name}`" for name, s in shapes.items() if s)
                raise InputError(f"The batch dimensions do not broadcast: {given}.")
            result[axis] = result[axis] if size == 1 else size
    return tuple(result)


def _for_each(option: str, given: Any, n: int, default: Any) -> list[Any]:
    if given is None or isinstance(given, str) or not isinstance(given, Iterable):
        return [default if given is None else given] * n
    items = given.tolist() if isinstance(given, Tensor) else list(given)
    if len(items) != n:
        raise InputError(
            f"`{option}` has {len(items)} entries, but `mask` has {n} variables. Give one for each."
        )
    return items


def _as_flags(option: str, given: Any, n: int) -> Tensor:
    if isinstance(given, Tensor) and given.dtype == torch.bool:
        if given.shape[-1:] != (n,):
            raise InputError(f"`{option}` has shape {tuple(given.shape)}, not [..., {n}].")
        return torch.func.debug_unwrap(given).cpu()
    given = given.tolist() if isinstance(given, Tensor) else given
    if not isinstance(given, Iterable):
        raise InputError(f"`{option}` must list variables, as in [0, 2], not be {given!r}.")
    flags = torch.zeros(n, dtype=torch.bool, device="cpu")
    flags[[check_variable(option, variable, n) for variable in given]] = True
    return flags
