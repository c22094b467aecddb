"""The shared operator plumbing, driven through a toy operator."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

from maskedncm_fast import _native
from maskedncm_fast._core.errors import BackendError, InputError
from maskedncm_fast._native.operators import define_operator
from maskedncm_fast.ops._dispatch import check_floats, dispatch

pytestmark = pytest.mark.skipif(bool(_native.obstacle()), reason="needs the native backend")


def _reference(x, y, scale):
    return scale * x * y.exp()


def _cpu(x, y, scale):
    assert x.is_contiguous() and x.dtype in (torch.float32, torch.float64)
    grown = scale * np.exp(y.detach().numpy())
    return torch.from_numpy(x.detach().numpy() * grown), torch.from_numpy(grown)


_operator = define_operator(
    "toy(Tensor x, Tensor y, float scale) -> (Tensor, Tensor)",
    cpu=_cpu,
    fake=lambda x, y, scale: (x.new_empty(x.shape), x.new_empty(x.shape)),
    gradients=lambda up, inputs, kept, needed: [up * kept[0], up * kept[0] * inputs[0], None],
    reference=_reference,
)


def toy(x, y, backend="auto"):
    dtype = check_floats(x=x, y=y)
    return dispatch("toy", backend, lambda *a: _operator(*a)[0], _reference, dtype, x, y, 2.0)


@pytest.fixture
def x():
    return torch.linspace(-1, 1, 6, dtype=torch.float64).reshape(2, 3).T.requires_grad_()


def test_second_derivatives_are_right_when_one_tensor_is_passed_twice(x):
    assert torch.autograd.gradcheck(lambda x: toy(x, x, "native"), x, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: toy(x, x, "native"), x)
    (got,) = torch.autograd.grad(toy(x, x, "native").sum(), x, create_graph=True)
    torch.testing.assert_close(got, 2 * x.exp() * (1 + x))


def test_forward_mode_and_transforms_use_the_reference_or_raise(x):
    slope = 2 * x.exp() * (1 + x)
    ones = torch.ones_like(x)
    torch.testing.assert_close(torch.func.jvp(lambda x: toy(x, x), (x,), (ones,))[1], slope)
    torch.testing.assert_close(torch.func.grad(lambda x: toy(x, x).sum())(x), slope)
    torch.testing.assert_close(torch.vmap(toy)(x, x), toy(x, x))
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, ones)
        torch.testing.assert_close(forward_ad.unpack_dual(toy(dual, dual)).tangent, slope)
        with pytest.raises(BackendError, match="forward-mode"):
            toy(dual, dual, "native")


def test_it_compiles_as_one_graph(x):
    compiled = torch.compile(toy, fullgraph=True, backend="aot_eager")
    (got,) = torch.autograd.grad(compiled(x, x, "native").sum(), x)
    torch.testing.assert_close(got, 2 * x.exp() * (1 + x))


def test_half_precision_is_computed_in_single(x):
    half = x.detach().bfloat16()
    assert torch.equal(toy(half, half), toy(half.float(), half.float()).bfloat16())
    with torch.autocast("cpu"):
        assert toy(half, half.float()).dtype == torch.float32
        assert toy(x, x).dtype == torch.float64


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "must be a torch.Tensor"),
        (torch.ones(2).long(), "torch.int64"),
        (torch.ones(2).double(), "Convert one"),
        (torch.ones(2, device="meta"), "is on meta"),
        (torch.ones(2).to_sparse(), "dense"),
    ],
)
def test_bad_tensors_are_named(y, message):
    with pytest.raises(InputError, match=message):
        toy(torch.ones(2), y)
