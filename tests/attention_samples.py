"""Small attention networks, and rows for their kernels."""

import numpy as np
import torch

import maskedncm_fast as mf
from maskedncm_fast._core.ragged import ragged
from maskedncm_fast.kernels.attention_inputs import FlatNetwork, ParentRows, Steps, Targets

STATES = [2, 5, 1, 3, 2]
MASK = torch.tensor([[0, 1, 1, 1, 0], [0, 0, 0, 1, 0], [0, 0, 0, 1, 0], [0] * 5, [0] * 5]).bool()
SHAPES = [
    {"heads": 1},
    {"heads": 4},
    {"heads": 2},
    {"heads": 8},
    {"heads": 16},
    {"width": 48, "heads": 3, "blocks": 1},
    {"width": 48, "heads": 4, "blocks": 3, "hidden": 16, "noise_size": 3, "noise_width": 5},
    {"width": 16, "heads": 1, "blocks": 1},
]


def shaken(states=STATES, **shape):
    """A network with no parameter left at zero or one, where a fault could hide."""
    network, generator = mf.models.AttentionNCM(states, **shape), torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.2 * torch.randn(parameter.shape, generator=generator)
    return network


def random_values(rows):
    return torch.from_numpy(np.random.default_rng(rows).integers(0, STATES, (rows, len(STATES))))


def as_rows(values):
    """Each cell of the table as one row for the kernels."""
    first = np.cumsum([0, *STATES])[:-1]
    tokens = [(first + row)[MASK[:, v].numpy()] for row in values.numpy() for v in range(5)]
    offsets = np.cumsum([0, *map(len, tokens)])
    rows = ParentRows(np.tile(np.arange(5), len(values)), offsets, np.concatenate(tokens))
    return rows, Targets(
        np.arange(len(tokens) + 1), values.numpy().ravel(), np.ones(len(tokens), "f4")
    )


def flat(network):
    weights = {name: weight.detach().numpy() for name, weight in network.named_parameters()}
    return FlatNetwork(network.architecture, weights)


def steps_of(network, rows, batches, noise, optimiser, rates, average_share=1.0):
    """With equal weights. `rows` is what `as_rows` gives."""
    weights = np.full(batches.shape[-1], 1 / batches.shape[-1], np.float32)
    shares = np.full(len(rates), average_share)
    return Steps(network, *rows, batches, weights, noise, optimiser, rates, shares)


def random_rows(seed, count=70, states=(67, 1, 9, 2, 17, 30)):
    """(rows, targets, states), with any number of parents and of observed states in a row."""
    rng = np.random.default_rng(seed)
    variables = rng.integers(len(states), size=count)
    parents = [rng.choice(sum(states), rng.integers(7), replace=False).tolist() for _ in variables]
    seen = [rng.permutation(states[v])[: rng.integers(1, 9)].tolist() for v in variables]
    shares = np.concatenate([rng.dirichlet(np.ones(len(own))) for own in seen], dtype=np.float32)
    return ParentRows(variables, *ragged(parents)), Targets(*ragged(seen), shares), states
