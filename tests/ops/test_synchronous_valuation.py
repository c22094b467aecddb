import importlib
from functools import partial
from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import maskedncm_fast as mf
from maskedncm_fast import ops, reference

native = partial(ops.synchronous_valuation, backend="native")
WIDTHS = [1, 3, 1, 5, 2]
OUTPUT = ["sigmoid", "softmax", "tanh", "softmax", "identity"]


class Draws:
    def __init__(self, seed):
        self.generator = torch.Generator().manual_seed(seed)

    def normal(self, *shape):
        return torch.randn(shape, generator=self.generator, dtype=torch.float64)

    def mask(self, *shape, density=0.5):
        values, keep = torch.rand(2, *shape, generator=self.generator, dtype=torch.float64)
        return values * (keep < density)

    def layers(self, n, columns, noise_width, hidden):
        sizes = [columns + noise_width, *hidden]
        weights = [self.normal(n, out, into) / into**0.5 for into, out in pairwise(sizes)]
        weights.append(self.normal(columns, hidden[-1]) / hidden[-1] ** 0.5)
        return weights, [self.normal(*weight.shape[:-1]) / 2 for weight in weights]


def one_mechanism(variable, inputs, noise, weights, biases):
    hidden = torch.cat([inputs, noise[:, variable]], 1)
    for weight, bias in zip(weights[:-1], biases[:-1], strict=True):
        hidden = (hidden @ weight[variable].T + bias[variable]).relu()
    return (hidden @ weights[-1][variable] + biases[-1][variable]).sigmoid()


def everything(function, dtype, samples, hidden, noise_width=2, depth=4, settle=False, **options):
    """The values and every gradient, for two masks by three interventions."""
    draws, columns = Draws(samples), sum(WIDTHS)
    weights, biases = draws.layers(5, columns, noise_width, hidden)
    tensors = [
        draws.normal(samples, 5, noise_width),
        draws.mask(2, 1, 5, 5),
        draws.normal(samples, columns),
        draws.normal(3, 1, 3),
        draws.normal(2, 1, samples, columns),
        *weights,
        *biases,
    ]
    tensors = [t.float().to(dtype).requires_grad_() for t in tensors]
    noise, mask, start, value, logit_noise, *layers = tensors
    intervened = torch.tensor([[0, 0, 0, 0, 0], [0, 1, 0, 0, 0], [0, 1, 1, 0, 0]]).bool()
    plan = ops.ValuationPlan(
        mask,
        depth=depth,
        widths=WIDTHS,
        output=OUTPUT,
        intervened=intervened,
        wanted=[0, 1, 3, 4],
        settle=settle,
    )
    out = function(
        noise,
        mask,
        layers[: len(weights)],
        layers[len(weights) :],
        plan=plan,
        do={1: value, 2: -1},
        start=start,
        logit_noise=logit_noise,
        **options,
    )
    upstream = draws.normal(*out.shape).to(dtype)
    gradients = torch.autograd.grad(out, tensors, upstream, materialize_grads=True)
    return [t.detach().double() for t in (out, *gradients)]


@pytest.mark.parametrize(
    "case",
    [
        {"samples": 1, "hidden": [3]},
        {"samples": 65, "hidden": [16, 16]},
        {"samples": 37, "hidden": [20, 7, 33], "activation": "tanh"},
        {"samples": 130, "hidden": [8, 8], "rounded": True, "noise_width": 0},
        {"samples": 9, "hidden": [4], "depth": 0},
        {"samples": 9, "hidden": [4], "depth": 1},
        {"samples": 0, "hidden": [4]},
    ],
)
def test_values_and_gradients_match_reference(isa, case):
    want = everything(reference.synchronous_valuation, torch.float64, **case)
    got = everything(native, torch.float64, **case)
    torch.testing.assert_close(got, want, rtol=1e-10, atol=1e-11)
    got = everything(native, torch.float32, **case)
    torch.testing.assert_close(got, want, rtol=1e-4, atol=5e-5)


def test_threads_and_short_calls_change_nothing(monkeypatch):
    case = {"samples": 200, "hidden": [48, 48]}
    want = everything(native, torch.float64, **case)
    monkeypatch.setattr("maskedncm_fast._native.cpu.thread_count", lambda: 3)
    module = importlib.import_module(ops.synchronous_valuation.__module__)
    monkeypatch.setattr(module, "_PRODUCTS_PER_CALL", 3e7)
    got = everything(native, torch.float64, **case)
    torch.testing.assert_close(got, want, rtol=1e-11, atol=1e-12)


