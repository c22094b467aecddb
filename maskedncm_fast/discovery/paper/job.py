"""G-ADMG-CL as published: Algorithm 1, with Algorithm 4 to turn its matrices into a graph."""

from collections.abc import Sequence

import networkx as nx
import numpy as np
import pandas as pd
import torch

from ..._core.errors import InputError, WarningLog, listing
from ..._core.run import Run
from ..._core.torch_modes import plain_torch
from ...data.numeric.table import NumericTable
from ...graphs.graph import Edge, Graph
from ...models.dual_latent.config import PaperConfig
from ...models.dual_latent.network import BLOCK_ROWS, DualLatentVAE
from ...models.dual_latent.training import build_vae, train_vae
from ..options import DiscoveryOptions
from ..result import Epoch, edge_table, labelled_weights
from .result import PaperStructure, in_own_units
from .thresholds import adaptive_threshold

CONFIG_CLASS = PaperConfig
_LEAST_ROWS = 20
_AT_CHANCE = (
    "method='paper' follows the published algorithm, whose graphs scored no better than a random "
    "matrix in our benchmark: nothing ties a latent coordinate to a column. Do not read these "
    "edges as causes. Use the default, method='structural'."
)


def learn(
    table: NumericTable,
    config: PaperConfig,
    options: DiscoveryOptions,
    run: Run,
    warnings: WarningLog,
) -> PaperStructure:
    variables, callback = len(table.columns), options.callback
    table.require_rows(max(_LEAST_ROWS, variables + 1), "the VAE")
    if config.latent_size is not None and config.latent_size < variables:
        raise InputError(
            f"`latent_size` is {config.latent_size}, but the graph is read from that many rows of "
            f"the trainable matrices and the data has {variables} columns. Raise it."
        )
    warnings.add(_AT_CHANCE)
    if unordered := [column.name for column in table.columns if column.kind == "categorical"]:
        warnings.add(
            f"The VAE models numbers, so the labels of {listing(unordered)} were numbered in "
            "sorted order. The default method takes them as categories."
        )
    model = build_vae(variables, config, run, warnings)

    def report(number: int, losses: dict[str, float]) -> None:
        if callback is not None:
            callback(Epoch(number, losses, *_labelled(model, table)))

    data = _standardised(table)
    history = train_vae(model, data, config, run, None if callback is None else report)
    for block in data.split(BLOCK_ROWS):
        with plain_torch(run.device), torch.no_grad():
            decoded = model(block.to(run.device)).reconstruction
        block.copy_(decoded)

    arcs, confounding = _weights(model, variables)
    cuts = _threshold(arcs, config), _threshold(confounding, config)
    graph = Graph(
        table.given_order,
        directed=_without_cycles(_strongest_first(arcs, cuts[0], table.names)),
        bidirected=_strongest_first(confounding, cuts[1], table.names),
    )
    directed_weights, bidirected_weights = _labelled(model, table)
    return PaperStructure(
        graph=graph,
        directed_weights=directed_weights,
        bidirected_weights=bidirected_weights,
        edges=edge_table(graph, directed_weights, bidirected_weights),
        history=history,
        rows=table.rows,
        dropped_rows=table.dropped_rows,
        method="paper",
        config=config,
        backend=run.backend,
        device=run.device,
        warnings=tuple(warnings),
        model=model,
        columns=table.columns,
        reconstruction=in_own_units(data.numpy(), table.columns, table.given_order),
        directed_threshold=cuts[0],
        bidirected_threshold=cuts[1],
    )


def _standardised(table: NumericTable) -> torch.Tensor:
    means = np.array([column.mean for column in table.columns])
    scales = np.array([column.scale for column in table.columns])
    values, start = np.empty((table.rows, len(means)), dtype=np.float32), 0
    for chunk in table.chunks():
        values[start : start + len(chunk)] = (chunk - means) / scales
        start += len(chunk)
    return torch.from_numpy(values)


def _weights(model: DualLatentVAE, variables: int) -> tuple[np.ndarray, np.ndarray]:
    """The sizes in each matrix's top-left block, with no diagonal, and the second symmetric."""
    arcs, confounding = (
        matrix.detach()[:variables, :variables].abs().double().fill_diagonal_(0).cpu().numpy()
        for matrix in (model.directed, model.bidirected)
    )
    return arcs, (confounding + confounding.T) / 2


def _labelled(model: DualLatentVAE, table: NumericTable) -> tuple[pd.DataFrame, pd.DataFrame]:
    arcs, confounding = _weights(model, len(table.columns))
    return (
        labelled_weights(arcs, table.names, table.given_order),
        labelled_weights(confounding, table.names, table.given_order),
    )


def _threshold(weights: np.ndarray, config: PaperConfig) -> float:
    if config.threshold is not None:
        return float(config.threshold)
    pairs = weights[~np.eye(len(weights), dtype=bool)]
    return adaptive_threshold(pairs, spread=config.spread_threshold, scale=config.threshold_scale)


def _strongest_first(weights: np.ndarray, cut: float, names: Sequence[str]) -> list[Edge]:
    pairs = np.argwhere((weights >= cut) & (weights > 0))
    return [(names[a], names[b]) for a, b in sorted(pairs, key=lambda pair: -weights[tuple(pair)])]


def _without_cycles(arcs: list[Edge]) -> list[Edge]:
    """Equation 7 can be zero on a signed matrix with cycles, so they have to be broken here."""
    dag = nx.DiGraph()
    for cause, effect in arcs:
        dag.add_nodes_from((cause, effect))
        if not nx.has_path(dag, effect, cause):
            dag.add_edge(cause, effect)
    return list(dag.edges)
