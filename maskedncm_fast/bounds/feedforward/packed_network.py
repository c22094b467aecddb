"""A network's weights and its count tables, laid out for the fused step."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from scipy.special import entr

from ...inference.mechanisms import Family
from ...kernels.feedforward_steps import PackedTables
from ..evidence import Evidence
from .losses import row_weights
from .network import NamedNetwork


def _padded(width: int) -> int:
    return -(-width // 16) * 16


class PackedNetwork:
    """A copy of the weights that can matter: each MLP keeps only its possible parents' inputs."""

    def __init__(
        self, named: NamedNetwork, evidence: Evidence, parents: Mapping[str, Collection[str]]
    ) -> None:
        self._named, self._evidence, module = named, evidence, named.module
        self.units, self.layers = _padded(module.hidden[0]), len(module.hidden)
        self._first_inputs: dict[tuple[str, str], int] = {}  # by child and parent
        self._rows: dict[Family, tuple[np.ndarray, ...]] = {}
        self._arrays = [p.detach().numpy().reshape(-1) for p in (*module.weights, *module.biases)]
        # For each of the module's tensors: places in it, and the same weights' places here.
        pairs: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in self._arrays]
        self._inputs, size = np.zeros(len(named.index), np.int64), 0
        for child, variable in named.index.items():
            read: list[int] = []
            for parent in sorted(parents.get(child, ())):
                self._first_inputs[child, parent] = len(read)
                read += named.columns_of(parent)
            self._inputs[variable] = len(read)
            units = np.arange(module.hidden[0])
            for layer, weight in enumerate(module.weights):
                is_last = layer == self.layers
                outputs = (
                    np.array(named.columns_of(child)) if is_last else variable * len(units) + units
                )
                inputs = units if layer else np.array(read, np.int64)
                stride = _padded(module.states[variable]) if is_last else self.units
                rows = self.units if layer else len(read)
                here = size + stride * np.arange(rows + 1)[:, None] + np.arange(len(outputs))
                there = outputs * weight.shape[-1] + inputs[:, None]
                pairs[layer].append((there.ravel(), here[: len(inputs)].ravel()))
                pairs[len(module.weights) + layer].append((outputs, here[-1]))
                size += stride * (rows + 1)
        self._places = [[np.concatenate(side) for side in zip(*own, strict=True)] for own in pairs]
        self.state = np.zeros((3, size), np.float32)  # the values, and Adam's two moments
        for array, (there, here) in zip(self._arrays, self._places, strict=True):
            self.state[0, here] = array[there]

    def update_module(self) -> None:
        for array, (there, here) in zip(self._arrays, self._places, strict=True):
            array[there] = self.state[0].take(here)

    def tables(self, families: Sequence[Family], batch_size: int) -> PackedTables:
        """`families` are sorted, as the network's variables are."""
        module = self._named.module
        reads, *others = zip(*map(self._rows_of, families), strict=True)
        row_offsets = np.cumsum([0, *map(len, reads)])
        all_reads = np.zeros((row_offsets[-1], max(own.shape[1] for own in reads)), np.int32)
        for first, own in zip(row_offsets, reads, strict=False):
            all_reads[first : first + len(own), : own.shape[1]] = own
        children = [self._named.index[child] for child, _ in families]
        shares, entropies, cumulative = map(np.concatenate, others)
        return PackedTables(
            np.array(module.states),
            self._inputs,
            np.searchsorted(children, np.arange(len(module.states) + 1)),
            row_offsets,
            all_reads,
            shares,
            entropies,
            cumulative,
            self.units,
            self.layers,
            batch_size,
        )

    def _rows_of(self, family: Family) -> tuple[np.ndarray, ...]:
        if family not in self._rows:
            child, parents = family
            codes, counts = self._evidence.family_counts(family)
            reads = codes.T.astype(np.int32)
            for place, parent in enumerate(parents):
                first, own = self._first_inputs[child, parent] + 1, reads[:, place]
                is_binary = self._evidence.sizes[parent] == 2
                reads[:, place] = first * (2 * own - 1) if is_binary else first + own
            shares = counts / counts.sum(axis=1, keepdims=True)
            cumulative = np.cumsum(row_weights(counts))
            flat = shares.astype(np.float32).ravel()
            self._rows[family] = reads, flat, entr(shares).sum(axis=1), cumulative
        return self._rows[family]
