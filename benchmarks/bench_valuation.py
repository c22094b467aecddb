from functools import partial

import pytest

import harness
from maskedncm_fast import ops, reference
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
