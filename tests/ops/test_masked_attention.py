import math
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention

from maskedncm_fast import _native, ops, reference
from maskedncm_fast._core.errors import InputError

pytestmark = pytest.mark.skipif(bool(_native.obstacle()), reason="needs the native backend")
native = partial(ops.masked_attention, backend="native")
both_backends = pytest.mark.parametrize("attention", [native, reference.masked_attention])
both_forms = pytest.mark.parametrize("density", [0.1, 0.9], ids=["sparse", "dense"])


def draw(queries, keys, width=16, value_width=16, leading=(2, 3)):
    torch.manual_seed(queries + keys)
    shapes = [(queries, width), (keys, width), (keys, value_width)]
    return [torch.randn(*leading, *shape) for shape in shapes]


def results(attention, dtype, q, k, v, mask=None, gate=None, **options):
    """The output, and the gradient of every floating-point input."""
    inputs = [
        x.to(dtype, copy=True).requires_grad_() if x is not None and x.is_floating_point() else x
        for x in (q, k, v, mask, gate)
    ]
    out = attention(*inputs[:4], **options, **({} if gate is None else {"gate": inputs[4]}))
    upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(out)
    leaves = [x for x in inputs if x is not None and x.requires_grad]
    return [x.detach().double() for x in (out, *torch.autograd.grad(out, leaves, upstream))]


def assert_parity(*arguments, oracle=reference.masked_attention, **options):
    want = results(oracle, torch.float64, *arguments, **options)
    got = results(native, torch.float32, *arguments, **options)
    torch.testing.assert_close(got, want, rtol=1e-4, atol=2e-5)
    got = results(native, torch.float64, *arguments, **options)
    torch.testing.assert_close(got, want, rtol=1e-11, atol=1e-12)


@both_forms
@pytest.mark.parametrize(
    "sizes", [(1, 1, 1, 1), (31, 33, 32, 32), (97, 50, 7, 70), (49, 260, 40, 3)], ids=str
)
def test_it_matches_torchs_attention(isa, sizes, density):
    q, k, v = draw(*sizes)
    mask = torch.rand(sizes[:2]) < density
    assert_parity(q, k, v, mask, oracle=scaled_dot_product_attention)
    added = torch.randn(sizes[:2]).masked_fill(~mask, -math.inf)
    assert_parity(q, k, v, added, oracle=scaled_dot_product_attention, scale=-0.2)


@given(st.data())
def test_any_broadcast_matches_the_reference(data):
    leading = data.draw(st.lists(st.integers(1, 3), max_size=3))
    queries, keys = data.draw(st.tuples(st.integers(0, 60), st.integers(0, 60)))

    def thinned(shape):
        kept = shape[data.draw(st.integers(0, len(shape))) :]
        return [extent if data.draw(st.booleans()) else 1 for extent in kept]

    q = draw(queries, keys, leading=leading)[0]
    _, k, v = draw(queries, keys, leading=thinned(leading))
    mask = torch.rand(thinned([*leading, queries, keys])) < data.draw(st.sampled_from([0.2, 0.9]))
    gate = torch.rand(thinned([*leading, queries, keys])) * 0.9 + 0.1
    assert_parity(q, k, v, mask, gate)


@pytest.mark.parametrize("band", [None, 0, 3, 70])
def test_threads_may_share_one_slice(band):
    q, k, v = draw(1100, 150, 8, 8, leading=(1, 1))
    gate = None if band is None else (torch.rand(1100, 150) * 0.9 + 0.1).tril(band).triu(-band)
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert_parity(q, k, v, None, gate)
    finally:
        torch.set_num_threads(before)


@both_backends
@both_forms
def test_a_gate_multiplies_the_weights_and_has_no_gradient_at_zero(attention, density):
    q, k, v = draw(40, 50)
    gate = torch.rand(40, 50) * (torch.rand(40, 50) < density)
    gate[:, 0] = 1

    def multiplied(q, k, v, mask, gate):
        weights = (q @ k.mT / 4).exp() * gate
        return weights / weights.sum(-1, keepdim=True) @ v

    want = results(multiplied, torch.float64, q, k, v, None, gate)
    want[-1][gate == 0] = 0
    torch.testing.assert_close(results(attention, torch.float64, q, k, v, None, gate), want)


@both_backends
@both_forms
@pytest.mark.parametrize("poison", [math.nan, math.inf, 3e38])
def test_what_is_masked_out_changes_no_bit(attention, density, poison):
    q, k, v = draw(60, 60)
    mask, gate = torch.rand(60, 60) < density, torch.rand(60, 60)
    mask[7], mask[:, 9] = False, False
    want = results(attention, torch.float32, q, k, v, mask, gate)
    q[..., 7, :], k[..., 9, :], v[..., 9, :], gate[~mask] = poison, poison, poison, poison
    got = results(attention, torch.float32, q, k, v, mask, gate)
    torch.testing.assert_close(got, want, rtol=0, atol=0)
    assert not got[0][..., 7, :].any()


