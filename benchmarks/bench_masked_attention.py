import os
from functools import partial

import pytest
import torch
from torch._inductor import config as inductor_config
from torch.nn.functional import scaled_dot_product_attention

from attention_cases import barley_adjacency, forward_and_backward, token_mask
from maskedncm_fast import ops, reference

SDPA = {"`scaled_dot_product_attention`": scaled_dot_product_attention}


def _compare(compare, case, mask, baselines, at_least, **sizes):
    ours = forward_and_backward(partial(ops.masked_attention, backend="native"), mask, **sizes)
    theirs = {name: forward_and_backward(f, mask, **sizes) for name, f in baselines.items()}
    for baseline in theirs.values():
        torch.testing.assert_close(ours(), baseline(), rtol=1e-4, atol=1e-4)
    measure = f"`masked_attention`, forward and backward, {case}"
    compare(measure, ours, theirs, at_least=at_least, rounds=11)


def bench_barley_tokens(compare, monkeypatch):
    # torch takes CXX for one program's name, so it cannot use a launcher such as "ccache g++".
    compiler = (os.environ.get("CXX") or "c++").split()[-1]
    monkeypatch.setattr(inductor_config.cpp, "cxx", (compiler,))
    baselines = {**SDPA, "compiled reference": torch.compile(reference.masked_attention)}
    mask = token_mask(barley_adjacency())
    _compare(compare, "Barley's 96-token mask, B=1000, D=32", mask, baselines, 5, batch=1000)


def bench_barley_nodes(compare):
    mask = barley_adjacency().T | torch.eye(48, dtype=torch.bool)
    _compare(compare, "Barley's 48-token mask, B=1000, D=32", mask, SDPA, None, batch=1000)


@pytest.mark.parametrize(("tokens", "batch", "width"), [(96, 1000, 32), (512, 32, 64)])
def bench_full_mask(compare, tokens, batch, width):
    mask = torch.ones(tokens, tokens, dtype=torch.bool)
    case = f"a full mask, T={tokens}, B={batch}, D={width}"
    _compare(compare, case, mask, SDPA, 0.9, batch=batch, width=width)
