"""A mask as the list of the pairs that it leaves."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._core.errors import InputError
from ..reference.operators.listed_attention import list_pairs

_SMALL_MASK = 2**20


class Pairs(NamedTuple):
    """Rising positions in a mask of `shape`, and what each adds to its score, if anything."""

    shape: tuple[int, ...]
    positions: Tensor
    biases: Tensor | None

    def to_dense(self) -> Tensor:
        size, where = (math.prod(self.shape),), (self.positions,)
        if self.biases is None:
            blank = self.positions.new_zeros(size, dtype=torch.bool)
            return blank.index_put_(where, blank.new_ones(())).view(self.shape)
        return self.biases.new_full(size, -math.inf).index_put(where, self.biases).view(self.shape)

    def expanded(self, leading: Sequence[int]) -> "Pairs":
        """Broadcast over these leading dimensions, with every copy listed."""
        cells, masks = math.prod(self.shape[-2:]), math.prod(self.shape[:-2])
        total = len(self.positions) * math.prod(leading) // masks
        numbers = torch.arange(masks + 1, device="cpu")
        starts = torch.searchsorted(self.positions, numbers * cells)
        originals = numbers[:-1].view(self.shape[:-2]).expand(tuple(leading)).flatten()
        counts = starts.diff()[originals]
        copy = torch.repeat_interleave(counts, output_size=total)
        source = (
            torch.arange(total, device="cpu") + (starts[originals + 1] - counts.cumsum(0))[copy]
        )
        positions = self.positions[source] % cells + copy * cells
        biases = None if self.biases is None else self.biases[source]
        return Pairs((*leading, *self.shape[-2:]), positions, biases)


class AttentionMask:
    """A mask that is read once, so that each call costs only as much as the pairs that it leaves.

    Both attention functions take it, and so do torch's layers under `accelerate()`. It is a copy:
    later changes to the tensor do not reach it.

    Args:
        mask: One of three things, with queries and keys as the last two dimensions.
            A dense tensor: true lets a query read a key, and a floating-point number is added to
            the score, where minus infinity masks the pair out.
            A sparse tensor: the same for its stored entries. The others are masked out.
            A `Graph`: its tokens follow `graph.nodes`, and each reads itself, its parents, and its
            neighbours across undirected and bidirected edges.
    """

    def __init__(self, mask: Any) -> None:
        if torch.is_inference_mode_enabled():
            # Tensors made in that mode could not be saved for the backward pass of a later call.
            with torch.inference_mode(False), torch.no_grad():
                self._read(mask)
        else:
            self._read(mask)

    def _read(self, mask: Any) -> None:
        if isinstance(mask, AttentionMask):
            self._pairs: Pairs = mask._pairs
        elif isinstance(mask, Tensor):
            self._pairs = _pairs_of_tensor(materialised(mask, torch.device("cpu")))
        elif hasattr(mask, "bidirected"):  # `graphs` lies above this layer
            self._pairs = _pairs_of_graph(mask)
        else:
            raise InputError(
                f"`mask` must be a tensor or a Graph, not {type(mask).__name__}. Convert it with "
                "`torch.as_tensor(mask)` or `read_graph(mask)`."
            )
        # The dense form is kept wherever a call is likely to need it.
        size, positions = math.prod(self.shape), self._pairs.positions
        is_wanted = size <= max(_SMALL_MASK, 50 * len(positions)) or not positions.is_cpu
        self._dense = self._pairs.to_dense() if is_wanted else None

    @property
    def shape(self) -> torch.Size:
        return torch.Size(self._pairs.shape)

    def to_dense(self) -> Tensor:
        """The tensor that torch's `scaled_dot_product_attention` would take in its place."""
        return self._pairs.to_dense()

    def __repr__(self) -> str:
        return f"AttentionMask(shape={self._pairs.shape}, pairs={len(self._pairs.positions)})"

    def _dense_on(self, device: torch.device) -> Tensor:
        return (self.to_dense() if self._dense is None else self._dense).to(device)


def materialised(mask: Any, device: torch.device) -> Any:
    """The plain tensor that a mask stands for. The storage of torch's causal masks is not set."""
    if isinstance(mask, AttentionMask):
        return mask._dense_on(device)
    # Importing their class, CausalBias, would take a second.
    return mask._materialize(device) if hasattr(mask, "_materialize") else mask


def check_mask_type(mask: Tensor) -> None:
    if mask.dtype != torch.bool and not mask.is_floating_point():
        raise InputError(
            f"`mask` holds {mask.dtype}. Pass `mask.bool()` to say which keys each query reads, "
            "or floating-point numbers to add to the scores."
        )


def _pairs_of_tensor(mask: Tensor) -> Pairs:
    check_mask_type(mask)
    if mask.is_nested or mask.is_meta or mask.ndim < 2:
        raise InputError(
            "`mask` must hold values in the shape [..., queries, keys]. It cannot be a nested "
            "tensor or a meta tensor, or have fewer than two dimensions."
        )
    if mask.layout == torch.strided:
        positions = list_pairs(mask)
        values = mask.take(positions)
    else:
        entries = mask.to_sparse_coo().coalesce()
        indices, values = entries.indices(), entries.values()
        extents = indices.new_tensor(mask.shape[: len(indices)])
        if ((indices < 0) | (indices >= extents[:, None])).any():
            raise InputError(f"`mask` stores an entry outside its shape, {list(mask.shape)}.")
        steps = [math.prod(mask.shape[axis + 1 :]) for axis in range(len(indices))]
        starts = (indices * indices.new_tensor(steps)[:, None]).sum(0)
        # Each stored entry of a hybrid tensor is a dense run.
        run = torch.arange(math.prod(values.shape[1:]), device=mask.device)
        readable = list_pairs(values)
        positions, values = (starts[:, None] + run).take(readable), values.take(readable)
    return Pairs(tuple(mask.shape), positions, None if mask.dtype == torch.bool else values)


def _pairs_of_graph(graph: Any) -> Pairs:
    n, token = len(graph.nodes), {node: index for index, node in enumerate(graph.nodes)}
    mutual = [*graph.undirected, *graph.bidirected]
    flows = [*((node, node) for node in token), *graph.directed, *mutual]
    flows += [(b, a) for a, b in mutual]
    positions = sorted({token[reader] * n + token[source] for source, reader in flows})
    return Pairs((n, n), torch.tensor(positions, dtype=torch.int64), None)
