"""The latent-class kernel against autograd, and the inner ranges that it finds."""

import numpy as np
import pytest

import maskedncm_fast as mf
from maskedncm_fast.bounds.response_types.diagram import Diagram
from maskedncm_fast.bounds.response_types.district_tables import DistrictTable
from maskedncm_fast.bounds.response_types.latent_classes import LatentClasses
from maskedncm_fast.bounds.response_types.program import Rows
from maskedncm_fast.bounds.response_types.worlds import Wiring
from maskedncm_fast.kernels.fit_latent_classes import fit_latent_classes
from random_models import random_model

CHAIN = Diagram((("x", ()), ("m", ("x",)), ("y", ("m",))), (frozenset("xm"), frozenset("my")))
TWO_WORLDS = Wiring((("y", 0), ("y", 1)), ((("m", 0),), (("m", 1),)))


def circuit_with_terms(states):
    rng = np.random.default_rng(states)
    rows = Rows.of(DistrictTable.counted(CHAIN, rng.uniform(1, 9, (1, 2, 3, 2))))
    sizes = {"x": 2, "m": 3, "y": 2}
    circuit = LatentClasses(CHAIN, sizes, [rows], [TWO_WORLDS], states, "native").circuit
    terms = rng.random((4, len(circuit.outputs)))
    terms[3, 12:] = 0
    return circuit, terms, rng.normal(size=circuit.rows[-1])


@pytest.mark.parametrize("states", [1, 3, 8])
def test_loss_and_gradient_match_autograd(isa, states):
    problem = circuit_with_terms(states)
    got, want = (fit_latent_classes(*problem, 0, 0.0, own) for own in ("native", "reference"))
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12)
    assert got.values[:12].sum() == pytest.approx(1)
    copies = got.values[12:].reshape(3, 3, 2, 2)
    np.testing.assert_allclose(copies.sum(axis=(2, 3)), 1)
    assert copies[1, 1, 0, 1] == 0 < copies[1, 2, 0, 1]  # the same input gives the same state


def test_descent_reaches_the_same_loss_as_torch(isa):
    circuit, terms, roots = circuit_with_terms(3)
    terms[:3] = 0
    got, want = (
        fit_latent_classes(circuit, terms, roots, 200, 1e-10, b) for b in ("native", "reference")
    )
    shares = terms[3, :12] / terms[3].sum()
    assert got.loss == pytest.approx(-terms[3, :12] @ np.log(shares), abs=1e-6)
    assert got.loss == pytest.approx(want.loss, abs=1e-5)


def test_the_kernel_refuses_slots_out_of_range(isa):
    circuit, terms, roots = circuit_with_terms(1)
    for broken in (
        {"steps": circuit.steps + 1},
        {"steps": -circuit.steps},
        {"outputs": -circuit.outputs},
        {"slots": 2**40},
    ):
        with pytest.raises(ValueError, match=r"range|disagree"):
            fit_latent_classes(circuit._replace(**broken), terms, roots, 1, 0.0, "native")


def test_merging_is_shown_to_be_sharp_on_a_chain():
    parents = {"x": [], "m": ["x"], "y": ["m"]}
    model = random_model(np.random.default_rng(3), parents, [("x", "m"), ("m", "y")])
    b = mf.bound(model.table(), model.graph, "P(y=1 | do(x=1))", weights="n")
    assert b.sharp and b.lower < model.mean(model.world(x=1)["y"]) < b.upper


def test_an_open_gap_is_reported():
    parents = {"a": [], "b": ["a"], "c": ["a", "b"]}
    model = random_model(np.random.default_rng(0), parents, [("a", "b"), ("a", "c")])
    config = mf.ResponseTypesConfig(starts=1, latent_states=1)
    b = mf.bound(model.table(), model.graph, "P(c=1 | do(a=1))", weights="n", config=config)
    assert not b.sharp and "perhaps too wide" in str(b)
    assert b.inner is None or b.lower <= b.inner[0] <= b.inner[1] <= b.upper
