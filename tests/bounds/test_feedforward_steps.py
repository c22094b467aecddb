"""The fused step of the feed-forward fit, against its reference and the public model."""

import copy
import warnings

import numpy as np
import pandas as pd
import pytest
import torch

import maskedncm_fast as mf
from maskedncm_fast._core.run import Run
from maskedncm_fast.bounds.evidence import FamilyCounts
from maskedncm_fast.bounds.feedforward import mask_search, training
from maskedncm_fast.bounds.feedforward.losses import LikelihoodLoss
from maskedncm_fast.bounds.feedforward.network import NamedNetwork
from maskedncm_fast.bounds.feedforward.packed_network import PackedNetwork
from maskedncm_fast.bounds.feedforward.term_estimates import FusedTermEstimate
from maskedncm_fast.kernels.feedforward_steps import feedforward_steps

SIZES = {"a": 2, "b": 17, "c": 1, "d": 7, "e": 2, "f": 3}
PARENTS = {"a": "bd", "b": "ad", "c": "a", "d": "abc", "e": "abd"}  # "f" is never fitted
FAMILIES = sorted(
    (child, tuple(parents))
    for child, choices in {
        "a": ["", "b", "bd"],
        "b": ["", "ad"],
        "c": ["a"],
        "d": ["abc", "c"],
        "e": ["abd"],
    }.items()
    for parents in choices
)
RATES = [0.01, 0.02, 0.005, 0.01]


class RandomCounts:
    sizes = SIZES

    def family_counts(self, family):
        child, parents = family
        rng = np.random.default_rng(FAMILIES.index(family))
        shape = [SIZES[parent] for parent in parents]
        codes = np.indices(shape).reshape(len(shape), int(np.prod(shape)))
        counts = rng.poisson(rng.exponential(8, (codes.shape[1], SIZES[child]))).astype(float)
        counts[:, 0] += 1
        return FamilyCounts(codes, counts)


def packed_network(width=32, layers=2):
    config = mf.SampledDagsConfig(hidden_width=width, hidden_layers=layers)
    named = NamedNetwork.untrained(SIZES, config, Run("native", "cpu", 0, False), 3)
    return named, PackedNetwork(named, RandomCounts(), PARENTS)


@pytest.mark.parametrize(("width", "layers", "batch"), [(32, 2, 300), (5, 1, 20), (40, 3, 100)])
def test_steps_match_the_reference(isa, width, layers, batch):
    _, packed = packed_network(width, layers)
    tables, found, expected = packed.tables(FAMILIES, batch), packed.state, packed.state.copy()
    losses = feedforward_steps(tables, found, RATES, 2, 7, "native")
    plain = feedforward_steps(tables, expected, RATES, 2, 7, "reference")
    np.testing.assert_allclose(losses, plain, rtol=1e-5)
    np.testing.assert_allclose(found[0], expected[0], atol=1e-4)
    np.testing.assert_allclose(found[1:], expected[1:], atol=1e-6)


def test_steps_are_torchs_adamw_on_the_public_model():
    named, packed = packed_network(width=20)
    twin = copy.deepcopy(named)
    loss = LikelihoodLoss(twin, RandomCounts(), FAMILIES, 300, torch.Generator())
    optimiser, expected = torch.optim.AdamW(twin.module.parameters()), []
    for rate in RATES:
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        (value := loss()).backward()
        optimiser.step()
        expected.append(value.item())
    found = feedforward_steps(packed.tables(FAMILIES, 300), packed.state, RATES, 0, 0, "native")
    np.testing.assert_allclose(found, expected, rtol=1e-5)

    packed.update_module()
    for child, parents in FAMILIES:
        parent_codes = RandomCounts().family_counts((child, parents)).parent_codes
        codes = torch.zeros(parent_codes.shape[1], len(SIZES), dtype=torch.long)
        codes[:, [named.index[parent] for parent in parents]] = torch.tensor(parent_codes.T)
        mask = torch.from_numpy(named.adjacency([(child, parents)]))
        every = twin.module.log_probabilities(codes, mask).detach().exp()
        table = named.probabilities((child, parents), parent_codes)
        np.testing.assert_allclose(table, every[:, named.index[child], : SIZES[child]], atol=1e-4)


