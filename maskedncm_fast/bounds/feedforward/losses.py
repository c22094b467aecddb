"""The two measures of how far a feed-forward network is from the data."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ...data.discrete.counts import JointCounts
from ...inference.mechanisms import Family
from ...ops._mmd import mmd
from ..evidence import DataSet, Evidence
from .network import NamedNetwork

# Parent values seen more often than this weigh alike. A table that fits them all is the same
# either way, and rare values are learnt as fast as common ones.
_AMPLE_COUNT = 100
# The paper's kernel is exp(-|a - b|^2) on 0 and 1, and binary values here are -1 and 1.
_BANDWIDTH = 2**0.5


def row_weights(counts: np.ndarray) -> np.ndarray:
    """How much each row of a family's [parent values, states] counts weighs. They sum to one."""
    weights = np.minimum(counts.sum(axis=1), _AMPLE_COUNT)
    return weights / weights.sum()


class _Draws:
    """Draws rows from several weighted lists at once, without leaving the device."""

    def __init__(self, weights: Sequence[np.ndarray], named: NamedNetwork) -> None:
        shares = [np.cumsum(own) / own.sum() for own in weights]
        ends = np.cumsum([len(own) for own in weights])
        self.first = named.tensor(np.concatenate([[0], ends[:-1]]))[:, None]
        self.last = named.tensor(ends - 1)[:, None]
        self._cumulative = named.tensor(np.concatenate([i + s for i, s in enumerate(shares)]))

    def __call__(self, count: int, generator: torch.Generator) -> Tensor:
        """[lists, count] places in the joined lists, one from each slice of equal weight."""
        lists = len(self.first)
        like: dict[str, Any] = {"dtype": torch.float64, "device": self.first.device}
        spots = torch.arange(count, **like) + torch.rand(lists, count, generator=generator, **like)
        spots = spots / count + torch.arange(lists, **like)[:, None]
        return torch.searchsorted(self._cumulative, spots).clamp(self.first, self.last)


class _FamilyRows(NamedTuple):
    values: Tensor  # [masks, rows, C]
    targets: Tensor  # [families, rows, states], already weighted
    log_shares: Tensor  # what the network's log-probabilities should be


class LikelihoodLoss:
    """The KL divergence of the network's distributions from some families' counts, summed.

    This is the form for a GPU, in one call to the valuation. The CPU has a fused step.

    Families that share no parent share a mask, so that one row of values serves them all. Where a
    family has more distinct parent values than a batch has rows, they are drawn by weight.
    """

    def __init__(
        self,
        named: NamedNetwork,
        evidence: Evidence,
        families: Iterable[Family],
        batch_size: int,
        generator: torch.Generator,
    ) -> None:
        self.families = sorted(set(families))
        self._module, self._generator = named.module, generator
        tables = [evidence.family_counts(family) for family in self.families]
        self._rows = min(batch_size, max(len(table.counts) for table in tables))
        self._share_masks(named)

        totals = [table.counts.sum(axis=1) for table in tables]
        weights = [row_weights(table.counts) for table in tables]
        self._draws = _Draws(weights, named)
        self._weights = named.tensor(np.concatenate(weights), torch.float32)
        shares = [
            (t.counts / total[:, None]).ravel() for t, total in zip(tables, totals, strict=True)
        ]
        self._shares = named.tensor(np.concatenate(shares), torch.float32)
        self._share_starts = named.tensor(np.cumsum([0, *map(len, shares[:-1])]))[:, None, None]
        most_parents = self._parents.shape[-1]
        codes = [
            np.pad(t.parent_codes.T, [(0, 0), (0, most_parents - len(t.parent_codes))])
            for t in tables
        ]
        self._codes = named.tensor(np.concatenate(codes).astype(np.int32))
        is_whole = all(len(total) <= self._rows for total in totals)
        self._whole_batch = self._batch(draw=False) if is_whole else None

    def _share_masks(self, named: NamedNetwork) -> None:
        n, module = len(named.index), named.module
        groups: list[list[Family]] = []
        taken: list[set[tuple[bool, str]]] = []
        homes = []
        for child, parents in self.families:
            needs = {(True, child), *((False, parent) for parent in parents)}
            home = next((i for i, used in enumerate(taken) if used.isdisjoint(needs)), len(taken))
            if home == len(taken):
                groups.append([])
                taken.append(set())
            groups[home].append((child, parents))
            taken[home] |= needs
            homes.append(home)
        self._homes = named.tensor(homes)[:, None, None]
        self._masks = named.tensor(np.stack([named.adjacency(group) for group in groups]))
        wanted = named.tensor([[(True, name) in used for name in named.index] for used in taken])
        self._plan = module.likelihood_plan(self._masks, wanted=wanted)

        # A family's spare places point at a spare column.
        places = np.full((len(homes), 1, max(len(own) for _, own in self.families)), n)
        for place, (_, parents) in zip(places, self.families, strict=True):
            place[0, : len(parents)] = [named.index[parent] for parent in parents]
        self._parents = named.tensor(places)
        children = named.tensor([named.index[child] for child, _ in self.families])
        self._sizes = module.sizes[children, None, None]
        self._states = named.tensor(np.arange(module.slots.shape[1]))
        self._slots, self._absent = module.slots[children, None], self._states >= self._sizes
        self._row_numbers = named.tensor(np.arange(self._rows))

    def _batch(self, draw: bool = True) -> _FamilyRows:
        first, last = self._draws.first, self._draws.last
        listed, fits = first + self._row_numbers, last - first < self._rows
        chosen = listed.minimum(last)
        if draw:
            chosen = torch.where(fits, chosen, self._draws(self._rows, self._generator))
        weights = torch.where(fits, self._weights[chosen] * (listed <= last), 1 / self._rows)
        cells = self._share_starts + (chosen - first)[..., None] * self._sizes + self._states
        shares = self._shares[cells.masked_fill(self._absent, 0)].masked_fill(self._absent, 0)
        codes = self._codes.new_zeros(len(self._masks), self._rows, self._masks.shape[-1] + 1)
        codes[self._homes, self._row_numbers[:, None], self._parents] = self._codes[chosen]
        values = self._module.encode(codes[..., :-1])
        return _FamilyRows(values, shares * weights[..., None], shares.clamp(min=1e-30).log())

    def __call__(self) -> Tensor:
        values, targets, log_shares = self._whole_batch or self._batch()
        logits = pad(self._module.logits(values, self._masks, self._plan), (0, 1))
        rows = self._homes * self._rows + self._row_numbers[:, None]
        scores = logits.flatten().gather(0, (rows * logits.shape[-1] + self._slots).flatten())
        scores = scores.view(targets.shape).masked_fill(self._absent, -1e9)
        return (targets * (log_shares - scores.log_softmax(-1))).sum()


