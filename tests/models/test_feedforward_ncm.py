import itertools

import pytest
import torch

import maskedncm_fast as mf
from maskedncm_fast.models import FeedForwardNCM

CHAIN = torch.tensor([[0, 1, 0], [0, 0, 1], [0, 0, 0.0]])


def sharpened(*arguments, **options):
    model = FeedForwardNCM(*arguments, **options)
    with torch.no_grad():
        model.weights[-1] *= 8
    return model


@pytest.mark.parametrize("options", [{}, {"dimensions": [1, 2, 1], "noise_width": 1}])
def test_samples_follow_the_likelihood(options):
    model = sharpened([3, 2, 4], **options)
    rows = torch.tensor(list(itertools.product(*map(range, model.sizes.tolist()))))
    generator = torch.Generator().manual_seed(0)
    want = model.log_likelihood(rows, CHAIN, draws=300, generator=generator).sum(-1).exp()
    drawn = model.sample(CHAIN, 40_000, seed=1)
    got = (drawn[:, None] == rows).all(-1).float().mean(0)
    assert want.sum().item() == pytest.approx(1, abs=0.02)
    assert (got - want).abs().max() < 0.008 < want.std()


def test_an_intervention_changes_descendants_only():
    model = sharpened([3, 2, 4], dimensions=[1, 2, 1])
    plain, forced = (model.sample(CHAIN, 500, do=do) for do in (None, {1: [1, 0]}))
    assert torch.equal(plain[:, 0], forced[:, 0])
    assert forced[:, 1:3].unique(dim=0).tolist() == [[1, 0]]
    assert not torch.equal(plain[:, 3], forced[:, 3])
    assert model.sample(CHAIN, 3, do={0: 2})[:, 0].tolist() == [2, 2, 2]
    assert model.sample(CHAIN.expand(5, 3, 3), 0).shape == (5, 0, 4)


def test_training_by_mmd_is_the_same_on_both_backends():
    data = sharpened([2, 3, 2], seed=1).sample(CHAIN, 100)

    def losses(backend):
        model = FeedForwardNCM([2, 3, 2], noise_width=1, gumbel=False, backend=backend).double()
        logits = torch.zeros(3, 3, dtype=torch.float64, requires_grad=True)
        support, generator = CHAIN + CHAIN.T, torch.Generator().manual_seed(0)
        plan = model.plan(support)
        optimiser = torch.optim.Adam([logits, *model.parameters()], lr=0.02)
        for _ in range(25):
            values = model(
                (logits - logits.T).sigmoid() * support, 100, plan=plan, generator=generator
            )
            loss = mf.ops.mmd(values, model.encode(data), bandwidth=1.0, backend=backend)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            yield loss.item()

    native, plain = list(losses("native")), list(losses("reference"))
    assert native == pytest.approx(plain, rel=1e-6)
    assert native[-1] < native[0] / 2


def test_arguments_rebuild_the_model_and_leave_global_state_alone():
    before = torch.get_rng_state()
    model = FeedForwardNCM([2, 1, 5], hidden=[7], noise_width=2, activation="tanh", seed=3)
    twin = FeedForwardNCM(**model.arguments())
    twin.load_state_dict(model.state_dict())
    assert torch.equal(model.sample(CHAIN, 50), twin.sample(CHAIN, 50))
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.sample(CHAIN, 5, do={7: 0}), "names the variable 7"),
        (lambda m: m.sample(CHAIN, 5, do={1: 3}), "to 3, but it takes one code from 0 to 2"),
        (lambda m: m.sample(CHAIN, -1), "`rows`"),
        (lambda m: m.sample(CHAIN[:2, :2], 5), "has 3 variables"),
        (lambda m: m.plan(CHAIN, depth=-1), "`depth`"),
        (lambda m: m.encode(torch.tensor([[0, 3, 0]])), "Column 1 of `codes` holds 3"),
        (
            lambda m: m.log_likelihood(torch.zeros(1, 3), CHAIN, plan=m.plan(CHAIN)),
            "likelihood_plan",
        ),
        (lambda m: m(CHAIN, 1, plan=m.likelihood_plan(CHAIN)), r"model.plan"),
        (lambda m: FeedForwardNCM([]), "`states`"),
        (lambda m: FeedForwardNCM([3], dimensions=[2]), "only for binary"),
        (lambda m: FeedForwardNCM([2], gumbel=False), "`noise_width`"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(mf.InputError, match=message):
        call(FeedForwardNCM([2, 3, 2]))


def test_vmap_gives_each_rows_likelihood():
    model, mask = mf.models.FeedForwardNCM([3, 2]), torch.tensor([[0.0, 1.0], [0.0, 0.0]])
    codes = torch.tensor([[0, 1], [2, 0], [1, 1]])
    mapped = torch.func.vmap(lambda row: model.log_likelihood(row[None], mask)[0])(codes)
    torch.testing.assert_close(mapped, model.log_likelihood(codes, mask))
