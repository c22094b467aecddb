"""Ratios, and conditions that the treatment causes, through every way of asking."""

import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import brute_force
import maskedncm_fast as mf
from maskedncm_fast.inference.coded_query import combined_range

GRAPH = mf.as_graph("z -- x; z -- y; x -- y; x -- m; m -- y")
RATIO = "P(y=1 | do(x=1)) / P(y=1 | do(x=0))"
AFTER = "P(y=1 | do(x=1), m=0)"


@pytest.fixture(scope="module")
def frame():
    rng, rows = np.random.default_rng(0), 5000
    z = rng.integers(2, size=rows)
    x = rng.binomial(1, 0.25 + 0.5 * z)
    y = rng.binomial(1, 0.2 + 0.3 * x + 0.3 * z)
    return pd.DataFrame({"z": z, "x": x, "y": y, "m": rng.binomial(1, 0.15 + 0.2 * x + 0.5 * y)})


def in_dag(frame, dag, query):
    def risk(x, m=(0, 1)):
        joint = brute_force.joint_under(frame, dag, {"x": x})[0]
        group = {cell: p for cell, p in joint.items() if cell[3] in m}
        return sum(p for cell, p in group.items() if cell[2]) / sum(group.values())

    return risk(1) / risk(0) if query == RATIO else risk(1, m=(0,))


def over_members(frame, query):
    values = [in_dag(frame, dag, query) for dag in brute_force.members(GRAPH)]
    return min(values), max(values)


@pytest.mark.parametrize("query", [RATIO, AFTER])
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({}, 1e-12),
        ({"method": "exact", "search": "policy"}, 1e-12),
        ({"method": "attention"}, 0.02),
        ({"method": "feedforward"}, 0.03),
    ],
    ids=["auto", "policy", "attention", "feedforward"],
)
def test_each_method_finds_the_range_over_all_members(frame, query, options, tolerance):
    result = mf.bound(frame, GRAPH, query, **options)
    assert (result.lower, result.upper) == pytest.approx(over_members(frame, query), rel=tolerance)
    assert result.fitted and not result.identified


def test_batches_and_saved_models_answer_them_too(frame, tmp_path):
    queries = [RATIO, AFTER]
    for query, result in zip(queries, mf.bound_many(frame, GRAPH, queries), strict=True):
        assert (result.lower, result.upper) == pytest.approx(over_members(frame, query))
        assert any("after the intervention" in note for note in result.notes) == (query == AFTER)
        result.save(tmp_path / "saved")
        model = mf.load(tmp_path / "saved").upper_model
        assert model.probability(query) == pytest.approx(in_dag(frame, model.dag, query))


@pytest.mark.filterwarnings("ignore:The data contradict")
def test_a_condition_can_undo_identification(frame):
    graph = "z -> m; y -> m; x -- y; x -> m"
    assert mf.bound(frame, graph, "P(z=1 | do(x=1))").identified
    assert not mf.bound(frame, graph, "P(z=1 | do(x=1), m=1)").identified


def test_a_ratio_over_zero_is_refused(frame):
    never = frame.assign(y=frame.y * frame.x)
    with pytest.raises(mf.QueryError, match=r"P\(y=1 \| do\(x=0\)\) is zero.*difference"):
        mf.bound(never, GRAPH, RATIO)
    cancelling = pd.DataFrame({"x": [0, 0, 0, 1], "y": [0.1, 0.2, -0.3, 1]})
    with pytest.raises(mf.QueryError, match="is zero"):
        mf.bound(cancelling, "x -- y", "E[y | do(x=1)] / E[y | do(x=0)]")


ends = st.lists(st.integers(-2, 2), min_size=2, max_size=2).map(sorted)


@given(ends, ends.filter(any))
def test_the_range_of_a_ratio_is_tight(top, bottom):
    terms = [SimpleNamespace(divides=divides, payoff_range=(-2, 2)) for divides in (False, True)]
    near = [v for v in (*bottom, -1e-9, 1e-9) if v and bottom[0] <= v <= bottom[1]]
    ratios = np.array([a / b for a, b in itertools.product(top, near)])
    ratios = np.where(abs(ratios) > 1e6, np.copysign(np.inf, ratios), ratios)
    if any(top):
        assert combined_range(terms, [top, bottom]).tolist() == [ratios.min(), ratios.max()]
