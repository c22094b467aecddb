import numpy as np
import pytest
from scipy import stats

from maskedncm_fast import _native
from maskedncm_fast.discovery.structural.basis import Spline
from maskedncm_fast.kernels.fit_family import Regressors, fit_family, quantile_plan

MECHANISMS = {
    "line": lambda a, b, e: a - b + e,
    "skewed noise": lambda a, b, e: a + np.exp(e),
    "curves": lambda a, b, e: np.sin(2 * a) + b**2 + e / 2,
    "product": lambda a, b, e: a + b + a * b + e / 2,
    "uneven noise": lambda a, b, e: a + np.exp(b / 2) * e,
    "saturation": lambda a, b, e: np.tanh(a + b + e / 3),
    "two classes": lambda a, b, e: 1.0 * (a * b + a + e > 0),
    "four classes": lambda a, b, e: 1.0 * np.digitize(a + b**2 + e, [0, 1, 2]),
}


def stacked(blocks):
    series = np.concatenate(blocks)
    series -= series.mean(axis=1, keepdims=True)
    gram = series @ series.T / series.shape[1] + 1e-9 * np.eye(len(series))
    return series, gram, np.cumsum([0, *map(len, blocks)])


def case(name, rows=1003):
    """Two causes and a bystander, which has a single feature."""
    a, b, c, e = np.random.default_rng(rows).normal(size=(4, rows))
    features = [Spline.fit(x, functions)(x) for x, functions in ((a, 6), (b, 6), (c, 1))]
    scores = [np.array([np.tanh(x), np.tanh(x) ** 2]) for x in (a, b, c)]
    target = MECHANISMS[name](a, b, e)
    classes = len(set(target)) if "classes" in name else 0
    regressors = Regressors(*stacked(features), np.ones(3, np.int64), *stacked(scores))
    prices, interacts = np.full(3, 0.005), np.ones(3, dtype=bool)
    return [regressors, np.arange(3), prices, interacts, target, classes, 0.004, True]


@pytest.mark.parametrize("name", MECHANISMS)
@pytest.mark.parametrize("rows", [37, 1003])
def test_fit_family_matches_the_reference(isa, name, rows):
    arguments = case(name, rows)
    arguments[3][0] = rows > 100
    got, want = (fit_family(*arguments, backend) for backend in ("native", "reference"))
    assert got[1].tolist() == want[1].tolist()
    assert got[0] == pytest.approx(want[0], abs=1e-6)
    np.testing.assert_allclose(got[2], want[2], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "in_scale", "in_products"),
    [
        ("line", False, False),
        ("curves", False, False),
        ("product", False, True),
        ("uneven noise", True, False),
    ],
)
def test_each_mechanism_gets_its_own_terms(isa, name, in_scale, in_products):
    uses = fit_family(*case(name), "native")[1]
    assert uses.any(axis=1).tolist() == [True, True, False]
    assert uses[1, 1:].astype(bool).tolist() == [in_scale, in_products]
    assert (uses[0, 0] > 1) == (name == "curves")


@pytest.mark.parametrize(
    "noise", [stats.norm(), stats.expon(), stats.uniform(), stats.t(3), stats.lognorm(1)]
)
def test_the_loss_with_no_parents_is_the_entropy(isa, noise):
    regressors, *rest = case("line", 20_000)[:4]
    target = noise.rvs(20_000, random_state=0)
    loss = fit_family(regressors, *(x[:0] for x in rest), target, 0, 0.0, True, "native")[0]
    assert loss == pytest.approx(-noise.logpdf(target).mean(), abs=0.01)


def test_ordered_classes_reach_statsmodels_likelihood(isa):
    ordinal = pytest.importorskip("statsmodels.miscmodels.ordinal_model")
    regressors, candidates, _, interacts, target, classes, *_ = case("four classes")
    lines = regressors.features[regressors.first[:-1]].T
    best = ordinal.OrderedModel(target, lines, distr="logit").fit(method="bfgs", disp=False).llf
    loss = fit_family(
        regressors, candidates, np.zeros(3), interacts, target, classes, 0.0, False, "native"
    )[0]
    assert loss == pytest.approx(-best / len(target), abs=1e-5)


def test_fit_family_refuses_bad_shapes_and_indices(isa):
    regressors, *rest, curved = case("four classes", 40)
    outputs = np.empty((3, 3), np.int64), np.empty(40)
    arguments = [*vars(regressors).values(), *rest, *quantile_plan(40), curved, *outputs]
    for place, array in enumerate(arguments):
        if isinstance(array, np.ndarray):
            is_index = array.dtype.kind == "i" and array.ndim == 1
            for wrong in [array.ravel()[1:], *[array + 100] * (is_index or place == 10)]:
                with pytest.raises(ValueError):
                    _native.call("fit_family", *arguments[:place], wrong, *arguments[place + 1 :])
