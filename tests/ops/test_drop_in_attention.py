"""`scaled_dot_product_attention` and `AttentionMask`, against torch's own attention."""

import math
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.nn.functional import scaled_dot_product_attention as theirs

from maskedncm_fast import Graph, InputError, _native, ops
from maskedncm_fast.ops._listed_attention import sparse_pairs
from maskedncm_fast.reference.operators.listed_attention import list_pairs, listed_attention

pytestmark = [
    pytest.mark.skipif(bool(_native.obstacle()), reason="needs the native backend"),
    pytest.mark.filterwarnings("ignore:Sparse"),
]
ours = ops.scaled_dot_product_attention
QUERIES, KEYS = 150, 131


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def draw(width=16, leading=(2, 3), dtype=torch.float32):
    return [torch.randn(*leading, rows, width, dtype=dtype) for rows in (QUERIES, KEYS, KEYS)]


def sparse(*leading, density=0.03):
    return torch.rand(*leading, QUERIES, KEYS) < density


def added(mask):
    return torch.randn(mask.shape).masked_fill(~mask, -math.inf)


def results(attention, *arguments, **options):
    """The output, and the gradient of each floating-point tensor."""
    inputs = [
        x.detach().requires_grad_() if torch.is_tensor(x) and x.is_floating_point() else x
        for x in arguments
    ]
    out = attention(*inputs, **options)
    upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(out)
    leaves = [x for x in inputs if torch.is_tensor(x) and x.requires_grad]
    return [out.detach(), *torch.autograd.grad(out, leaves, upstream)]


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("width", [3, 8, 12, 16, 32, 64, 70])
def test_a_sparse_mask_runs_the_kernel_and_matches_torch(isa, kernels_run, width):
    q, k, v = draw(width)
    for mask in (sparse(), added(sparse(2, 1))):
        assert_same(results(ours, q, k, v, mask), results(theirs, q, k, v, mask))
    assert kernels_run == ["list_pairs", "listed_attention", "listed_attention_backward"] * 2


@given(st.data())
def test_any_broadcast_and_layout_matches_torch(data):
    leading = data.draw(st.lists(st.integers(2, 3), min_size=1, max_size=3))

    def thinned():
        kept = leading[data.draw(st.integers(0, len(leading))) :]
        return [extent if data.draw(st.booleans()) else 1 for extent in kept]

    q, (_, k, v) = draw(4, leading)[0], draw(4, thinned())
    mask = sparse(*thinned(), density=0.01)
    mask = added(mask) if data.draw(st.booleans()) else mask
    layouts = [mask, mask.mT.contiguous().mT, mask.expand(*leading, -1, -1)]
    mask = data.draw(st.sampled_from([*layouts, mask.repeat_interleave(2, -1)[..., ::2]]))
    want = results(theirs, q, k, v, mask, scale=0.3)
    assert_same(results(ours, q, k, v, mask, scale=0.3), want)
    for attention in (ours, ops.masked_attention):
        assert_same(results(attention, q, k, v, ops.AttentionMask(mask), scale=0.3), want[:4])


@pytest.mark.parametrize("dtype", [torch.bool, torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(1, 1), (7, 200), (3, 65, 64)])
def test_the_scan_finds_the_references_pairs(isa, dtype, shape):
    readable = torch.rand(shape) < 0.1
    mask = readable if dtype == torch.bool else added(readable).to(dtype)
    for stored in (mask, mask.mT.contiguous().mT):
        assert torch.equal(sparse_pairs(stored, 1).positions, list_pairs(mask))
    assert torch.equal(sparse_pairs(~readable, 1, true_blocks=True).positions, list_pairs(readable))


