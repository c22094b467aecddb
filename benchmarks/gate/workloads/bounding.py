import functools

import numpy as np

import maskedncm_fast as mf
from bounding_cases import BarleyKernels
from maskedncm_fast._core.run import Run
from maskedncm_fast.data.discrete.table import load_table
from maskedncm_fast.inference.elimination import marginal
from maskedncm_fast.kernels.attention import attention_probabilities
from maskedncm_fast.kernels.attention_inputs import Prediction
from maskedncm_fast.kernels.count_cells import count_cells


@functools.cache
def barley():
    return BarleyKernels(rows=400_000)


def job(**options):
    case = barley().case
    return lambda: mf.bound(case.data, case.graph, case.truth.query, **options)


def histograms():
    codes = np.random.default_rng(0).integers(0, 10, (12, 200_000), np.uint8)
    groups = [[first, first + 1, first + 2] for first in range(10)]
    return lambda: count_cells(codes, [10] * 12, groups, None, "native")


def encoding():
    frame = barley().case.data.iloc[:, :4].astype(np.int64) + 1
    return lambda: load_table(frame, backend="native")


def elimination():
    rng = np.random.default_rng(0)
    factors = [((a, b), rng.random((6, 6))) for a in range(8) for b in range(a)]
    return lambda: marginal(factors, dict.fromkeys(range(8), 6), {0: 6}, "native")


def sampling():
    model = job(method="exact")().upper_model
    return lambda: model.sample(300_000)


def attention_tables():
    noise = np.full((len(barley().layout.sizes), 32, 2), 0.5, np.float32)
    job = Prediction(barley().network(), barley().observed.rows, noise)
    return lambda: attention_probabilities([job], Run("native"))


def many_queries():
    case = barley().case
    queries = [f"P(protein=1 | do({name}=0))" for name in case.graph.nodes[:20]]
    return lambda: mf.bound_many(case.data, case.graph, queries, method="exact")


WORKLOADS = {
    "count_cells_by_bits": lambda: barley().count,
    "count_cells_by_histogram": histograms,
    "encode_small_numbers": encoding,
    "sum_product": elimination,
    "draw_states": sampling,
    "attention_steps": lambda: barley().steps("native", 20),
    "attention_probabilities": attention_tables,
    "bound_exact": lambda: job(method="exact"),
    "bound_exact_policy": lambda: job(method="exact", search="policy"),
    "bound_attention": lambda: job(method="attention", config=mf.AttentionConfig(most_steps=100)),
    "bound_many": many_queries,
    "simulate": lambda: lambda: mf.simulate("barley", rows=100_000, min_gap=0),
}
