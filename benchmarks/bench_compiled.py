"""The kernels against `torch.compile` of their torch forms. `masked_attention` has its own row."""

from functools import partial

import numpy as np
import torch

from bounding_cases import BarleyKernels
from maskedncm_fast import ops, reference
from maskedncm_fast.reference import attention_model
from valuation_cases import barley_mask, mmd_step, torch_mmd, valuation_step


def against_compiled(compare, measure, step_of, native, plain, **timing):
    ours = step_of(partial(native, backend="native"))
    baselines = {"eager": step_of(plain), "compiled": step_of(torch.compile(plain))}
    for own, other in zip(ours(), baselines["compiled"](), strict=True):
        assert (own - other).norm() <= 2e-3 * other.norm()
    compare(f"{measure}, against `torch.compile`", ours, baselines, **timing)


def bench_acyclicity(compare):
    m = (torch.rand(48, 48, generator=torch.Generator().manual_seed(0)) / 24).requires_grad_()

    def step_of(penalty):
        return lambda: (value := penalty(m), *torch.autograd.grad(value, m))

    forms = ops.acyclicity, reference.acyclicity
    against_compiled(compare, "`acyclicity`, n = 48", step_of, *forms, repeats=20)


def bench_mmd(compare):
    step_of = partial(mmd_step, features=48)
    against_compiled(compare, "`mmd`, 48 features", step_of, ops.mmd, torch_mmd, rounds=21)


def bench_valuation(compare):
    # The compiler unrolls the rounds, so all 48 would take it minutes.
    step_of = partial(valuation_step, mask=barley_mask(soft=True), samples=250, depth=6)
    forms = ops.synchronous_valuation, reference.synchronous_valuation
    against_compiled(compare, "`synchronous_valuation`, 6 rounds", step_of, *forms, rounds=3)


def bench_attention_step(compare, monkeypatch):
    barley, compiled = BarleyKernels(rows=10**6), torch.compile(attention_model.family_logits)
    native, eager, patched = (barley.steps(b, 20) for b in ("native", "reference", "reference"))

    def run_compiled():
        with monkeypatch.context() as patch:
            patch.setattr(attention_model, "family_logits", compiled)
            return patched()

    expected = native()
    np.testing.assert_allclose([eager(), run_compiled()], [expected, expected], rtol=1e-3)
    baselines = {"eager": eager, "compiled": run_compiled}
    compare("20 fused attention steps, against `torch.compile`", native, baselines)
