import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskedncm_fast.inference.elimination import marginal
from threads import two_threads

BACKENDS = ["native", "reference"]


@pytest.mark.parametrize("backend", BACKENDS)
@given(seed=st.integers(0, 2**32))
def test_marginals_equal_einsum(isa, backend, seed):
    rng = np.random.default_rng(seed)
    sizes = dict(enumerate(rng.integers(1, 6, 8).tolist()))
    scopes = [rng.permutation(8)[: rng.integers(1, 5)].tolist() for _ in range(7)]
    factors = [(scope, rng.random([sizes[v] for v in scope])) for scope in scopes]
    keep = rng.permutation(sorted(set().union(*scopes)))[: rng.integers(0, 3)].tolist()
    expected = np.einsum(*[x for scope, table in factors for x in (table, scope)], keep)
    found = marginal(factors, sizes, {v: sizes[v] for v in keep}, backend)
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_large_steps_are_right_on_two_threads(isa):
    rng = np.random.default_rng(0)
    factors = [((a, b), rng.random((20, 20))) for a in range(4) for b in range(a)]
    operands = [x for scope, table in factors for x in (table, scope)]
    with two_threads():
        found = marginal(factors, dict.fromkeys(range(4), 20), {3: 20}, "native")
    np.testing.assert_allclose(found, np.einsum(*operands, [3]), rtol=1e-12)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_order_avoids_a_hub_and_a_hopeless_product_is_declined(backend):
    sizes, table = dict.fromkeys(range(300), 2), np.array([[0.9, 0.1], [0.2, 0.8]])
    star = [((0,), np.array([0.5, 0.5])), *(((0, leaf), table) for leaf in range(1, 300))]
    np.testing.assert_allclose(marginal(star, sizes, {1: 2}, backend), [0.55, 0.45])
    clique = [((a, b), table) for a in range(40) for b in range(a)]
    assert marginal(clique, sizes, {0: 2}, backend) is None