def test_long_jobs_done_in_turns_are_right_and_repeatable(monkeypatch):
    case = {"samples": 384, "hidden": [128, 128], "depth": 24}
    monkeypatch.setattr("maskedncm_fast._native.cpu.thread_count", lambda: 1)
    want = everything(native, torch.float64, **case)
    monkeypatch.setattr("maskedncm_fast._native.cpu.thread_count", lambda: 2)
    first, second = (everything(native, torch.float64, **case) for _ in range(2))
    torch.testing.assert_close(first, want, rtol=1e-10, atol=1e-11)
    assert all(map(torch.equal, first, second))


@given(seed=st.integers(0, 10**6), n=st.integers(1, 7), depth=st.integers(0, 9))
def test_any_mask_follows_the_definition(seed, n, depth):
    draws = Draws(seed)
    mask, noise = draws.mask(n, n, density=0.3), draws.normal(3, n, 1)
    weights, biases = draws.layers(n, n, 1, [6])
    do = {seed % n: 0.25} if seed % 2 else {}
    others = mask * (1 - torch.eye(n))
    want = torch.zeros(3, n, dtype=torch.float64)
    for _ in range(depth):
        columns = [one_mechanism(i, want * others[:, i], noise, weights, biases) for i in range(n)]
        want = torch.stack(columns, 1)
        for variable, value in do.items():
            want[:, variable] = value
    for function in native, reference.synchronous_valuation:
        torch.testing.assert_close(function(noise, mask, weights, biases, depth=depth, do=do), want)


@given(seed=st.integers(0, 10**6), n=st.integers(1, 7), extra=st.integers(0, 3))
def test_an_acyclic_mask_gives_the_recursive_valuation(seed, n, extra):
    """Proposition 2, and one evaluation for each variable."""
    draws = Draws(seed)
    rank = torch.randperm(n, generator=draws.generator)
    mask, noise = draws.mask(n, n).triu(1)[rank][:, rank], draws.normal(3, n, 1)
    weights, biases = draws.layers(n, n, 1, [6, 5])
    want = torch.zeros(3, n, dtype=torch.float64)
    for i in rank.argsort().tolist():
        want[:, i] = one_mechanism(i, want * mask[:, i], noise, weights, biases)
    assert ops.ValuationPlan(mask, depth=n + extra).evaluations == n
    for function in native, reference.synchronous_valuation:
        torch.testing.assert_close(function(noise, mask, weights, biases, depth=n + extra), want)


@given(seed=st.integers(0, 10**6), n=st.integers(2, 7))
def test_a_mechanism_ignores_what_is_masked_out(seed, n):
    draws, child = Draws(seed), seed % n
    mask, noise, start = draws.mask(n, n), draws.normal(4, n, 1), draws.normal(4, n)
    weights, biases = draws.layers(n, n, 1, [6])
    changed = torch.where(mask[:, child] == 0, torch.nan, start)
    before, after = (
        native(noise, mask, weights, biases, depth=1, start=s)[:, child] for s in (start, changed)
    )
    assert torch.equal(before, after)


def test_only_pairs_that_reach_the_result_are_evaluated():
    mask = torch.zeros(5, 5)
    mask[0, 1] = mask[1, 2] = mask[2, 1] = mask[2, 3] = mask[3, 4] = 1
    assert ops.ValuationPlan(mask, depth=10).evaluations == 1 + 10 + 10 + 2 + 1
    assert ops.ValuationPlan(mask, depth=10, wanted=[3]).evaluations == 1 + 9 + 1
    assert ops.ValuationPlan(mask, depth=10, intervened=[1]).evaluations == 4
    assert ops.ValuationPlan(mask, depth=10, settle=True).evaluations == 1 + 2 + 2 + 1 + 1


@pytest.mark.parametrize("depth", [0, 2, 9])
def test_settled_cycles_match_the_reference(depth):
    options = {"samples": 5, "hidden": [8], "depth": depth, "settle": True}
    expected = everything(reference.synchronous_valuation, torch.float64, **options)
    torch.testing.assert_close(everything(native, torch.float64, **options), expected)


@given(st.integers(0, 10**6))
def test_settling_changes_no_value_under_an_acyclic_mask(seed):
    draws = Draws(seed)
    support, (weights, biases) = draws.mask(7, 7, density=0.3), draws.layers(7, 7, 1, [4])
    order, noise = draws.normal(7), draws.normal(3, 7, 1)
    mask, plan = support * (order[:, None] < order), ops.ValuationPlan(support, settle=True)
    expected = reference.synchronous_valuation(noise, mask, weights, biases)
    torch.testing.assert_close(native(noise, mask, weights, biases, plan=plan), expected)


@pytest.fixture
def small():
    draws = Draws(0)
    weights, biases = draws.layers(3, 3, 1, [4, 4])
    mask = torch.tensor([[0, 0.4, 0], [0.6, 0, 0.9], [0, 0, 0]], dtype=torch.float64)
    return {"noise": draws.normal(5, 3, 1), "mask": mask, "weights": weights, "biases": biases}


