"""True graphs that must not be rejected, and tipping points that must not flatter an effect."""

import numpy as np
import pandas as pd
import pytest

import maskedncm_fast as mf
from random_models import counted

EFFECT = "P(y=1 | do(x=1)) - P(y=1 | do(x=0))"
pytestmark = pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")


def clustered(table, size):
    """Each row of the table becomes a cluster of identical rows."""
    rows = table.loc[table.index.repeat(table["n"])].reset_index(drop=True)
    return rows.loc[rows.index.repeat(size)].rename_axis("village").reset_index()


def test_copies_of_a_row_are_no_further_evidence_against_the_graph():
    table, graph = counted("zxy", 65, 15, 10, 10, 10, 40, 30, 20), "z -> x -> y; x <-> y"
    alone = mf.bound(table, graph, EFFECT, weights="n")
    assert not mf.bound(clustered(table, 100), graph, EFFECT).fitted
    b = mf.bound(clustered(table, 100), graph, EFFECT, cluster="village", confidence=0.9)
    assert b.fitted and alone.fitted
    assert b.effects["deviance"][0] == pytest.approx(alone.effects["deviance"][0], rel=0.02)


@pytest.mark.parametrize(
    ("graph", "monotone"), [("z -> x -> y; x <-> y", None), ("x -> y", [("x", "y", "decreasing")])]
)
def test_clusters_still_show_a_real_contradiction(graph, monotone):
    rows = clustered(counted("zxy", 170, 10, 10, 10, 10, 110, 10, 70), 3)
    b = mf.bound(rows, graph, EFFECT, monotone=monotone, cluster="village", confidence=0.9)
    assert not b.fitted and "sharp" not in str(b)


def unconfounded(effect, rows=3000):
    """Six states of u and three of z give many cells, each of which misses by chance."""
    rng = np.random.default_rng(0)
    u, z = rng.integers(6, size=rows), rng.integers(3, size=rows)
    x = rng.binomial(1, 0.3 + 0.03 * u + 0.1 * z)
    return pd.DataFrame({"u": u, "z": z, "x": x, "y": rng.binomial(1, 0.3 + 0.1 * z + effect * x)})


UNCONFOUNDED = "u -> x -> y; x <- z -> y"


def test_a_misfit_by_chance_names_the_arrow_that_cures_it():
    rows = unconfounded(0.2)
    b = mf.bound(rows, UNCONFOUNDED, EFFECT, confounding=1.1)
    assert not b.fitted and "Chance alone" in b.warnings[-1] and "add u -> y." in b.warnings[-1]
    b = mf.bound(rows, UNCONFOUNDED + "; u -> y", EFFECT, confounding=1.1)
    assert b.fitted and b.upper - b.lower > 0.03


def test_a_tipping_point_that_chance_may_have_raised_says_so():
    rows = unconfounded(0.02)
    with pytest.warns(mf.MaskedNCMWarning, match="may be much lower.*add u -> y"):
        raised = mf.bound(rows, UNCONFOUNDED, EFFECT).tipping_point()
    assert mf.bound(rows, UNCONFOUNDED + "; u -> y", EFFECT).tipping_point() < 1.2 < raised


@pytest.mark.parametrize("graph", ["z -> x -> y", "z -> x -> m -> y <- z"])
def test_a_plain_result_has_its_tipping_point_even_when_saved(graph, tmp_path):
    rng = np.random.default_rng(0)
    z = rng.integers(2, size=2000)
    x = rng.binomial(1, 0.4 + 0.1 * z)
    m = rng.binomial(1, 0.2 + 0.6 * x)
    rows = pd.DataFrame({"z": z, "x": x, "m": m, "y": rng.binomial(1, 0.3 + 0.3 * m)})
    b = mf.bound(rows, graph, EFFECT)
    b.save(tmp_path / "b.mncm")
    want = mf.bound(rows, graph, EFFECT, confounding=1).tipping_point()
    assert b.method == "exact" and want > 1
    assert b.tipping_point() == mf.load(tmp_path / "b.mncm").tipping_point() == pytest.approx(want)


@pytest.mark.parametrize("confidence", [None, 0.9])
def test_a_member_in_which_the_condition_is_impossible_is_left_out(confidence):
    # m equals x. If x causes m, then do(x=1) rules out m=0.
    table = counted("xmy", 30, 10, 0, 0, 0, 0, 10, 30)
    options = {"weights": "n", "confidence": confidence}
    query = "P(y[x=1]=1 | m[x=1]=0)"
    b = mf.bound(table, "x -- m; m -> y", query, **options)
    assert (b.lower, b.upper) == pytest.approx((0.25, 0.25)) and "leaves out 1" in str(b)
    with pytest.raises(mf.QueryError, match="zero in every model"):
        mf.bound(table, "x -> m -> y", query, **options)


@pytest.mark.parametrize("edge", ["o-o", "o->", "<-o", "--o"])
def test_a_pag_of_one_line_is_refused_by_name(edge):
    with pytest.raises(mf.GraphError, match="PAG"):
        mf.bound(counted("xy", 1, 2, 3, 4), f"x {edge} y", EFFECT, weights="n")
