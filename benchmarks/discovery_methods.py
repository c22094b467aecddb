"""The methods that the discovery benchmarks compare. Each maps a table to an `Answer`."""

import contextlib
import importlib
import io
import itertools
import signal
from dataclasses import dataclass

import numpy as np
import pandas as pd

import maskedncm_fast as mf


@dataclass
class Answer:
    """Boolean matrices as [cause, effect], and the weights behind them where there are any."""

    arcs: np.ndarray
    links: np.ndarray
    weights: tuple[np.ndarray, np.ndarray] | None = None
    undirected: np.ndarray | None = None


def matrices(graph, names):
    """An undirected edge is in neither, so it scores as a missed arc."""
    arcs, links = (pd.DataFrame(False, names, names) for _ in range(2))
    for a, b in graph.directed:
        arcs.loc[a, b] = True
    for a, b in graph.bidirected:
        links.loc[a, b] = links.loc[b, a] = True
    return arcs.to_numpy(), links.to_numpy()


def by_discover(data, seed, **options):
    found = mf.discover(data, seed=seed, **options)
    weights = found.directed_weights.to_numpy(), found.bidirected_weights.to_numpy()
    return Answer(*matrices(found.graph, data.columns), weights)


def by_random_matrix(data, seed):
    size = data.shape[1]
    arcs, links = np.abs(np.random.default_rng([seed, 2]).normal(size=(2, size, size)))
    off_diagonal = ~np.eye(size, dtype=bool)
    weights = arcs * off_diagonal, (links + links.T) / 2 * off_diagonal
    return Answer(*(w >= mf.adaptive_threshold(w[off_diagonal]) for w in weights), weights)


def by_naming_every_edge(data, seed):
    everything = ~np.eye(data.shape[1], dtype=bool)
    return Answer(everything, everything)


def by_fci(data, seed):
    """Only `-->` counts as an arc. A circle leaves a hidden cause open, and counts as one."""
    from causallearn.search.ConstraintBased.FCI import fci

    marks = fci(data.to_numpy(), show_progress=False)[0].graph  # [a, b]: the mark at a
    tail, joined = marks == -1, marks != 0
    return Answer(tail & (marks.T == 1), joined & ~tail & ~tail.T)


def by_cam_uv(data, seed):
    from lingam import CAMUV

    return _from_lingam(CAMUV().fit(data.to_numpy()).adjacency_matrix_)


def by_rcd(data, seed):
    from lingam import RCD

    return _from_lingam(RCD().fit(data.to_numpy()).adjacency_matrix_)


def by_direct_lingam(data, seed):
    from lingam import DirectLiNGAM

    return _from_lingam(DirectLiNGAM().fit(data.to_numpy()).adjacency_matrix_)


def by_flop(data, seed):
    """With the penalty that its authors recommend."""
    from flopsearch import flop

    marks = flop(data.to_numpy(), 2.0, restarts=20)
    return Answer(marks == 1, np.zeros(marks.shape, dtype=bool), undirected=marks == 2)


def _from_lingam(matrix):
    return Answer(np.nan_to_num(matrix).T != 0, np.isnan(matrix))


PEERS = {
    "FCI": (by_fci, "causallearn.search.ConstraintBased.FCI"),
    "CAM-UV": (by_cam_uv, "lingam"),
    "RCD": (by_rcd, "lingam"),
    "DirectLiNGAM": (by_direct_lingam, "lingam"),
    "FLOP": (by_flop, "flopsearch"),
}


class OutOfTime(BaseException):
    """Not an Exception, which a peer might catch."""


def by_peer(data, seed, name, seconds):
    """Raises OutOfTime after this much processor time, not counting the import."""
    method, module = PEERS[name]
    importlib.import_module(module)

    def stop(*_):
        raise OutOfTime

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            return method(data, seed)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def scores(answer, truth):
    """F1 of arcs and of links, then the same with each threshold tuned on the truth."""
    own = (answer.arcs, answer.links)
    plain = [2 * (a & b).sum() / max(a.sum() + b.sum(), 1) for a, b in zip(own, truth, strict=True)]
    tuned = itertools.starmap(mf.best_threshold, zip(truth, answer.weights or (), strict=False))
    return [float(f1) for f1 in (*plain, *(f1 for _, f1 in tuned))]