def test_a_plan_is_reused_and_other_derivatives_hold(small):
    plan = ops.ValuationPlan(small["mask"])
    support = small.pop("mask") > 0

    def run(logits):
        return ops.synchronous_valuation(
            mask=logits.sigmoid() * support, **small, plan=plan, activation="tanh"
        )

    logits = Draws(1).normal(3, 3).requires_grad_()
    assert torch.autograd.gradcheck(run, logits, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(run, logits, fast_mode=True)


def test_torch_func_needs_a_plan_only_for_a_mapped_mask(small):
    mask = small.pop("mask").requires_grad_()

    def total(mask):
        return ops.synchronous_valuation(mask=mask, **small, do={0: 1.0}).sum()

    (want,) = torch.autograd.grad(total(mask), mask)
    for derivative in torch.func.grad, torch.func.jacfwd:
        torch.testing.assert_close(derivative(total)(mask), want)
    with pytest.raises(mf.InputError, match="Make a `plan` beforehand"):
        torch.func.vmap(total)(torch.stack([mask, mask]))


def test_a_call_exported_without_gradients_still_has_them(small):
    mask = small.pop("mask")
    plan = ops.ValuationPlan(mask)

    class Loss(torch.nn.Module):
        def forward(self, mask):
            values = ops.synchronous_valuation(mask=mask, **small, plan=plan)
            return ops.mmd(values, values.cos(), bandwidth=1.0) + ops.acyclicity(mask)

    exported = torch.export.export(Loss(), (mask,)).module()
    mask = mask.clone().requires_grad_()
    torch.testing.assert_close(*(torch.autograd.grad(f(mask), mask) for f in (exported, Loss())))


def test_it_compiles_whole(small):
    plan = ops.ValuationPlan(small["mask"], intervened=[0])
    mask = small.pop("mask").requires_grad_()

    def loss(mask):
        values = native(mask=mask, **small, plan=plan, do={0: 1.0})
        return ops.mmd(values, values.detach() + 1, bandwidth=1.0)

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    got, want = (torch.autograd.grad(f(mask), mask) for f in (compiled, loss))
    torch.testing.assert_close(got, want)


def test_nan_reaches_descendants_only(small):
    small["noise"][0, 2] = torch.nan
    for rounded in False, True:
        assert native(**small, rounded=rounded).isnan().nonzero().tolist() == [[0, 2]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mask": torch.full((3, 3), 1.5)}, r"1.5 at \[0, 0\].*\[0, 1\]"),
        ({"mask": torch.full((3, 3), torch.nan)}, "`mask` is nan"),
        ({"mask": torch.zeros(3, 2)}, "`mask` has shape"),
        ({"mask": torch.zeros(4, 4)}, "`noise` has shape"),
        ({"mask": None}, "`mask` must be a torch.Tensor"),
        ({"noise": torch.zeros(5, 3, 2).double()}, r"`weights\[0\]` has shape"),
        ({"noise": torch.zeros(5, 3, 1)}, "holds torch.float32"),
        ({"biases": []}, "3 `weights` and 0 `biases`"),
        ({"depth": -1}, "`depth` must be a whole number"),
        ({"depth": 10**9}, "more rounds than can be planned"),
        ({"do": {3: 1}}, "variable 3.*from 0 to 2"),
        ({"do": {"x": 1}}, "variable 'x'"),
        ({"do": {0: float("nan")}}, "finite number"),
        ({"do": {0: torch.zeros(2)}}, r"`do\[0\]` has shape"),
        ({"start": torch.zeros(4, 3).double()}, "`start` has shape"),
        ({"activation": "gelu"}, "`activation` cannot be"),
        ({"plan": ops.ValuationPlan(torch.zeros(3, 3))}, r"not zero at \[0, 1\]"),
        ({"plan": ops.ValuationPlan(torch.ones(3, 3)), "mask": -torch.ones(3, 3)}, "`mask` is -1"),
        ({"plan": ops.ValuationPlan(torch.ones(3, 3)), "do": {0: 1}}, r"intervened=\[0\]"),
        ({"plan": ops.ValuationPlan(torch.ones(2, 2))}, "is for 2 variables"),
    ],
)
def test_bad_input(small, change, message):
    with pytest.raises(mf.InputError, match=message):
        ops.synchronous_valuation(**{**small, **change})


@pytest.mark.parametrize(
    "table", ["columns", "parents", "step_offsets", "steps", "sources", "results"]
)
def test_a_damaged_plan_is_refused(small, table):
    plan = ops.ValuationPlan(small["mask"])
    getattr(plan.schedule, table).add_(1000)
    with pytest.raises(ValueError, match="malformed"):
        native(**small, plan=plan)