def test_dense_small_and_causal_calls_go_to_torch(kernels_run):
    q, k, v = draw()
    calls = [
        ((q, k, v), {}),
        ((q, k, v, None, 0.0, True), {}),
        ((q, k, v), {"attn_mask": sparse(density=0.5), "dropout_p": 0.2}),
        ((q, k, v, torch.rand(2, 1, 1, KEYS) < 0.05), {}),
        ((q[:, :, :5], k, v, causal_lower_right(5, KEYS)), {}),
        ((q[:, :, :5], k, v, sparse()[:5]), {}),
        ((q[:0], k[:0], v[:0], sparse()), {}),
        ((q, k, v, sparse(), 1.0), {}),
    ]
    for arguments, options in calls:
        outputs = [(torch.manual_seed(0), f(*arguments, **options))[1] for f in (ours, theirs)]
        assert torch.equal(*outputs)
    assert "listed_attention" not in kernels_run


@pytest.mark.parametrize(
    "change",
    [
        {"attn_mask": sparse().long()},
        {"attn_mask": sparse().T},
        {"attn_mask": sparse(5)},
        {"attn_mask": added(sparse()).double()},
        {"attn_mask": sparse().tolist()},
        {"key": draw()[1].double()},
        {"key": draw(8)[1]},
        {"key": draw(leading=(2, 2))[1], "enable_gqa": True},
        {"enable_gqa": 1},
        {"query": draw()[0][:1], "key": draw()[1][:1], "attn_mask": sparse(2, 3)},
        {"value": None},
        {"scale": "1"},
        {"dropout_p": 1.5},
    ],
    ids=lambda change: next(iter(change)),
)
def test_bad_input_gets_torchs_error(change):
    arguments = dict(zip(("query", "key", "value"), draw(), strict=True), attn_mask=sparse())
    keywords = arguments | change
    positional = [keywords.pop(name) for name in arguments]
    with pytest.raises(Exception) as expected:
        theirs(*positional, **keywords)
    with pytest.raises(expected.type) as found:
        ours(*positional, **keywords)
    assert str(found.value) == str(expected.value)


def test_grouped_heads_half_precision_and_layout(kernels_run):
    q, (_, k, v), mask = draw(leading=(2, 6))[0], draw(), sparse(density=0.005)
    grouped = [results(f, q, k, v, mask, enable_gqa=True) for f in (ours, theirs)]
    assert_same(*grouped)
    by_token = [x[:, :3].transpose(1, 2).contiguous().transpose(1, 2) for x in (q, k, v)]
    assert ours(*by_token, mask).stride() == theirs(*by_token, mask).stride()
    halves = [x.bfloat16() for x in by_token]
    want = theirs(*[x.float() for x in halves], mask).bfloat16()
    torch.testing.assert_close(ours(*halves, mask), want)
    with torch.autocast("cpu"):
        torch.testing.assert_close(ours(*[x.float() for x in halves], mask), want)
    assert kernels_run.count("listed_attention") == 4


def test_the_result_is_laid_out_like_torchs(kernels_run):
    q, k, v = draw()
    by_token, mask = q.transpose(1, 2).contiguous().transpose(1, 2), sparse()
    calls = [
        (by_token, k, v, mask[None, None]),
        (by_token, k, v, mask[None]),
        (by_token, k, v, added(mask).requires_grad_()),
        (by_token, k[:1], v[:1], mask),
        (by_token, k, v[..., :3], mask),
        (q.mT.contiguous().mT, k, v, mask),
    ]
    assert [ours(*call).stride() for call in calls] == [theirs(*call).stride() for call in calls]
    assert kernels_run.count("listed_attention") == len(calls)


def test_lazily_negated_keys_and_values():
    (q, k, v), mask = draw(), sparse()
    assert_same(ours(q, torch._neg_view(k), torch._neg_view(v), mask), theirs(q, -k, -v, mask))


def test_float32_biases_keep_their_meaning_at_other_precisions():
    q, k, v = (x.half() for x in draw())
    bias = torch.full((QUERIES, KEYS), -1e5)
    assert torch.equal(ours(q, k, v, ops.AttentionMask(bias)), theirs(q, k, v, bias))
    inputs, bias = draw(dtype=torch.float64), added(sparse())
    assert_same(ours(*inputs, bias), theirs(*inputs, bias.double()))


