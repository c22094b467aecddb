"""The kernels against the machine's limits, and on two threads against one."""

from functools import partial

import numpy as np
import pytest
import torch

import harness
import maskedncm_fast as mf
from attention_cases import forward_and_backward
from bounding_cases import BarleyKernels
from maskedncm_fast import _native, ops
from maskedncm_fast.data.discrete.table import load_table
from maskedncm_fast.kernels.count_cells import count_cells
from valuation_cases import barley_mask, mmd_step, valuation_step


@pytest.fixture(scope="module")
def barley():
    return BarleyKernels(rows=10**6)


def small_products():
    """Returns its number of operations."""
    return _native.call("probe_products", 2000)


def fused_step(barley):
    return barley.steps("native", 100), 100 * barley.step_flops()


def valuation(_):
    # Only the hidden-to-hidden products are counted: forward, again in backward, and two gradients.
    mask = barley_mask(soft=True)
    operations = ops.ValuationPlan(mask).evaluations * 256 * 4 * 2 * 128**2
    return valuation_step(ops.synchronous_valuation, mask, samples=256), operations


def mmd(_):
    # Each distinct pair's distance, and the pull on each of x's points from all the points.
    return mmd_step(ops.mmd, 48, points=2000), (4000**2 / 2 + 2000 * 4000) * 2 * 48


def dense_attention(_):
    # Two products forward, and five backward, one of which repeats the scores.
    mask = torch.ones(512, 512, dtype=torch.bool)
    run = forward_and_backward(ops.masked_attention, mask, batch=16, width=64)
    return run, 16 * 7 * 2 * 512**2 * 64


@pytest.mark.parametrize(
    ("name", "prepare", "at_least"),
    [
        ("The fused attention step", fused_step, 50),
        ("`synchronous_valuation`", valuation, 60),
        ("`mmd` on 48 features", mmd, None),
        ("`masked_attention` on a full mask", dense_attention, None),
    ],
)
def bench_share_of_the_product_rate(barley, benchmark, name, prepare, at_least):
    (run, operations), large = prepare(barley), torch.rand(1024, 1024)
    products = {"ours": (small_products, small_products()), "torch": (lambda: large @ large, 2**31)}
    with harness.threads(1):
        own, times = harness.interleave(benchmark, run, {n: p[0] for n, p in products.items()}, 15)
    rate, limit = operations / own, max(products[n][1] / seconds for n, seconds in times.items())
    harness.report(
        f"{name}, as a share of one core's matrix-product rate",
        100 * rate / limit,
        at_least=at_least,
        unit="%",
        detail=f"{rate / 1e9:.1f} of {limit / 1e9:.1f} GFLOP/s",
    )


def counting(barley):
    copies = [np.stack(barley.table.codes) for _ in range(8)]
    count = partial(count_cells, sizes=[2] * 48, groups=barley.groups, weights=None)
    np.testing.assert_equal(*(count(copies[0], backend=b) for b in ("native", "reference")))
    return lambda: [count(codes, backend="native") for codes in copies], copies


def encoding(barley):
    frame = barley.case.data.astype(np.int64)
    np.testing.assert_equal(load_table(frame, backend="native").codes, barley.table.codes)
    columns = [column.to_numpy().view(np.uint8) for _, column in frame.items()]
    return partial(load_table, frame, backend="native"), columns


@pytest.mark.parametrize(
    ("name", "prepare", "at_least"),
    [("Counting Barley's 10^6 rows", counting, 50), ("Encoding them from int64", encoding, None)],
)
def bench_share_of_the_memory_bandwidth(barley, benchmark, name, prepare, at_least):
    # Both sides take turns over 384 MB, so that neither finds its input in cache.
    run, inputs = prepare(barley)
    read = {"read": lambda: [_native.call("probe_read", array) for array in inputs]}
    own, times = harness.interleave(benchmark, run, read, 15)
    gigabytes = sum(array.nbytes for array in inputs) / 1e9
    harness.report(
        f"{name}, as a share of the memory bandwidth",
        100 * times["read"] / own,
        at_least=at_least,
        unit="%",
        detail=f"{gigabytes / own:.1f} of {gigabytes / times['read']:.1f} GB/s",
    )


def attention_job(barley):
    case = barley.case
    return partial(mf.bound, case.data, case.graph, case.truth.query, method="attention")


def bare_read(barley):
    return partial(_native.call, "probe_read", np.stack(barley.table.codes))


def soft_valuation(_):
    return valuation_step(ops.synchronous_valuation, barley_mask(soft=True), samples=512)


@pytest.mark.parametrize(
    ("name", "prepare", "rounds", "at_least"),
    [
        ("the attention job", attention_job, 31, 1.7),
        ("the fused step", lambda barley: barley.steps("native", 100), 61, None),
        ("counting", lambda barley: barley.count, 201, 1.7),
        ("only reading what is counted", bare_read, 201, None),
        ("`synchronous_valuation`", soft_valuation, 11, 1.7),
        ("`mmd`", lambda _: mmd_step(ops.mmd, 48, points=4000), 31, 1.7),
    ],
    ids=["job", "step", "counting", "read", "valuation", "mmd"],
)
def bench_two_threads_against_one(barley, benchmark, name, prepare, rounds, at_least):
    run = prepare(barley)

    def on(count, work=run):
        with harness.threads(count):
            work()

    baselines = {
        # What the machine gives a second thread just now, on work that shares nothing.
        "in turn": partial(on, 1, small_products),
        "together": partial(on, 2, small_products),
        "warm-up": partial(on, 2),  # so that each timed run follows one on the same data
        "one": partial(on, 1),
    }
    two, times = harness.interleave(benchmark, partial(on, 2), baselines, rounds)
    harness.report(
        f"Two threads against one: {name}",
        times["one"] / two,
        at_least=at_least,
        unit="x",
        detail=f"{harness.duration(two)}; one {harness.duration(times['one'])}; "
        f"bare products gain {times['in turn'] / times['together']:.2f}x",
    )
