"""The bounding kernels against the machine's limits, and on two threads against one."""

import numpy as np
import pytest
import torch

import harness
import maskedncm_fast as mf
from bounding_cases import BarleyKernels
from maskedncm_fast import _native
from maskedncm_fast.data.contingency import count_cells
from maskedncm_fast.inference.sampling import ancestral_order


@pytest.fixture(scope="module")
def barley():
    return BarleyKernels(rows=10**6)


def bench_fused_step_against_the_product_rate(barley, benchmark):
    def aligned(*shape):
        return torch.rand(shape)

    small, large = (aligned(96, 64), aligned(64, 64), aligned(96, 64)), aligned(1024, 1024)
    products = {
        "our product": (
            lambda: _native.call("probe_gemm", *small, 96, 64, 64, 2000),
            2000 * 2 * 96 * 64**2,
        ),
        "torch.mm": (lambda: large @ large, 2 * 1024**3),
    }
    run = barley.steps("native", 100)
    with harness.threads(1):
        own, times = harness.interleave(benchmark, run, {n: p[0] for n, p in products.items()}, 15)
    limit = max(products[name][1] / seconds for name, seconds in times.items())
    rate = 100 * barley.step_flops() / own
    harness.report(
        "The fused attention step, as a share of one core's matrix-product rate",
        100 * rate / limit,
        at_least=50,
        unit="%",
        detail=f"{harness.duration(own / 100)}: {rate / 1e9:.1f} of {limit / 1e9:.1f} GFLOP/s",
    )


def bench_counting_against_the_memory_bandwidth(barley, benchmark):
    # Both sides take turns over 384 MB, so that neither finds its input in cache.
    copies = [np.stack(barley.table.codes) for _ in range(8)]
    sizes, groups = [2] * 48, barley.groups
    native = count_cells(copies[0], sizes, groups, None, "native")
    np.testing.assert_equal(native, count_cells(copies[0], sizes, groups, None, "reference"))
    own, times = harness.interleave(
        benchmark,
        lambda: [count_cells(codes, sizes, groups, None, "native") for codes in copies],
        {"read": lambda: [_native.call("probe_read", codes) for codes in copies]},
        15,
    )
    gigabytes = 8 * copies[0].nbytes / 1e9
    rates = f"{gigabytes / own:.1f} of {gigabytes / times['read']:.1f} GB/s"
    harness.report(
        "Counting Barley's 10^6 rows, as a share of the memory bandwidth",
        100 * times["read"] / own,
        at_least=50,
        unit="%",
        detail=f"{harness.duration(own / 8)}: {rates}",
    )


@pytest.mark.parametrize("work", ["the attention job", "the fused step", "counting"])
def bench_two_threads_against_one(barley, compare, work):
    case = barley.case
    run = {
        "the attention job": lambda: mf.bound(
            case.data, case.graph, case.truth.query, method="attention"
        ),
        "the fused step": barley.steps("native", 100),
        "counting": barley.count,
    }[work]

    def on(count):
        with harness.threads(count):
            run()

    target = None if work == "the fused step" else 1.7
    compare(
        f"Two threads against one: {work}",
        lambda: on(2),
        {"one": lambda: on(1)},
        at_least=target,
        rounds=15,
    )


def bench_sampling_against_numpy(barley, compare):
    case = barley.case
    model = mf.bound(case.data, case.graph, case.truth.query, method="exact").upper_model
    order, rng = ancestral_order(model.parents, model.nodes), np.random.default_rng(0)
    ones = {
        n: model.mechanisms.table((n, model.parents[n]))[:, 1].astype(np.float32) for n in order
    }

    def in_numpy():
        # In blocks of rows, so that every temporary stays in cache and needs no new pages.
        codes, block = np.empty((len(order), 10**6), np.uint8), 25_000
        for first in range(0, 10**6, block):
            columns = dict(zip(order, codes[:, first : first + block], strict=True))
            for name in order:
                row = np.zeros(block, np.uint8)
                for parent in model.parents[name]:
                    row += row
                    row += columns[parent]
                chances = ones[name].take(row, mode="clip")
                np.less(rng.random(block, np.float32), chances, out=columns[name].view(bool))
        return dict(zip(order, codes, strict=True))

    ours = model.sample(10**6)
    assert all(
        abs(ours[name].mean() - column.mean()) < 0.004 for name, column in in_numpy().items()
    )
    compare(
        "Sampling 10^6 Barley rows from count tables, against vectorised NumPy",
        lambda: model.sample(10**6),
        {"NumPy": in_numpy},
        at_least=10,
    )
