"""Data sets that the bounding benchmarks share."""

import itertools

import numpy as np
import pandas as pd

import maskedncm_fast as mf
from maskedncm_fast._core.run import Run
from maskedncm_fast.bounds.attention.family_rows import FamilyRows
from maskedncm_fast.bounds.attention.method import families_of
from maskedncm_fast.bounds.study import Problem, Study
from maskedncm_fast.data.discrete.counts import count_table
from maskedncm_fast.data.discrete.table import load_table
from maskedncm_fast.inference.members import DagClass
from maskedncm_fast.inference.query_text import as_query
from maskedncm_fast.kernels.attention import attention_steps
from maskedncm_fast.kernels.attention_inputs import FlatNetwork, Steps
from maskedncm_fast.kernels.count_cells import count_cells
from maskedncm_fast.models.attention.initial_weights import initial_weights


def confounded(seed, rows=10_000, confounders=14, strength=0.5):
    """(data, DAG, the true P(y=1 | do(x=1))), with logistic mechanisms for x and y."""
    rng = np.random.default_rng(seed)
    on_x = rng.normal(0, strength, confounders)
    on_y = np.abs(rng.normal(0, strength, confounders)) * np.sign(on_x)  # so that the bias adds up

    def chance(score):
        return 1 / (1 + np.exp(-score))

    z = rng.integers(0, 2, (rows, confounders))
    x = rng.random(rows) < chance((2 * z - 1) @ on_x)
    y = rng.random(rows) < chance((2 * z - 1) @ on_y + 2 * x - 1)
    names = [f"z{i}" for i in range(confounders)]
    data = pd.DataFrame(z, columns=names).assign(x=x.astype(int), y=y.astype(int))
    arcs = [("x", "y"), *itertools.product(names, "xy")]
    everyone = np.array(list(itertools.product([-1, 1], repeat=confounders)))
    return data, mf.Graph(data.columns, arcs), chance(everyone @ on_y + 1).mean()


def chain(nodes, rows, seed=0):
    """(data, class) of a binary chain whose links are strong, so that effects travel."""
    rng = np.random.default_rng(seed)
    codes = np.empty((nodes, rows), np.int8)
    codes[0] = rng.random(rows) < 0.5
    for node in range(1, nodes):
        ones = np.array([rng.uniform(0.02, 0.2), rng.uniform(0.8, 0.98)], np.float32)
        codes[node] = rng.random(rows, np.float32) < ones[codes[node - 1]]
    names = [f"v{node}" for node in range(nodes)]
    data = pd.DataFrame(codes.T, columns=names, copy=False)
    return data, mf.Graph(names, undirected=itertools.pairwise(names))


def clique(nodes, rows, seed=0):
    """(data, class) of binary variables that are all joined, with logistic mechanisms."""
    rng = np.random.default_rng(seed)
    signs = np.empty((nodes, rows))
    for node in range(nodes):
        score = rng.normal(0, 1.5 / np.sqrt(node + 1), node) @ signs[:node]
        signs[node] = np.where(rng.logistic(size=rows) < score, 1, -1)
    names = [f"v{node}" for node in range(nodes)]
    data = pd.DataFrame(signs.T > 0, columns=names).astype(np.int8)
    return data, mf.Graph(names, undirected=itertools.combinations(names, 2))


def sparse_class(nodes, seed=0):
    """A random DAG in which each node has one or two parents among the fifty before it."""
    rng = np.random.default_rng(seed)
    arcs = [
        (f"v{parent}", f"v{node}")
        for node in range(1, nodes)
        for parent in rng.integers(max(node - 50, 0), node, 1 + (rng.random() < 0.3))
    ]
    return mf.Graph([f"v{node}" for node in range(nodes)], arcs)


class BarleyKernels:
    """The inputs that the Barley job gives to its counting and training kernels."""

    def __init__(self, rows):
        self.case = case = mf.simulate("barley", rows=rows, min_gap=0)
        dag_class = DagClass(case.graph)
        self.table = load_table(case.data, backend="native")
        counts = count_table(self.table, dag_class.bags(), "native")
        self.groups = [[self.table.names.index(name) for name in bag.names] for bag in counts.bags]
        problem = Problem(
            Study(dag_class, counts, Run("native", "cpu", 0, False)), as_query(case.truth.query)
        )
        families = sorted(families_of(problem, problem.members("enumerate", 12)))
        self.layout = FamilyRows(
            counts, sorted({n for child, parents in families for n in (child, *parents)})
        )
        self.observed = self.layout.observed(families, 512)
        self.architecture = mf.models.AttentionNCM(self.layout.sizes).architecture
        self.weights = initial_weights(self.architecture, 0)

    def count(self):
        return count_cells(self.table.codes, [2] * 48, self.groups, None, "native")

    def network(self):
        return FlatNetwork(self.architecture, self.weights)

    def step_job(self, count):
        rows = len(self.observed.totals)
        noise = np.random.default_rng(0).random((count, len(self.layout.sizes), 1, 2), np.float32)
        batch = np.arange(rows), np.full(rows, 1 / rows, np.float32)
        optimiser = (0.9, 0.95, 1e-8, 0.0), np.full(count, 1e-3), np.ones(count)
        return Steps(
            self.network(), self.observed.rows, self.observed.targets, *batch, noise, *optimiser
        )

    def steps(self, backend, count):
        """A call that takes `count` more training steps, and returns their losses."""
        job = self.step_job(count)
        return lambda: attention_steps([job], Run(backend))[0]

    def step_flops(self):
        """Of the blocks' matrix products alone, forward and backward."""
        model = self.architecture
        square, rest = model.width**2, model.width * (model.width + 2 * model.hidden)
        row = model.blocks * rest + (model.blocks - 1) * 3 * square
        value_token = (model.blocks - 1) * rest + model.blocks * 2 * square
        rows, sizes = len(self.observed.totals), self.layout.sizes
        return 6 * (rows * row + len(sizes) * 3 * square + sum(sizes) * value_token)
