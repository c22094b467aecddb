"""What notears.py and dagma.py share: simulated data, and a timed comparison of two penalties."""

import argparse
import time

import numpy as np


def simulate(nodes, rows, seed):
    """(the covariance of a linear Gaussian model's samples, its arcs), with two arcs a node."""
    rng = np.random.default_rng(seed)
    arcs = np.triu(rng.random((nodes, nodes)) < 4 / (nodes - 1), 1)
    order = rng.permutation(nodes)
    arcs = arcs[np.ix_(order, order)]
    weights = arcs * rng.uniform(0.5, 2, arcs.shape) * rng.choice([-1, 1], arcs.shape)
    samples = rng.normal(size=(rows, nodes)) @ np.linalg.inv(np.eye(nodes) - weights)
    return np.cov(samples.T, bias=True), arcs


def least_squares(weights, covariance):
    """Half the mean squared residual, and its gradient."""
    residual = np.eye(len(weights)) - weights
    slope = covariance @ residual
    return (residual * slope).sum() / 2, -slope


def compare(search, penalties, description):
    """Runs the whole search once with each penalty, and prints its time and its mistakes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--nodes", type=int, default=30)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    covariance, arcs = simulate(options.nodes, options.rows, options.seed)
    for name, penalty in penalties.items():
        start, processor_start = time.perf_counter(), time.process_time()
        weights, steps = search(covariance, penalty)
        seconds, processor = time.perf_counter() - start, time.process_time() - processor_start
        found = np.abs(weights) > 0.3
        print(
            f"{name}: {seconds:.2f} s ({processor:.2f} s of processor time), {steps:,} steps, "
            f"{(found & arcs).sum()} of {arcs.sum()} arcs found, {(found & ~arcs).sum()} false"
        )
