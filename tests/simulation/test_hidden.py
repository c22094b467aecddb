import pytest

import maskedncm_fast as mf


@pytest.mark.filterwarnings("ignore:No model drawn")
@pytest.mark.parametrize(
    ("name", "query", "is_identified"),
    [
        ("instrument", None, False),
        ("frontdoor", None, True),
        ("napkin", None, True),
        ("bow", "P(Y[X=0]=0 | X=1, Y=1)", False),
        ("chain", "P(Y[X=1]=1, Y[X=0]=0)", False),
        ("u [latent]\nu -> x -> y <- u; w -- x", "P(y=1 | do(x=1)) / P(y=1 | do(x=0))", False),
        ("x -> m -> y; x -> y", "E[y[x=1, m=m[x=0]]] - E[y[x=0]]", False),
    ],
)
def test_the_truth_lies_in_its_bounds_and_the_rows_lead_to_them(name, query, is_identified):
    case = mf.simulate(name, query=query, rows=200_000)
    truth = case.truth
    assert set(case.data) == set(case.graph.nodes) - set(case.graph.latent)
    assert (truth.graph.bidirected, truth.graph.undirected) == (case.graph.bidirected, ())
    assert truth.lower - 1e-9 <= truth.value <= truth.upper + 1e-9
    assert (truth.upper - truth.lower < 1e-9) == is_identified
    b = mf.bound(case.data, case.graph, truth.query)
    assert (b.lower, b.upper) == pytest.approx((truth.lower, truth.upper), abs=0.015, rel=0.02)


def test_a_hidden_variable_cannot_be_asked_about():
    with pytest.raises(mf.QueryError, match="'u', which is hidden"):
        mf.simulate("u [latent]\nx <- u -> y", query="P(y=1 | do(u=1))")