@both_backends
@both_forms
@pytest.mark.parametrize("which", [1, 2], ids=["key", "value"])
def test_nan_reaches_exactly_the_queries_that_read_it(attention, density, which):
    inputs = draw(60, 60)
    mask = torch.rand(60, 60) < density
    want = results(attention, torch.float32, *inputs, mask)
    inputs[which][..., 9, :] = math.nan
    got = results(attention, torch.float32, *inputs, mask)
    readers = mask[:, 9]
    assert readers.any() and got[0][..., readers, :].isnan().all()
    for found, clean in zip(got[:2], want[:2], strict=True):
        assert torch.equal(found[..., ~readers, :], clean[..., ~readers, :])


def test_a_row_of_huge_finite_biases_keeps_its_gradient():
    q, k, v = draw(40, 40)
    mask = torch.zeros(40, 40)
    mask[3] = torch.finfo(torch.float32).min
    assert_parity(q, k, v, mask)


def test_first_and_second_derivatives():
    q, k, v = (x.double().requires_grad_() for x in draw(3, 4, 2, 2, leading=(2, 1)))
    gate = (torch.rand(3, 4, dtype=torch.float64) * 0.8 + 0.1).requires_grad_()
    mask = torch.ones(3, 4, dtype=torch.bool).tril(-1)

    def gated(q, k, v, gate):
        return ops.masked_attention(q, k, v, mask, gate=gate)

    assert torch.autograd.gradcheck(gated, (q, k, v, gate), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(gated, (q, k, v, gate), fast_mode=True)


def test_opcheck():
    ops.masked_attention  # noqa: B018 (importing it registers the operator)
    inputs = [x.requires_grad_() for x in (*draw(5, 6), torch.randn(2, 1, 5, 6))]
    torch.library.opcheck(torch.ops.maskedncm_fast.masked_attention, (*inputs, None))


def test_it_compiles_as_one_graph_for_any_size():
    compiled = torch.compile(native, fullgraph=True, backend="aot_eager", dynamic=True)
    for tokens in (5, 9):
        inputs = (*draw(tokens, 7), torch.rand(tokens, 7) < 0.5, torch.rand(tokens, 7))
        torch.testing.assert_close(
            results(compiled, torch.float32, *inputs, scale=1 / tokens),
            results(native, torch.float32, *inputs, scale=1 / tokens),
        )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_and_autocast_sum_in_single(dtype):
    q, k, v = (x.to(dtype) for x in draw(20, 30))
    want = native(q.float(), k.float(), v.float()).to(dtype)
    assert torch.equal(native(q, k, v), want)
    with torch.autocast("cpu", dtype):
        got = native(q, k.float(), v)
    assert got.dtype == dtype and torch.equal(got, want)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"k": torch.ones(2, 3, 5, 15)}, "must have the shapes"),
        ({"v": torch.ones(2, 3, 6, 16)}, "must have the shapes"),
        ({"v": torch.ones(2, 2, 5, 16)}, "must have the shapes"),
        ({"q": torch.ones(16)}, "must have the shapes"),
        ({"mask": torch.ones(5, 4)}, "does not broadcast"),
        ({"gate": torch.ones(1, 2, 3, 4, 5)}, "does not broadcast"),
        ({"mask": torch.ones(4, 5, dtype=torch.int64)}, r"mask\.bool\(\)"),
        ({"mask": [[True]]}, "must be a torch.Tensor"),
        ({"mask": torch.ones(4, 5, device="meta")}, "is on meta"),
        ({"gate": torch.full((4, 5), 1.5)}, "holds 1.5"),
        ({"gate": torch.full((4, 5), -0.5)}, "holds -0.5"),
        ({"gate": torch.full((4, 5), math.nan)}, "holds nan"),
        ({"scale": math.nan}, "finite number"),
        ({"scale": "2"}, "finite number"),
        ({"backend": "natve"}, "Did you mean 'native'"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        ops.masked_attention(**dict(zip("qkv", draw(4, 5), strict=True)) | change)


def test_the_kernel_refuses_shapes_that_disagree():
    ops.masked_attention  # noqa: B018
    q, k, v = draw(4, 5)
    with pytest.raises(ValueError, match="shapes disagree"):
        torch.ops.maskedncm_fast.masked_attention(q, k[:1], v, torch.zeros(1, 1, 4, 5), None)
