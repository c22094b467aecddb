import multiprocessing
import sys

import numpy as np
import pytest
import torch

from maskedncm_fast import InputError, _native
from maskedncm_fast.reference.random import random_uniforms

pytestmark = pytest.mark.usefixtures("isa")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gemm_matches_numpy_at_awkward_sizes(dtype):
    rng = np.random.default_rng(0)
    for m, n, k in [(1, 1, 1), (8, 16, 3), (13, 75, 31), (32, 112, 5), (5, 9, 0)]:
        a, b = rng.normal(size=(m, k)).astype(dtype), rng.normal(size=(k, n)).astype(dtype)
        c = np.full((m, n), np.nan, dtype)
        _native.call("probe_gemm", a, b, c, m, n, k)
        np.testing.assert_allclose(c, a.astype(float) @ b, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("dtype", "reach"), [(np.float32, 86), (np.float64, 707)])
def test_exp_keeps_its_digits_and_special_values(dtype, reach):
    x = np.append(np.linspace(-reach, reach, 10_001), [0, np.nan, np.inf, -np.inf]).astype(dtype)
    y = np.empty_like(x)
    _native.call("probe_exp", x, y)
    np.testing.assert_allclose(y, np.exp(x.astype(np.longdouble)), rtol=3 * np.finfo(dtype).eps)


def test_random_numbers_match_the_reference_and_are_uniform():
    drawn = np.empty(100_003, np.float32)
    _native.call("probe_uniforms", 2**62 + 5, 7, drawn)
    np.testing.assert_array_equal(drawn, random_uniforms(2**62 + 5, 7, np.arange(len(drawn))))
    assert abs(drawn.mean() - 0.5) < 0.004
    assert abs(np.corrcoef(drawn[1:], drawn[:-1])[0, 1]) < 0.013


def test_wrong_arrays_raise_instead_of_crashing():
    x = np.zeros(8, np.float32)
    frozen = x.copy()
    frozen.flags.writeable = False
    for arguments in [(x,), (x, x.astype(float)), (x[::2], x[:4]), (x, frozen), (x, "text")]:
        with pytest.raises(TypeError):
            _native.call("probe_exp", *arguments)
    with pytest.raises(ValueError, match="shapes"):
        _native.call("probe_exp", x, x[:3])


def test_an_unknown_instruction_set_is_named(monkeypatch):
    monkeypatch.setenv("MASKEDNCM_ISA", "avx9")
    with pytest.raises(InputError, match="avx9"):
        _native.instruction_set()


def threaded_work():
    largest = _native.call("probe_read", np.full(2**20, 7, np.uint8))
    denormals = torch.full((2**18,), 1e-40) * 2
    return largest, bool(denormals.view(torch.int32).min() > 0)


@pytest.mark.skipif(sys.platform != "linux", reason="forking is the default only on Linux")
def test_threads_survive_a_fork_and_keep_their_floating_point_mode():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert threaded_work() == (7, True)
        child = multiprocessing.get_context("fork").Process(
            target=lambda: sys.exit(threaded_work() != (7, True))
        )
        child.start()
        child.join(60)
        child.kill()
        assert child.exitcode == 0
        assert threaded_work() == (7, True)
    finally:
        torch.set_num_threads(before)
