"""Each CUDA kernel against the float64 reference, gradients included, at awkward sizes."""

import math
import sys
from functools import partial

import pytest
import torch

from maskedncm_fast import ops
from maskedncm_fast._valuation.plan import ValuationPlan
from maskedncm_fast.ops._cuda import synchronous_valuation as cuda_valuation
from maskedncm_fast.ops._cuda.self_check import Case, mismatch, outcomes

F32, F64 = torch.float32, torch.float64


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_parity(device, dtype, run, *inputs):
    assert mismatch(Case(run, list(inputs)), device, dtype) is None


@pytest.mark.parametrize(
    ("queries", "keys", "width", "value_width", "bias_shape", "dtype"),
    [
        (1, 2, 1, 1, (1, 2), F32),
        (31, 33, 32, 32, (31, 33), F32),
        (33, 70, 5, 9, (2, 1, 33, 70), F64),
        (7, 32, 16, 3, (3, 7, 32), F32),
        (5, 9, 127, 128, (2, 3, 1, 9), F32),
        (6, 11, 12, 12, (2, 3, 6, 11), F64),
    ],
)
def test_attention(device, queries, keys, width, value_width, bias_shape, dtype):
    shapes = [(queries, width), (keys, width), (keys, value_width)]
    bias = torch.randn(bias_shape)
    bias[torch.rand(bias_shape) > 3 / keys] = -math.inf  # which leaves some rows empty
    inputs = [torch.randn(2, 3, *shape) for shape in shapes]
    assert_parity(device, dtype, ops.masked_attention, *inputs, bias)


def test_attention_with_a_gate_on_misaligned_tensors(device):
    def run(flat, gate, backend):
        q, k, v = flat[1:].view(3, 1, 2, 35, 8)
        return ops.masked_attention(q, k, v, gate=gate.tril(), scale=3.0, backend=backend)

    assert_parity(device, F32, run, torch.randn(1 + 3 * 2 * 35 * 8), torch.rand(35, 35))


def test_attention_ignores_what_is_masked_out(device):
    q, k, v = torch.randn(3, 1, 2, 12, 8)
    mask = torch.rand(12, 12) < 0.4
    mask[7], mask[:, 9] = False, False
    case = Case(ops.masked_attention, [q, k, v, mask])
    clean = outcomes(case, device, F32, "native")
    q[..., 7, :], k[..., 9, :], v[..., 9, :] = math.nan, math.nan, math.inf
    torch.testing.assert_close(outcomes(case, device, F32, "native"), clean, rtol=0, atol=0)


def test_attention_keeps_a_row_of_huge_finite_biases(device):
    bias = torch.zeros(4, 4)
    bias[1] = torch.finfo(F32).min
    assert_parity(device, F32, ops.masked_attention, *torch.randn(3, 1, 1, 4, 8), bias)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_summed_in_single(device, dtype):
    q, k, v = torch.randn(3, 1, 1, 9, 8).to(device, dtype)
    attention = partial(ops.masked_attention, backend="native")
    want = attention(q.float(), k.float(), v.float()).to(dtype)
    assert torch.equal(attention(q, k, v), want)
    with torch.autocast(device, dtype):
        assert torch.equal(attention(q.float(), k, v), want)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((3, 1, 1), F32),
        ((2, 2, 17, 17), F64),
        ((48, 48), F32),
        ((64, 64), F32),
        ((2, 49, 49), F64),
        ((67, 67), F32),
    ],
    ids=str,
)
def test_acyclicity(device, shape, dtype):
    assert_parity(device, dtype, ops.acyclicity, torch.randn(shape) / shape[-1] ** 0.5 + 0.02)


def test_acyclicity_keeps_the_digits_of_a_faint_cycle(device):
    cycle = torch.eye(12, device=device).roll(1, 1) / 2
    value = ops.acyclicity(cycle, backend="native").item()
    assert value == pytest.approx(12 * 0.5**12 / math.factorial(12), rel=1e-5, abs=0)