@pytest.mark.parametrize("density", [0.03, 0.9])
def test_a_mask_read_in_inference_mode_serves_for_training(density):
    inputs, bias = draw(), added(sparse(density=density))
    with torch.inference_mode():
        mask = ops.AttentionMask(bias)
    assert_same(results(ours, *inputs, mask), results(theirs, *inputs, bias)[:4])


def test_dropout_follows_torchs_generator_and_distribution(kernels_run):
    q, k, _ = draw()
    mask, identity = sparse(2, 1, density=0.1), torch.eye(KEYS)
    weights = theirs(q, k, identity, mask)
    first, second = (ours(q, k, identity, mask, 0.3) for _ in range(2))
    torch.manual_seed(1)
    seeded = ours(q, k, identity, mask, 0.3)
    torch.manual_seed(1)
    assert torch.equal(ours(q, k, identity, mask, 0.3), seeded) and not torch.equal(first, second)
    assert_same(first, weights * (first > 0) / 0.7)
    kept = (first > 0).transpose(0, 1)[:, mask[:, 0]].float()
    assert kept.mean().item() == pytest.approx(0.7, abs=0.02)
    assert (kept[0] * kept[1]).mean().item() == pytest.approx(0.49, abs=0.04)
    assert kernels_run.count("listed_attention") == 4


def operator_inputs(queries=4, keys=5, width=2, masks=(2, 1), leading=(2, 3)):
    positions = list_pairs(torch.rand(*masks, queries, keys) < 0.4)
    shapes = [*((*leading, rows, width) for rows in (queries, keys, keys)), (len(positions),)]
    leaves = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    count = len(positions) * math.prod(leading) // math.prod(masks)
    return leaves, (positions, 2.0 * (torch.rand(count) < 0.5).double(), *masks, None)


@pytest.mark.parametrize(("masks", "leading"), [((1, 1), (1, 1)), ((1, 3), (2, 3))])
def test_the_kernel_matches_its_reference_under_dropout_and_threads(isa, masks, leading):
    leaves, rest = operator_inputs(1100, 20, 8, masks, leading)
    want = results(lambda *x: listed_attention(*x, *rest), *leaves)
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        got = results(lambda *x: torch.ops.maskedncm_fast.listed_attention(*x, *rest)[0], *leaves)
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(got, want)


def test_opcheck_and_derivatives_of_every_kind():
    leaves, rest = operator_inputs()
    operator = torch.ops.maskedncm_fast.listed_attention
    torch.library.opcheck(operator, (*leaves, *rest))
    assert torch.autograd.gradgradcheck(lambda *x: operator(*x, *rest)[0], leaves, fast_mode=True)
    attention = partial(ops.masked_attention, mask=ops.AttentionMask(torch.eye(5)[1:] > 0))
    checks = {"check_forward_ad": True, "check_batched_grad": True, "fast_mode": True}
    assert torch.autograd.gradcheck(attention, leaves[:3], **checks)
    assert torch.autograd.gradgradcheck(attention, leaves[:3], fast_mode=True)


@pytest.mark.parametrize("positions", [[3, 3], [4, 2], [-1], [20]])
def test_the_kernel_checks_its_list(positions):
    (q, k, v, _), _ = operator_inputs()
    with pytest.raises(ValueError, match="pair"):
        torch.ops.maskedncm_fast.listed_attention(
            q, k, v, None, torch.tensor(positions), None, 1, 1, None
        )


@pytest.mark.parametrize("attention", [ours, ops.masked_attention])
def test_it_compiles_as_one_graph(attention, kernels_run):
    compiled = torch.compile(attention, fullgraph=True, backend="aot_eager")
    for batch in (2, 3):
        inputs, mask = draw(leading=(batch, 3)), sparse()
        want = results(theirs, *inputs, mask)
        assert_same(results(compiled, *inputs, ops.AttentionMask(mask)), want)
    assert_same(results(compiled, *inputs, mask), want)
    assert kernels_run.count("listed_attention") == 2


