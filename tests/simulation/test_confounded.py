import numpy as np
import pytest

import maskedncm_fast as mf


def test_the_fork_collider_has_the_covariance_of_its_equations():
    bump = 6 * (5**-0.5 - 1 / 3)  # the variance of sqrt(6) exp(-u^2)
    sources = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 1], [0, 0, 1]])
    expected = bump * sources @ sources.T + np.diag([1, 0.01, 0.04, 0.01, 0.01])
    simulation = mf.simulate("FC", rows=100_000)
    np.testing.assert_allclose(simulation.data.cov(), expected, atol=0.02)
    assert simulation.graph is None
    assert simulation.truth.graph.bidirected == (("x2", "x3"), ("x3", "x4"))


@pytest.mark.parametrize("variant", ["bump", "mix"])
@pytest.mark.parametrize("name", ["er(12,15,5)", "ER(12, 15, 5)", "er_12_15_5"])
def test_er_has_exactly_its_edges(name, variant):
    graph = mf.simulate(name, rows=1, variant=variant, bow_free=True).truth.graph
    assert (len(graph.nodes), len(graph.directed), len(graph.bidirected)) == (12, 15, 5)
    assert len({*map(frozenset, graph.directed + graph.bidirected)}) == 20


def test_bump_effects_follow_the_true_graph():
    simulation = mf.simulate("er(6,10,0)", rows=20_000, seed=1)
    data = simulation.data
    bumps = np.exp(-(((data - data.mean()) / data.std()) ** 2))
    for effect in data:
        causes = [a for a, b in simulation.truth.graph.directed if b == effect]
        design = bumps[causes].assign(one=1.0).to_numpy()
        weights = np.linalg.lstsq(design, data[effect], rcond=None)[0]
        assert (np.abs(np.abs(weights[:-1]) - 1.5) < 0.55).all()
        assert 0.19 < np.std(data[effect] - design @ weights) < 0.41


def test_published_er_has_the_edge_rates_of_its_equation():
    draws = [mf.simulate("er(12,50,10)", rows=2, variant="published", seed=s) for s in range(60)]
    arcs = np.mean([len(draw.truth.graph.directed) for draw in draws])
    assert arcs == pytest.approx(66 * (1 - (1 - 50 / 132) ** 2), abs=1.5)
    assert np.mean([len(d.truth.graph.bidirected) for d in draws]) == pytest.approx(5, abs=0.8)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("er", {}, r"er\(4,6,4\)"),
        ("er(4,7,0)", {}, "only 6"),
        ("er(4,6,4)", {"bow_free": True}, "needs 10 pairs"),
        ("er(4,6,4)", {"variant": "bumps"}, "'bump'"),
        ("fc", {"states": 3}, "continuous"),
        ("chain", {"variant": "mix"}, "variant"),
    ],
)
def test_bad_requests(name, options, message):
    with pytest.raises(mf.InputError, match=message):
        mf.simulate(name, **options)
