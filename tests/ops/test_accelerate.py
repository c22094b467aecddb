"""torch's layers under `accelerate()`, against the same layers outside it."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from maskedncm_fast import _native, ops

pytestmark = pytest.mark.skipif(bool(_native.obstacle()), reason="needs the native backend")
TOKENS, FEATURES, HEADS = 300, 16, 2


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def blocked(*leading, keys=TOKENS):
    """Every query reads key 0, which no padding hides, and few besides."""
    mask = torch.rand(*leading, TOKENS, keys) > 1 / 2000
    mask[..., 0] = False
    return mask


def additive(mask):
    return torch.randn(mask.shape).masked_fill(mask, -math.inf)


def padding(keys=TOKENS):
    return torch.arange(keys) >= torch.tensor([[keys], [keys // 2]])


def encoder_layer(**options):
    return nn.TransformerEncoderLayer(
        FEATURES, HEADS, 32, **{"dropout": 0.0, "batch_first": True} | options
    )


def results(module, *arguments, **options):
    found = module(*arguments, **options)
    outputs = [x for x in (found if isinstance(found, tuple) else [found]) if x is not None]
    if not torch.is_grad_enabled():
        return outputs
    loss = sum((x.flatten() * torch.arange(x.numel()).sin()).sum() for x in outputs)
    return [*outputs, *torch.autograd.grad(loss, list(module.parameters()))]


def assert_unchanged(module, *arguments, **options):
    want = results(module, *arguments, **options)
    with ops.accelerate():
        got = results(module, *arguments, **options)
    torch.testing.assert_close(got, want, rtol=1e-3, atol=2e-4)


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize(("need_weights", "average"), [(False, True), (True, True), (True, False)])
def test_multihead_attention(kernels_run, batch_first, need_weights, average):
    module = nn.MultiheadAttention(FEATURES, HEADS, batch_first=batch_first)
    nn.init.normal_(module.in_proj_bias)
    x = torch.randn(2, TOKENS, FEATURES).transpose(0, int(not batch_first))
    options = {"need_weights": need_weights, "average_attn_weights": average}
    for mask in (blocked(), additive(blocked(2 * HEADS))):
        assert_unchanged(module, x, x, x, attn_mask=mask, **options)
    one = torch.randn(TOKENS, FEATURES)
    assert_unchanged(module, one, one, 2 * one, attn_mask=blocked(HEADS), **options)
    assert kernels_run.count("listed_attention") == 3


@pytest.mark.parametrize("convert", [lambda mask: mask, additive], ids=["boolean", "additive"])
def test_cross_attention_with_padding(kernels_run, convert):
    module = nn.MultiheadAttention(FEATURES, HEADS, kdim=5, vdim=7, bias=False)
    inputs = [torch.randn(tokens, 2, width) for tokens, width in [(TOKENS, 16), (900, 5), (900, 7)]]
    for mask in (blocked(keys=900), blocked(2 * HEADS, keys=900)):
        assert_unchanged(module, *inputs, convert(padding(900)), attn_mask=convert(mask))
    assert kernels_run.count("listed_attention") == 2


def test_the_returned_weights_are_those_left_by_dropout(kernels_run):
    module = nn.MultiheadAttention(FEATURES, 1, dropout=0.5, bias=False)
    x, mask = torch.randn(TOKENS, FEATURES), blocked()
    with ops.accelerate():
        out, weights = module(x, x, x, attn_mask=mask)
    values = x @ module.in_proj_weight[2 * FEATURES :].T
    torch.testing.assert_close(out, module.out_proj(weights @ values))
    assert 0.35 < (weights[~mask] == 0).float().mean() < 0.65 and "listed_attention" in kernels_run


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_encoder_layers_in_training_and_on_the_fast_path(kernels_run, norm_first, training):
    layer = encoder_layer(norm_first=norm_first, activation="gelu").train(training)
    x = torch.randn(2, TOKENS, FEATURES)
    with torch.set_grad_enabled(training):
        assert_unchanged(layer, x, blocked())
        assert_unchanged(layer, x, src_mask=blocked(), src_key_padding_mask=padding())
        assert_unchanged(layer, x, blocked().expand(2 * HEADS, -1, -1))
    assert kernels_run.count("listed_attention") == kernels_run.count("list_pairs") == 3


@pytest.mark.parametrize("density", [0.01, 0.6])
def test_a_whole_transformer_takes_tensors_and_attention_masks(kernels_run, density):
    model = nn.Transformer(FEATURES, HEADS, 1, 1, 32, dropout=0.0, batch_first=True)
    x = torch.randn(2, TOKENS, FEATURES)
    masks = [blocked() & (torch.rand(TOKENS, TOKENS) > density) for _ in range(3)]
    assert_unchanged(model, x, x, *masks)
    want = model(x, x, *masks)
    with ops.accelerate():
        got = model(x, x, *[ops.AttentionMask(~mask) for mask in masks])
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)
    assert kernels_run.count("listed_attention") == (6 if density < 0.1 else 0)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_other_calls_keep_torchs_fast_path_and_its_bits(kernels_run, monkeypatch):
    fused, calls = torch._transformer_encoder_layer_fwd, []
    monkeypatch.setattr(
        torch, "_transformer_encoder_layer_fwd", lambda *a: calls.append(1) or fused(*a)
    )
    model, x = nn.TransformerEncoder(encoder_layer(), 1).eval(), torch.randn(2, TOKENS, FEATURES)
    for options in ({}, {"src_key_padding_mask": padding()}, {"mask": blocked().triu(1)}):
        with torch.no_grad():
            assert torch.equal(ops.accelerate()(model)(x, **options), model(x, **options))
    assert len(calls) == 6 and "listed_attention" not in kernels_run


def test_extra_keys_and_bad_masks_are_left_to_torch(kernels_run):
    x = torch.randn(TOKENS, 2, FEATURES)
    for options in ({"add_bias_kv": True}, {"add_zero_attn": True}):
        module = nn.MultiheadAttention(FEATURES, HEADS, **options)
        assert_unchanged(module, x, x, x, attn_mask=blocked())
    module = nn.MultiheadAttention(FEATURES, HEADS)
    for mask in (blocked(1), blocked(3), blocked(keys=299)):
        with ops.accelerate(), pytest.raises(RuntimeError, match="shape of the"):
            module(x, x, x, attn_mask=mask)
    assert "listed_attention" not in kernels_run


@pytest.mark.filterwarnings("ignore:Support for mismatched")
@pytest.mark.parametrize("need_weights", [False, True])
def test_wrong_types_and_widths_get_torchs_error(need_weights):
    module, x = nn.MultiheadAttention(FEATURES, HEADS), torch.randn(TOKENS, 2, FEATURES)
    bias = additive(blocked())
    for tokens, hidden, mask in [
        (x, None, bias.double()),
        (x, additive(padding()).double(), bias),
        (x[..., :3], None, bias),
    ]:
        arguments = (tokens, tokens, tokens, hidden, need_weights, mask)
        with pytest.raises((RuntimeError, AssertionError)) as expected:
            module(*arguments)
        with ops.accelerate(), pytest.raises(expected.type) as found:
            module(*arguments)
        assert str(found.value) == str(expected.value)


@pytest.mark.parametrize("way", ["forward", "block", "pre_hook", "hook"])
def test_users_wrappers_and_hooks_see_the_mask_as_a_tensor(way):
    layer, seen = encoder_layer(), []

    def watched(method):
        def call(*arguments, **options):
            seen.append(options.get("attn_mask", arguments[1]))
            return method(*arguments, **options)

        return call

    def hook(module, arguments, options, *output):
        seen.append(options["attn_mask"])

    if way == "forward":
        layer.self_attn.forward = watched(layer.self_attn.forward)
    elif way == "block":
        layer._sa_block = watched(layer._sa_block)
    else:
        getattr(layer.self_attn, f"register_forward_{way}")(hook, with_kwargs=True)
    assert_unchanged(layer, torch.randn(2, TOKENS, FEATURES), blocked())
    assert torch.equal(*seen)


def test_the_block_nests_keeps_to_its_thread_and_restores_torch(kernels_run):
    before = nn.MultiheadAttention.forward, nn.TransformerEncoderLayer.forward
    layer, inputs = encoder_layer(), (torch.randn(2, TOKENS, FEATURES), blocked())
    with pytest.raises(KeyError), ops.accelerate():
        with ops.accelerate(), ThreadPoolExecutor(1) as pool:
            pool.submit(layer, *inputs).result()
        assert not kernels_run
        layer(*inputs)
        raise KeyError
    assert "listed_attention" in kernels_run
    assert before == (nn.MultiheadAttention.forward, nn.TransformerEncoderLayer.forward)


def test_autocast_and_compile(kernels_run):
    layer, x, mask = encoder_layer(), torch.randn(2, TOKENS, FEATURES), blocked()
    want = layer(x, mask)
    with ops.accelerate():
        with torch.autocast("cpu"):
            torch.testing.assert_close(layer(x, mask).float(), want, rtol=0.05, atol=0.05)
        compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
        for given in (mask, ops.AttentionMask(~mask)):
            torch.testing.assert_close(compiled(x, given), want, rtol=1e-4, atol=1e-4)
    assert kernels_run.count("listed_attention") == 2
