from functools import partial

import pytest
import torch

import harness
from maskedncm_fast import _native, ops, reference
from valuation_cases import barley_mask, mmd_step, torch_mmd, valuation_step

native = partial(ops.synchronous_valuation, backend="native")


def _assert_agree(got, want):
    # By norm, because a unit within rounding of zero may fall on either side of its ReLU.
    for ours, theirs in zip(got, want, strict=True):
        assert (ours - theirs).norm() <= 2e-3 * theirs.norm()


@pytest.mark.parametrize(("kind", "at_least"), [("soft", 5), ("hard", 40)])
def bench_against_the_torch_loop(compare, kind, at_least):
    mask = barley_mask(kind == "soft")
    both = native, reference.synchronous_valuation
    _assert_agree(*(valuation_step(f, mask, samples=70)() for f in both))
    ours, theirs = (valuation_step(f, mask) for f in both)
    ours()
    measure = f"`synchronous_valuation`, forward and backward, Barley's {kind} mask, 1,000 samples"
    baselines = {"batched torch loop": theirs}
    compare(measure, ours, baselines, at_least=at_least, rounds=3, warm_up=False)


def bench_share_of_the_product_rate(benchmark):
    mask, hidden = barley_mask(soft=True), 128
    a, b, c = torch.rand(96, 64), torch.rand(64, 64), torch.empty(96, 64)
    square = torch.rand(1024, 1024)
    products = {
        "torch.mm": lambda: [square @ square for _ in range(4)],
        "micro-kernel": lambda: _native.call("probe_gemm", a, b, c, 96, 64, 64, 10_923),
    }
    with harness.threads(1):
        own, others = harness.interleave(benchmark, valuation_step(native, mask), products, 3)
    peak = 4 * 2 * 1024**3 / min(others.values()) / 1e9
    # Only the hidden-to-hidden products are counted: forward, again in backward, and two gradients.
    rate = ops.ValuationPlan(mask).evaluations * 1000 * 4 * 2 * hidden**2 / own / 1e9
    harness.report(
        "`synchronous_valuation`, share of a core's matrix-product rate",
        100 * rate / peak,
        at_least=60,
        unit="%",
        detail=f"{rate:.0f} of {peak:.0f} GFLOP/s; a quarter of the work recomputes hidden layers",
    )


@pytest.mark.parametrize("name", ["synchronous_valuation", "mmd"])
def bench_two_threads(benchmark, name):
    if name == "mmd":
        step = mmd_step(ops.mmd, 48, points=4000)
    else:
        step = valuation_step(native, barley_mask(soft=True), samples=512)

    def on(count):
        with harness.threads(count):
            step()

    two, others = harness.interleave(benchmark, partial(on, 2), {"one": partial(on, 1)}, 7)
    detail = f"{harness.duration(two)}; one {harness.duration(others['one'])}"
    measure = f"Two threads against one: `{name}`"
    harness.report(measure, others["one"] / two, at_least=1.7, unit="x", detail=detail)


@pytest.mark.parametrize("features", [4, 48])
def bench_mmd(compare, features):
    ours = mmd_step(partial(ops.mmd, backend="native"), features)
    theirs = mmd_step(torch_mmd, features)
    _assert_agree(ours(), theirs())
    measure = f"`mmd`, forward and backward, 1,000 x 1,000, {features} features"
    compare(measure, ours, {"torch": theirs}, at_least=3, rounds=21)


def bench_memory_on_andes(public_data):
    grown = harness.peak_megabytes(
        "from valuation_cases import class_mask, valuation_step\n"
        f"graph = mf.read_graph({str(public_data.resolve() / 'networks/andes.bif.gz')!r}).cpdag()\n"
        "step = valuation_step(mf.ops.synchronous_valuation, class_mask(graph))",
        "assert all(tensor.isfinite().all() for tensor in step())",
    )
    harness.report(
        "`synchronous_valuation`, memory with its backward, Andes's soft mask, 1,000 samples",
        grown,
        at_most=500,
        unit=" MB",
        detail="peak resident memory beyond the inputs, gradients included",
    )
