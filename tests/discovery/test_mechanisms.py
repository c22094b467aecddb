"""`discover` on mechanisms that are not sums of curves with Gaussian noise."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import maskedncm_fast as mf
from maskedncm_fast import _native
from maskedncm_fast.cli import main
from maskedncm_fast.discovery.structural.outcome_fit import tobit_loss

pytestmark = [
    pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning"),
    pytest.mark.skipif(bool(_native.obstacle()), reason="too slow on the reference"),
]


def draws(kind, count, rows=3000, seed=1):
    return getattr(np.random.default_rng(seed), kind)(size=(count, rows))


def graph_of(options=None, **columns):
    return mf.discover(pd.DataFrame(columns), **options or {}).graph


def confounded():
    z, w, u, e, f = draws("exponential", 5)
    return pd.DataFrame({"z": z, "w": w, "x": z + u + e, "y": w + u + f})


@pytest.mark.parametrize("noise", ["exponential", "gumbel", "lognormal"])
def test_skewed_lines_get_their_arrows(noise):
    a, b, e, f = draws(noise, 4, rows=8000)
    c = a + b + e
    assert graph_of(a=a, b=b, c=c, d=c - a + f) == mf.as_graph("a -> c; b -> c; a -> d; c -> d")


@pytest.mark.parametrize("cause", ["normal", "gumbel"])
def test_uneven_noise_is_not_a_hidden_cause(cause):
    (x,), (z, e, f, g) = draws(cause, 1, seed=2), draws("normal", 4)
    y = x + np.exp(0.4 * x) * e
    graph = graph_of(x=x, y=y, z=z, w=y + z + f, v=y + z + f + g)
    assert graph == mf.as_graph("x -> y; y -> w; z -> w; w -> v")


@pytest.mark.parametrize("main_effects", [0, 1])
def test_causes_that_multiply(main_effects):
    a, b, e = draws("normal", 3)
    y = main_effects * (a - b) + a * b + e / 2
    assert graph_of(a=a, b=b, y=y) == mf.as_graph("a -> y; b -> y")


def test_noise_that_multiplies():
    a, b, e, f = np.exp(draws("normal", 4) / 2)
    assert graph_of(a=a, b=b, c=a * b * e, d=a * b * e * f) == mf.as_graph("a -> c; b -> c; c -> d")


def test_a_floor_and_a_ceiling():
    a, e, f = draws("normal", 3)
    b = np.maximum(a + e, 0)
    assert graph_of(a=a, b=b, c=np.minimum(b + f, 1)) == mf.as_graph("a -> b; b -> c")


def test_the_censored_loss_is_the_least_there_is():
    x, e = draws("normal", 2, rows=500)
    y = np.clip(x + e / 2, -0.5, 1)
    sides = 1 * (y == 1) - (y == -0.5)

    def loss(at):
        noise = stats.norm(at[0] + at[1] * x, np.exp(at[2]))
        return -np.choose(sides + 1, [noise.logcdf(y), noise.logpdf(y), noise.logsf(y)]).mean()

    least = optimize.minimize(loss, np.zeros(3)).fun
    assert tobit_loss(x[None], y, sides) == pytest.approx(least, abs=1e-5)


def test_a_rating_is_an_effect_and_a_cause():
    a, b, e, f = draws("normal", 4)
    rating = np.digitize(a + b + e, [-2, -0.7, 0.7, 2])
    assert graph_of(a=a, b=b, r=rating, d=rating + f) == mf.as_graph("a -> r; b -> r; r -> d")


def test_no_arrow_points_into_a_binary_cause_of_skewed_effects():
    random = np.random.default_rng(1)
    sex = random.random(3000) < 0.5
    effects = {"y": random.gamma(2 + 2 * sex), "z": random.lognormal(0.6 * sex, 0.7)}
    graph = graph_of(sex=sex, years=np.maximum(random.normal(sex, 1.5), 0), **effects)
    assert {*graph.directed, *graph.undirected} == {("sex", "y"), ("sex", "z"), ("sex", "years")}
    assert not graph.bidirected


def test_a_hidden_cause_among_skewed_lines():
    found = mf.discover(confounded())
    assert found.graph == mf.as_graph("z -> x; w -> y; x <-> y")
    assert found.edges["fits"].all() and found.warnings == ()


def test_a_pair_that_nothing_explains_is_marked(tmp_path):
    x, e, side, z = draws("normal", 4)
    data = pd.DataFrame({"x": x, "y": np.sign(side) * x + e / 5, "z": z, "w": z + side**2})
    with pytest.warns(mf.MaskedNCMWarning, match="Neither an arrow nor a hidden cause"):
        found = mf.discover(data)
    fits = {frozenset((edge.source, edge.target)): edge.fits for edge in found.edges.itertuples()}
    assert fits == {frozenset("xy"): False, frozenset("zw"): True}
    assert not found.graph.bidirected and "does not fit" in repr(found)
    found.save(tmp_path / "found")
    assert mf.load(tmp_path / "found").edges.equals(found.edges)


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize("known", [{"hidden": False}, {"randomised": ["x"]}])
def test_what_is_known_holds_whatever_the_data_say(known, refine):
    found = mf.discover(confounded(), config=mf.StructuralConfig(refine=refine), **known)
    assert not any("x" in pair for pair in found.graph.bidirected)
    assert not found.bidirected_weights["x"].any()
    if "randomised" in known:
        assert not found.directed_weights["x"].any()


def test_a_randomised_column_orients_a_gaussian_chain():
    a, e, f = draws("normal", 3)
    graph = graph_of({"randomised": ["c"]}, a=a, b=a + e, c=a + e + f)
    assert graph == mf.as_graph("c -> b; b -> a")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"randomised": ["dose"]}, "`randomised` names 'dose'"),
        ({"randomised": "x"}, "list of column names"),
        ({"randomised": ["x"], "required": [("z", "x")]}, "'x' is `randomised`"),
        ({"hidden": "no"}, "True or False"),
        ({"hidden": False, "method": "paper"}, "has no `hidden`"),
    ],
)
def test_bad_knowledge(options, message):
    with pytest.raises(mf.InputError, match=message):
        mf.discover(confounded(), **options)


def test_the_flags(tmp_path, capsys):
    confounded().to_csv(tmp_path / "data.csv", index=False)
    command = ["discover", str(tmp_path / "data.csv"), "--json"]
    assert main([*command, "--no-hidden", "--randomised", "x"]) == 0
    graph = mf.Graph(**json.loads(capsys.readouterr().out)["graph"])
    assert ("x", "z") in graph.directed and not graph.bidirected
    assert main([*command, "--randomised", "dose"]) == 2


def test_a_dense_gaussian_graph_gives_its_class():
    random, names = np.random.default_rng(1), [f"v{n:02}" for n in range(20)]
    arcs = np.triu(random.random((20, 20)) < 0.35, 1)
    weights = arcs * random.choice([-1, 1], arcs.shape) * random.uniform(0.5, 2, arcs.shape)
    rows = random.normal(size=(3000, 20)) @ np.linalg.inv(np.eye(20) - weights)
    truth = mf.Graph(names, [(names[a], names[b]) for a, b in np.argwhere(arcs)])
    assert mf.discover(pd.DataFrame(rows, columns=names)).graph == truth.cpdag()


def warned(data, text, **options):
    return any(text in warning for warning in mf.discover(data, **options).warnings)


def noisy_readings(seed):
    a, e, f, g = draws("normal", 4, rows=1000, seed=seed)
    return pd.DataFrame({"x": np.exp(0.7 * a) + 0.5 * f, "y": np.exp(0.7 * a + 0.4 * e) + 0.2 * g})


def counts(seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=1500)
    return pd.DataFrame({"x": x, "y": random.poisson(np.exp(1 + x / 2))})


@pytest.mark.parametrize("table", [noisy_readings, counts])
@pytest.mark.parametrize("seed", range(5))
def test_an_arrow_that_error_or_counting_turns_is_not_silent(table, seed):
    found = mf.discover(table(seed))
    if ("y", "x") in found.graph.directed:
        assert any("'y -> x' may be backwards" in warning for warning in found.warnings)
    else:
        assert found.graph.directed or found.graph.undirected


def test_arrows_with_other_support_are_not_called_backwards():
    assert not warned(noisy_readings(0), "backwards", required=[("x", "y")])
    a, b, e = draws("lognormal", 3)
    assert not warned(pd.DataFrame({"a": a, "y": a + e}), "backwards")
    assert not warned(pd.DataFrame({"a": a, "b": b, "y": (a * b * e) ** 0.5}), "backwards")


def test_randomised_columns_that_depend_on_each_other_are_reported():
    a, e = draws("normal", 2)
    found = mf.discover(pd.DataFrame({"a": a, "b": a + e}), randomised=["a", "b"])
    assert found.edges.empty and len(found.warnings) == 1
    assert "'a and b' depend on each other, but have no edge" in found.warnings[0]


def test_warnings_do_not_claim_that_hidden_causes_were_tried():
    assert warned(confounded(), "No arrow fully explains how 'x and y'", hidden=False)
    a, e = draws("normal", 2)
    assert warned(pd.DataFrame({"a": a, "b": a + e}), "either direction may", hidden=False)


def test_an_arc_under_the_least_gain_does_not_return_as_a_misfit():
    config = mf.StructuralConfig(least_gain=5.0)
    assert mf.discover(confounded(), config=config, hidden=False).edges.empty


_MEMORY_GROWTH = """
import warnings
import numpy as np, pandas as pd
import maskedncm_fast as mf

def note(epoch):
    line = next(line for line in open("/proc/self/status") if line.startswith("VmRSS"))
    kilobytes.append(int(line.split()[1]))

warnings.simplefilter("ignore")
table, kilobytes = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 100))), []
config = mf.StructuralConfig(epochs=200, ordered_epochs=1, order_search=False, refine=False)
mf.discover(table.add_prefix("v"), config=config, device="cpu", callback=note)
print((kilobytes[199] - kilobytes[20]) / 1000)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_epochs():
    """Run apart, since a heap that other tests left full of holes would hide the growth."""
    megabytes = float(subprocess.check_output([sys.executable, "-c", _MEMORY_GROWTH]))
    assert megabytes < 10