@pytest.mark.parametrize("bias", [causal_upper_left, causal_lower_right])
def test_torchs_causal_masks_are_read_by_their_meaning(bias):
    q, k, v = draw()
    q, mask = q[:, :, :100], bias(100, KEYS)
    want = theirs(q, k, v, mask)
    assert_same(ops.masked_attention(q, k, v, mask), want)
    assert_same(ours(q, k, v, ops.AttentionMask(mask)), want)


def test_every_sparse_layout_gives_its_stored_entries():
    readable = sparse()
    biases = torch.rand(QUERIES, KEYS) + 0.1
    for convert in (
        torch.Tensor.to_sparse_coo,
        torch.Tensor.to_sparse_csr,
        torch.Tensor.to_sparse_csc,
    ):
        assert torch.equal(ops.AttentionMask(convert(readable)).to_dense(), readable)
        found = ops.AttentionMask(convert(biases * readable)).to_dense()
        assert torch.equal(found, biases.masked_fill(~readable, -math.inf))
    batched = sparse(2)
    for stored in (batched.to_sparse(), batched.to_sparse(1)):
        assert torch.equal(ops.AttentionMask(stored).to_dense(), batched)
    unsorted = torch.sparse_coo_tensor(
        [[1, 0, 1, 0], [0, 1, 0, 0]], [True, True, True, False], (2, 2)
    )
    assert ops.AttentionMask(unsorted).to_dense().tolist() == [[False, True], [True, False]]


def test_a_graphs_nodes_read_themselves_their_parents_and_their_neighbours():
    graph = Graph(
        [*"dcba"], directed=[("a", "b")], undirected=[("c", "d")], bidirected=[("a", "c")]
    )
    dense = ops.AttentionMask(graph).to_dense()
    reads = {
        a: {b for b, yes in zip(graph.nodes, row, strict=True) if yes}
        for a, row in zip(graph.nodes, dense, strict=True)
    }
    assert reads == {"a": {*"ac"}, "b": {*"ab"}, "c": {*"acd"}, "d": {*"cd"}}


def test_a_mask_too_large_to_store_densely():
    n = 200_000
    indices = torch.stack([torch.arange(n), torch.arange(n).roll(1)])
    mask = ops.AttentionMask(torch.sparse_coo_tensor(indices, torch.ones(n, dtype=bool), (n, n)))
    x = torch.randn(n, 2)
    for attention in (ours, ops.masked_attention):
        assert torch.equal(attention(x, x, x, mask), x.roll(1, 0))


def test_a_mask_is_a_copy_and_works_wherever_its_tensor_would():
    q, k, v = draw()
    for dense in (sparse(), sparse(density=0), sparse(density=0.9), sparse()[:1], added(sparse())):
        mask, gate = ops.AttentionMask(dense), torch.rand(QUERIES, KEYS)
        want, gated = theirs(q, k, v, dense), ops.masked_attention(q, k, v, dense, gate=gate)
        dense.zero_()
        assert_same(ours(q, k, v, mask), want)
        assert_same(ops.masked_attention(q, k, v, mask, backend="reference"), want)
        assert_same(ops.masked_attention(q, k, v, mask, gate=gate), gated)
        assert ops.masked_attention(q[:0], k[:0], v[:0], mask).shape == (0, *want.shape[1:])
    with pytest.raises(InputError, match="does not broadcast"):
        ops.masked_attention(k, q, q, mask)


@pytest.mark.parametrize(
    "mask", [None, [[True]], torch.ones(3) > 0, torch.eye(3).long(), torch.eye(3, device="meta")]
)
def test_a_bad_mask_is_named(mask):
    with pytest.raises(InputError, match="`mask`"):
        ops.AttentionMask(mask)
