"""Ranges from Balke and Pearl's and Tian and Pearl's papers, and others with closed forms."""

import pytest

import maskedncm_fast as mf
from random_models import counted

INSTRUMENT, BOW = "z -> x -> y; x <-> y", "x -> y; x <-> y"
EFFECT = "P(y=1 | do(x=1)) - P(y=1 | do(x=0))"
ON_THE_TREATED = "P(y[x=1]=1 | x=1) - P(y[x=0]=1 | x=1)"
BOTH = "P(y[x=1]=1, y[x=0]=0)"
NECESSITY, SUFFICIENCY = "P(y[x=0]=0 | x=1, y=1)", "P(y[x=1]=1 | x=0, y=0)"


VITAMIN_A = counted("zxy", 74, 11514, 0, 0, 34, 2385, 12, 9663)
LIPID = counted("zxy", 158, 14, 0, 0, 52, 12, 23, 78)
LIPID_ALONE = counted("xy", 210, 26, 23, 78)
DRUG, TRIAL = counted("xy", 972, 28, 998, 2), counted("xy", 986, 14, 984, 16)
TRIALS = [({"x": 0}, counted("y", 986, 14)), ({"x": 1}, counted("y", 984, 16))]
VIOLATION = counted("zxy", 70, 10, 10, 10, 10, 45, 25, 20)
MEDIATED = counted("xmy", 40, 10, 5, 5, 8, 12, 6, 34)
RISING = {"monotone": [("x", "y")]}


@pytest.mark.parametrize("listed", [4096, 1], ids=["listed", "generated"])
@pytest.mark.parametrize(
    ("table", "graph", "query", "options", "lower", "upper"),
    [
        (VITAMIN_A, INSTRUMENT, EFFECT, {}, -0.194623, 0.005394),
        (VITAMIN_A, INSTRUMENT, EFFECT, RISING, 0.002582, 0.005394),
        (VITAMIN_A, INSTRUMENT, ON_THE_TREATED, {}, 0.003228, 0.003228),
        (LIPID, INSTRUMENT, EFFECT, {}, 0.391332, 0.779211),
        (LIPID, INSTRUMENT, BOTH, {}, 0.464059, 0.787879),
        (LIPID, INSTRUMENT, ON_THE_TREATED, {}, 0.758117, 0.758117),
        (LIPID_ALONE, BOW, EFFECT, {}, -0.145401, 0.854599),
        (LIPID_ALONE, BOW, EFFECT, RISING, 0, 0.854599),
        (LIPID_ALONE, BOW, EFFECT, {"confounding": 1}, 0.662108, 0.662108),
        (LIPID_ALONE, BOW, EFFECT, {"confounding": 2}, 0.469616, 0.758354),
        (LIPID_ALONE, "x -> y", EFFECT, {"confounding": 2}, 0.469616, 0.758354),
        (DRUG, BOW, BOTH, {"experiments": TRIALS}, 0.002, 0.016),
        (DRUG, BOW, NECESSITY, {"experiments": TRIALS}, 1, 1),
        (DRUG, BOW, SUFFICIENCY, {"experiments": TRIALS}, 0.002058, 0.030864),
        (TRIAL, "x -> y", NECESSITY, {}, 0.125, 1),
        (TRIAL, "x -> y", NECESSITY, RISING, 0.125, 0.125),
        (VIOLATION, INSTRUMENT, EFFECT, {}, -0.022727, 0.215909),
        (MEDIATED, "x -> m -> y; x -> y", BOTH, {}, 0.516667, 0.716667),
        (MEDIATED, "x -> y -> m; x -> m", BOTH, {}, 0.516667, 0.75),
        (MEDIATED, "x -> y -- m; x -> m", BOTH, {}, 0.516667, 0.75),
    ],
)
def test_published_range(table, graph, query, options, lower, upper, listed):
    config = mf.ResponseTypesConfig(most_listed_types=listed)
    b = mf.bound(table, graph, query, weights="n", config=config, **options)
    assert (b.lower, b.upper) == pytest.approx((lower, upper), abs=1e-6)
    assert b.inner == pytest.approx((lower, upper), abs=1e-6)
    assert (b.method, b.sharp, b.fitted, b.warnings) == ("response_types", True, True, ())


@pytest.mark.filterwarnings("ignore:The graph is one DAG")
@pytest.mark.parametrize("graph", [BOW, "x -> y"])
def test_tipping_point(graph):
    b = mf.bound(LIPID_ALONE, graph, EFFECT, weights="n")
    assert b.tipping_point() == pytest.approx(7.009901, abs=1e-5)


def test_a_slight_violation_is_fitted_and_reported():
    b = mf.bound(VIOLATION, INSTRUMENT, EFFECT, weights="n")
    assert b.effects["deviance"].item() == pytest.approx(4.8247, abs=1e-4)
    assert b.effects["p_value"].item() == pytest.approx(0.015, abs=0.002)
    assert "likeliest" in b.notes[-1]