def test_drawn_rows_give_the_whole_loss_on_average():
    _, packed = packed_network()
    whole, drawn = (
        feedforward_steps(packed.tables(FAMILIES, batch), packed.state, [0] * 200, 0, 1, "native")
        for batch in (300, 8)
    )
    assert whole.std() < 1e-12 < drawn.std()
    assert drawn.mean() == pytest.approx(whole[0], abs=4 * drawn.std() / 200**0.5)


def test_the_answer_depends_on_neither_the_threads_nor_the_length_of_a_call(monkeypatch):
    data = pd.DataFrame(np.random.default_rng(0).integers(6, size=(3000, 4)), columns=list("abxy"))
    graph = mf.Graph(data.columns, [(name, "y") for name in "abx"])
    options = {"method": "sampled_dags", "config": mf.SampledDagsConfig(steps=60, batch_size=64)}
    before, histories = torch.get_num_threads(), []
    try:
        for threads, seconds in (1, 0), (3, 100):
            torch.set_num_threads(threads)
            monkeypatch.setattr(training, "_SECONDS_A_CALL", seconds)
            histories.append(mf.bound(data, graph, "P(y=1 | do(x=0))", **options).history["loss"])
    finally:
        torch.set_num_threads(before)
    assert histories[0] == histories[1] and len(histories[0]) == 60


@pytest.mark.parametrize(
    "field", ["states", "inputs", "family_offsets", "row_offsets", "reads", "shares", "cumulative"]
)
def test_malformed_tables_are_refused(field):
    _, packed = packed_network()
    tables = packed.tables(FAMILIES, 300)
    array = getattr(tables, field)
    changed = tables._replace(**{field: array + 99 if array.dtype.kind == "i" else array[1:]})
    with pytest.raises(ValueError, match=r"disagree|lacks"):
        feedforward_steps(changed, packed.state, RATES, 0, 0, "native")


@pytest.mark.parametrize(
    ("query", "shape"),
    [
        ("P(y=1 | do(x=0))", {"query_samples": 70}),
        ("P(y=1, w=2 | do(x=1, z=3))", {"query_samples": 9, "hidden_layers": 1}),
        # Too wide for the kernel to keep its hidden layers.
        (
            "P(y=1 | do(x=0))",
            {"query_samples": 3, "hidden_layers": 1, "hidden_width": 40_000, "learning_rate": 1e-5},
        ),
        ("E[w | do(z=2), c=1] - E[w | do(z=0), c=1]", {"hidden_width": 40, "hidden_layers": 3}),
    ],
)
def test_the_fused_query_has_the_value_and_gradient_of_autograd(isa, monkeypatch, query, shape):
    rng = np.random.default_rng(0)
    sizes = {"c": 2, "x": 2, "z": 17, "w": 3, "y": 2, "one": 1}
    data = pd.DataFrame({name: rng.integers(size, size=3000) for name, size in sizes.items()})
    arrows = [("c", "w"), ("z", "w"), ("one", "y"), ("w", "y"), ("x", "y")]
    graph, compared = mf.Graph(sizes, arrows, [("x", "z")]), []

    def both(term, packed):
        def estimate(masks, samples, generator):
            packed.update_module()
            draws, outcomes = generator.get_state(), []
            for own in (FusedTermEstimate(term, packed), term):
                generator.set_state(draws)
                value = own(masks, samples, generator)
                outcomes.append(
                    [value, *torch.autograd.grad(value.sum(), masks, retain_graph=True)]
                )
            torch.testing.assert_close(*outcomes, rtol=1e-4, atol=1e-6)
            compared.append(outcomes[0][1].abs().max())
            return value

        return estimate

    monkeypatch.setattr(mask_search, "FusedTermEstimate", both)
    config = mf.FeedForwardConfig(warm_up_steps=2, steps=2, refinement_steps=0, **shape)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mf.MaskedNCMWarning)
        mf.bound(data, graph, query, method="feedforward", config=config, backend="native")
    assert len(compared) >= 2 and min(compared) > 0