@pytest.mark.parametrize(("n", "dtype", "huge"), [(6, F32, 1e30), (6, F64, 1e300), (49, F64, 1e6)])
def test_acyclicity_with_huge_weights(device, n, dtype, huge):
    """An overflow counts only on a cycle. The last case has more squarings than launches."""
    m = torch.zeros(4, n, n, dtype=dtype)
    m[:, 0, 1] = m[:, 1, 2] = huge
    m[1:, 4, 5] = m[1:, 5, 4] = 1
    m[2, 2, 0], m[3, 3, 3] = huge, math.nan
    m = m.to(device).requires_grad_()
    value = ops.acyclicity(m, backend="native")
    want = torch.tensor([0, 2 * math.cosh(1) - 2, math.inf, math.nan], dtype=dtype)
    torch.testing.assert_close(value.detach().cpu(), want, equal_nan=True)
    (gradient,) = torch.autograd.grad(value.sum(), m)
    assert gradient[:, 2, 0].isfinite().tolist() == [huge == 1e6] * 2 + [False] * 2


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((3, 1, 1), F32), ((2, 17, 17), F64), ((64, 64), F32), ((2, 65, 65), F64), ((97, 97), F32)],
    ids=str,
)
def test_log_det(device, shape, dtype):
    run = partial(ops.acyclicity, kind="logdet", s=1.5)
    assert_parity(device, dtype, run, 1.4 * torch.rand(shape) / shape[-1])


@pytest.mark.parametrize("n", [12, 66])
def test_log_det_at_its_extremes(device, monkeypatch, n):
    """A faint cycle, a DAG that overflows, two strong cycles, and a negative entry."""
    monkeypatch.setattr("maskedncm_fast.ops._acyclicity.should_check_values", lambda *_: False)
    m = torch.zeros(4, n, n)
    m[0], m[1] = torch.eye(n).roll(1, 1) / 2, torch.full((n, n), 1e20).tril(-1)
    m[2, 0, 1] = m[2, 1, 0] = m[2, -1, -2] = m[2, -2, -1] = 2**0.5
    m[3, -1, 0] = -0.1
    m = m.to(device).requires_grad_()
    value = ops.acyclicity(m, "logdet", backend="native")
    want = torch.tensor([-math.log1p(-(0.5**n)), 0, math.inf, math.nan])
    torch.testing.assert_close(value.detach().cpu(), want, rtol=1e-6, atol=0, equal_nan=True)
    (gradient,) = torch.autograd.grad(value.sum(), m)
    assert gradient.isfinite().flatten(1).all(1).tolist() == [True, False, False, False]
    assert ops.acyclicity(m.detach()[0], "logdet", backend="native") == value[0]


@pytest.mark.parametrize(
    ("x", "y", "unbiased", "dtype"),
    [
        ((1, 1), (1, 1), False, F32),
        ((63, 3), (65, 3), True, F32),
        ((2, 5, 17), (2, 64, 17), False, F64),
        ((130, 33), (2, 33), True, F32),
    ],
    ids=str,
)
def test_mmd(device, x, y, unbiased, dtype):
    run = partial(ops.mmd, bandwidth=x[-1] ** 0.5, unbiased=unbiased)
    assert_parity(device, dtype, run, torch.randn(x) + 1000, torch.randn(y) + 1001)


@pytest.mark.parametrize("wanted", [0, 1])
def test_mmd_with_one_gradient_and_several_tiles_a_block(device, monkeypatch, wanted):
    monkeypatch.setattr("maskedncm_fast.ops._cuda.mmd._ENOUGH_BLOCKS", 8)

    def run(*samples, backend):
        samples = [x if i == wanted else x.detach() for i, x in enumerate(samples)]
        return ops.mmd(*samples, bandwidth=1.0, backend=backend)

    assert_parity(device, F32, run, torch.randn(70, 2), torch.randn(66, 2) + 1)


def layers_for(widths, noise_width, units):
    sizes = [sum(widths) + noise_width, *units]
    shapes = [(len(widths), out, into) for into, out in zip(sizes, units, strict=False)]
    shapes.append((sum(widths), units[-1]))
    weights = [torch.randn(shape) * 1.5 / shape[-1] ** 0.5 for shape in shapes]
    return [*weights, *(torch.randn(shape[:-1]) / 3 for shape in shapes)]