class MmdLoss:
    """Line 19 of Algorithm 1: the MMD from the network's samples, averaged over the data sets.

    The kernel would vanish over many variables, so each counted group of columns has its own.
    """

    def __init__(
        self,
        named: NamedNetwork,
        evidence: Evidence,
        support: Tensor,
        depth: int | None,
        batch_size: int,
        generator: torch.Generator,
    ) -> None:
        self._terms = [
            _MmdTerm(named, data_set, support, depth, batch_size, generator)
            for data_set in evidence.data_sets
        ]

    def __call__(self, mask: Tensor, rounded: bool = False) -> Tensor:
        return torch.stack([term(mask, rounded) for term in self._terms]).mean()


class _MmdTerm:
    def __init__(
        self,
        named: NamedNetwork,
        data_set: DataSet,
        support: Tensor,
        depth: int | None,
        batch_size: int,
        generator: torch.Generator,
    ) -> None:
        module = self._module = named.module
        self._rows, self._generator = batch_size, generator
        self._do = named.numbered({k: v for k, v in data_set.do.items() if k in named.index})
        self._plan = module.plan(support, depth=depth, intervened=self._do)
        bags = data_set.bags_within(named.index)
        self._draws = _Draws([bag.counts for bag in bags], named)

        owners = module.owner.tolist()
        own = [[c for c, v in enumerate(owners) if named.variables[v] in b.names] for b in bags]
        columns = np.full((len(bags), max(map(len, own))), len(owners))
        places = np.zeros_like(columns)
        for i, bag in enumerate(bags):
            columns[i, : len(own[i])] = own[i]
            places[i, : len(own[i])] = [bag.names.index(named.variables[owners[c]]) for c in own[i]]
        self._columns, self._places = named.tensor(columns), named.tensor(places)[:, None]
        self._codes = named.tensor(_padded_codes(bags))
        self._states = pad(module.state, (0, 1), value=-1)[self._columns][:, None]
        self._off = -pad(module.binary.float(), (0, 1))[self._columns][:, None]

    def __call__(self, mask: Tensor, rounded: bool) -> Tensor:
        values = self._module(
            mask,
            self._rows,
            plan=self._plan,
            do=self._do,
            rounded=rounded,
            generator=self._generator,
        )
        drawn = pad(values, (0, 1))[:, self._columns].transpose(0, 1)
        codes = self._codes[self._draws(self._rows, self._generator)]
        marked = codes.gather(2, self._places.expand(-1, self._rows, -1)) == self._states
        observed = torch.where(marked, 1, self._off)
        return mmd(drawn, observed, bandwidth=_BANDWIDTH, backend=self._module.backend).mean()


def _padded_codes(bags: Sequence[JointCounts]) -> np.ndarray:
    most = max(len(bag.names) for bag in bags)
    padded = [np.pad(bag.codes.T, [(0, 0), (0, most - len(bag.names))]) for bag in bags]
    return np.concatenate(padded).astype(np.int32)
