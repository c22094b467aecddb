"""Identified queries are points with a formula, and the verdict is that of another library."""

import numpy as np
import pytest

import maskedncm_fast as mf
from random_models import random_graph, random_model, y0_identifies

pytestmark = pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
FRONT_DOOR = {"x": [], "m": ["x"], "y": ["m"]}, [("x", "y")]
NAPKIN = {"w": [], "z": ["w"], "x": ["z"], "y": ["x"]}, [("w", "x"), ("w", "y")]
BACK_DOOR = {"z": [], "x": ["z"], "y": ["x", "z"]}, [("z", "x")]


@pytest.mark.parametrize(
    ("graph", "method", "formula"),
    [
        (BACK_DOOR, "exact", "sum_{z} P(z) P(y=1 | x=1, z)"),
        (FRONT_DOOR, "response_types", "sum_{m} P(m | x=1) (sum_{x'} P(x') P(y=1 | m, x'))"),
        (
            NAPKIN,
            "response_types",
            "((sum_{w} P(w) P(x=1 | z, w) P(y=1 | z, w, x=1)) / (sum_{w} P(w) P(x=1 | z, w))), "
            "for any z",
        ),
    ],
)
def test_the_usual_examples(graph, method, formula):
    model = random_model(np.random.default_rng(0), *graph)
    b = mf.bound(model.table(), model.graph, "P(y=1 | do(x=1))", weights="n")
    assert b.lower == b.upper == pytest.approx(model.mean(model.world(x=1)["y"]), abs=1e-9)
    assert (b.method, b.formula, b.identified, b.sharp) == (method, formula, True, True)
    assert b.graph == model.graph


def test_the_front_door_on_a_sample_is_its_formula():
    rng = np.random.default_rng(1)
    model = random_model(rng, *FRONT_DOOR)
    rows = model.sample(400, rng)
    n = rows["n"].to_numpy().reshape(2, 2, 2)
    outcome = n.sum(axis=(1, 2)) / n.sum() @ (n[:, :, 1] / n.sum(axis=2))
    b = mf.bound(rows, model.graph, "P(y=1 | do(x=1))", weights="n")
    assert b.lower == pytest.approx(n[1].sum(axis=1) / n[1].sum() @ outcome)


def test_the_effect_on_the_treated_through_the_front_door():
    model = random_model(np.random.default_rng(2), *FRONT_DOOR)
    b = mf.bound(model.table(), model.graph, "P(y[x=0]=1 | x=1)", weights="n")
    assert b.lower == pytest.approx(model.mean(model.world(x=0)["y"], model.world()["x"] == 1))
    assert b.formula == "[sum_{m} P(x=1) P(y=1 | m, x=1) P(m | x=0)] / [P(x=1)]"


@pytest.mark.parametrize("seed", range(30))
def test_the_verdict_is_that_of_y0(seed):
    pytest.importorskip("y0")
    rng = np.random.default_rng(seed)
    model = random_model(rng, *random_graph(rng, 5, most_pairs=4))
    x, y = sorted(map(str, rng.choice(list("abcde"), 2, replace=False)))
    given = [name for name in "abcde" if name not in (x, y)][: seed % 2]
    query = f"P({y}=1 | do({x}=1){''.join(f', {name}=0' for name in given)})"
    config = mf.ResponseTypesConfig(most_cells=256, starts=0)
    b = mf.bound(model.table(), model.graph, query, weights="n", config=config)
    assert b.identified == y0_identifies(model, [x], y, given)
    if b.identified:
        world = model.world(**{x: 1})
        truth = model.mean(world[y], world[given[0]] == 0 if given else True)
        assert (b.lower, b.upper) == pytest.approx((truth, truth), abs=1e-9)