def valuation(noise, mask, layers, **options):
    half = len(layers) // 2
    return ops.synchronous_valuation(noise, mask, layers[:half], layers[half:], **options)


@pytest.mark.parametrize(
    ("widths", "noise_width", "units", "samples", "activation", "rounded", "dtype"),
    [
        ([1, 1, 1, 1], 1, [16], 33, "relu", False, F32),
        ([2, 1, 3, 1], 0, [5, 40], 31, "tanh", False, F64),
        ([1, 2, 35, 1], 2, [7, 9, 3], 1, "relu", True, F64),
    ],
    ids=str,
)
def test_valuation(device, widths, noise_width, units, samples, activation, rounded, dtype):
    """Two masks, one of them cyclic, each with its own intervention and wanted variables."""
    support = torch.stack([1 - torch.eye(4), torch.ones(4, 4).triu(1)])
    support[0, :, 0] = 0
    flags = torch.tensor([[[0, 0, 0, 0], [0, 1, 0, 0]], [[1, 0, 1, 1], [1, 1, 1, 1]]]).bool()

    def run(noise, mask, start, logit_noise, held, *layers, backend):
        mask = mask * support.to(mask)
        output = ["identity", "tanh", "softmax", "sigmoid"]
        plan = ValuationPlan(
            mask, depth=3, widths=widths, output=output, intervened=flags[0], wanted=flags[1]
        )
        options = {"start": start, "logit_noise": logit_noise, "do": {1: held}, "plan": plan}
        return valuation(
            noise, mask, layers, activation=activation, rounded=rounded, backend=backend, **options
        )

    inputs = [torch.randn(samples, 4, noise_width), torch.rand(2, 4, 4)]
    inputs += [*torch.randn(2, 2, samples, sum(widths)), torch.randn(widths[1])]
    assert_parity(device, dtype, run, *inputs, *layers_for(widths, noise_width, units))


@pytest.mark.parametrize("learning", [False, True])
def test_valuation_with_some_gradients_and_several_jobs_a_block(device, monkeypatch, learning):
    monkeypatch.setattr(cuda_valuation, "_MOST_GROUPS", 2)

    def run(noise, mask, *layers, backend):
        layers = [x if learning else x.detach() for x in layers]
        mask = mask.detach() if learning else mask
        return valuation(noise.detach(), mask.triu(1), layers, activation="tanh", backend=backend)

    inputs = [torch.randn(70, 3, 1), torch.rand(3, 3), *layers_for([1] * 3, 1, [16])]
    assert_parity(device, F32, run, *inputs)


def test_a_mask_that_breaks_its_plan_gives_nan_once_the_host_stops_checking(device, monkeypatch):
    module = sys.modules[ops.synchronous_valuation.__module__]
    monkeypatch.setattr(module, "should_check_values", lambda *_: False)
    masks = torch.ones(5, 3, 3, device=device).triu()
    plan = ValuationPlan(masks[0])
    masks[1, 0, 1], masks[2, 0, 1], masks[3, 0, 1], masks[4, 2, 0] = 1.5, -1, math.nan, 0.5
    layers = [x.to(device) for x in layers_for([1] * 3, 1, [16])]
    values = valuation(
        torch.ones(2, 3, 1, device=device), masks, layers, plan=plan, backend="native"
    )
    assert values[0].isfinite().all() and values[1:].isnan().all()


@pytest.mark.parametrize("seed", range(4))
def test_valuation_on_random_plans(device, seed):
    torch.manual_seed(seed)
    n, depth = 6, 2 * seed
    support = torch.rand(3, n, n) < torch.tensor([0.1, 0.25, 0.4])[:, None, None]
    widths, wanted = torch.randint(1, 4, (n,)).tolist(), torch.rand(3, n) < 0.6

    def run(noise, mask, start, *layers, backend):
        mask = mask * support.to(mask)
        plan = ValuationPlan(mask, depth=depth, widths=widths, wanted=wanted)
        return valuation(noise, mask, layers, plan=plan, start=start, backend=backend)

    inputs = [torch.randn(3, n, 1), torch.rand(n, n), torch.randn(sum(widths))]
    assert_parity(device, F64, run, *inputs, *layers_for(widths, 1, [4]))
