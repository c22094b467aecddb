"""What stands between a user and a CUDA kernel: the self-check, limits and errors."""

import warnings
from functools import partial

import pytest
import torch
from torch._subclasses import FakeTensorMode

from maskedncm_fast import ops
from maskedncm_fast._core import backend
from maskedncm_fast._core.errors import BackendError, InputError, MaskedNCMWarning
from maskedncm_fast._native import cuda, operators
from maskedncm_fast._valuation.plan import ValuationPlan
from maskedncm_fast.kernels import attention_self_check
from maskedncm_fast.ops import _dispatch
from maskedncm_fast.ops._cuda import self_check

OPERATORS = ["masked_attention", "acyclicity", "log_det_acyclicity", "mmd", "synchronous_valuation"]


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(self_check, "_verdicts", {})
    monkeypatch.setattr(_dispatch, "_checked", set())
    monkeypatch.setattr(backend, "_reasons_given", set())


@pytest.fixture
def card(emulator, monkeypatch):
    """The emulator, as the card on which every CUDA device's self-check runs."""
    first_fault = self_check.first_fault
    monkeypatch.setattr(self_check, "first_fault", lambda name, device: first_fault(name, "cpu"))
    monkeypatch.setattr(cuda, "obstacle", lambda: None)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    return emulator


def test_every_cuda_operator_has_a_self_check(emulator):
    assert {name.removesuffix("_backward") for name in operators.cuda_kernels} == {*OPERATORS}
    assert {*self_check._CASES} == {*OPERATORS}


def test_the_self_checks_pass_and_run_every_kernel(card):
    assert self_check.KERNEL_CHECKS["attention_steps"] is attention_self_check.first_fault
    names = [*OPERATORS, *self_check.KERNEL_CHECKS]
    with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
        chosen = [_dispatch.backend_on("native", "cuda:1", name) for name in names]
    assert chosen == ["native"] * len(names)
    assert {*card.launches} == {name for name in card.signatures() if "faulty" not in name}


def test_each_device_is_checked_once(card):
    state = torch.get_rng_state()
    counts = []
    for device in ["cuda:0", "cuda:0", "cuda:1"]:
        _dispatch.backend_on("auto", device, "mmd")
        counts.append(len(card.launches))
    assert 0 < counts[0] == counts[1] < counts[2]
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("broken", "error", "message"),
    [
        ("masked_attention<float>", None, "the result is off by"),
        ("masked_attention_key_grad<double>", None, "float64, gradient 2 is off by"),
        ("masked_attention_plan<float>", "no kernel image is available", "no kernel image"),
    ],
)
def test_a_failed_check_warns_or_raises(card, monkeypatch, broken, error, message):
    launch = card.launch
    monkeypatch.setattr(card, "launch", lambda k, *a: error if k == broken else launch(k, *a))
    with pytest.warns(MaskedNCMWarning, match=f"self-check on cuda:0: .*{message}"):
        assert _dispatch.backend_on("auto", "cuda:0", "masked_attention") == "reference"
    with pytest.raises(BackendError, match=message):
        _dispatch.backend_on("native", "cuda:0", "masked_attention")
    assert _dispatch.backend_on("native", "cuda:0", "mmd") == "native"


@pytest.mark.parametrize("broken", ["attention_steps<float>", "attention_probabilities<float>"])
def test_a_broken_attention_kernel_fails_its_check(card, monkeypatch, broken):
    launch = card.launch
    monkeypatch.setattr(card, "launch", lambda k, *a: None if k == broken else launch(k, *a))
    with pytest.raises(BackendError, match=r"failed its self-check on cuda:0: .* is off by"):
        _dispatch.backend_on("native", "cuda:0", "attention_steps")


def test_a_full_card_is_not_taken_for_a_broken_one(card, monkeypatch):
    def out_of_memory(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):
        patch.setattr(card, "launch", out_of_memory)
        _dispatch.backend_on("auto", "cuda:0", "mmd")
    assert _dispatch.backend_on("native", "cuda:0", "mmd") == "native"


def test_an_unchecked_operator_does_not_run_in_a_capture(card, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(BackendError, match="before capturing"):
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
        _dispatch.backend_on("native", "cuda:0", "mmd")
    assert _dispatch.backend_on("native", "cuda:0", "mmd") == "native"


def valuation_of(device, units=16, dtype=torch.float32):
    """A call on a plan that is made once, and the tensors that have gradients."""
    shapes = [(5, 3, 1), (3, units, 4), (3, units), (3, units), (3,)]
    noise, *layers = (torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes)
    mask = torch.full((3, 3), 0.5, device=device, requires_grad=True)
    options = {"plan": ValuationPlan(mask, intervened=[0]), "do": {0: 1.0}}
    run = partial(ops.synchronous_valuation, noise, mask, layers[:2], layers[2:], **options)
    return run, [noise, mask, *layers]


def training_step(device):
    """A call that runs every operator forward and backward, and the tensors that it reads."""
    torch.manual_seed(0)
    valuation, leaves = valuation_of(device)
    logits = torch.randn(5, 5).to(device).requires_grad_()

    def step():
        values, gate = valuation(backend="native"), logits.sigmoid()
        mixed = ops.masked_attention(values, values, values, gate=gate, backend="native")
        loss = ops.mmd(mixed, values + 1, bandwidth=1.0, backend="native")
        loss = loss + ops.acyclicity(gate, backend="native")
        loss = loss + ops.acyclicity(gate, "logdet", 6.0, backend="native")
        return loss.detach(), *torch.autograd.grad(loss, [*leaves, logits])

    return step, [*leaves, logits]


def test_the_host_reads_no_values_after_the_first_step(emulator, monkeypatch):
    def forbidden(*_, **__):
        raise AssertionError("this would wait for the device")

    step, _ = training_step("cpu")
    first = step()
    with monkeypatch.context() as patch:
        for name in ("item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__float__"):
            patch.setattr(torch.Tensor, name, forbidden)
        patch.setattr(torch, "tensor", forbidden)
        patch.setattr(torch, "from_numpy", forbidden)
        second = step()
    torch.testing.assert_close(second, first, rtol=0, atol=0)


def test_a_compiled_step_runs_the_kernels(emulator, monkeypatch):
    valuation, leaves = valuation_of("cpu")

    def loss():
        values = valuation(backend="native")
        mixed = ops.masked_attention(values, values, values, backend="native")
        return ops.mmd(mixed, values + 1, bandwidth=1.0) + ops.acyclicity(leaves[1])

    expected, launches = torch.autograd.grad(loss(), leaves), len(emulator.launches)
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    with monkeypatch.context() as patch:
        patch.delattr(torch.Tensor, "is_cpu")  # the emulator's stand-in cannot be traced
        torch.testing.assert_close(torch.autograd.grad(compiled(), leaves), expected)
    assert len(emulator.launches) == 2 * launches


def test_a_bad_gate_is_an_error_at_first_and_nan_later(emulator):
    q, gate = torch.ones(1, 1, 2, 4), torch.tensor([[1, 0.5], [1.5, 0]])
    with pytest.raises(InputError, match=r"holds 1\.5"):
        ops.masked_attention(q, q, q, gate=gate)
    out = ops.masked_attention(q, q, q, gate=gate)[0, 0]
    assert out[0].isfinite().all() and out[1].isnan().all()


def test_the_self_check_does_not_use_up_a_users_first_validation(card):
    _dispatch.backend_on("native", "cuda:0", "synchronous_valuation")
    run, (_, mask, *_) = valuation_of("cpu")
    mask.detach()[0, 1] = 1.5
    with pytest.raises(InputError, match=r"`mask` is 1\.5"):
        run()


def test_empty_inputs_launch_nothing_invalid(emulator):
    for kind in ("exp", "logdet"):
        assert ops.acyclicity(torch.ones(0, 70, 70), kind).shape == (0,)
        assert ops.acyclicity(torch.ones(2, 0, 0), kind).tolist() == [0, 0]
    assert ops.mmd(torch.ones(0, 3, 2), torch.ones(4, 2), bandwidth=1.0).shape == (0,)
    run, (noise, mask, *layers) = valuation_of("cpu")
    for values in (
        run.func(noise[:0], *run.args[1:]),
        run.func(*run.args, plan=ValuationPlan(mask, wanted=[])),
    ):
        assert not any(grad.any() for grad in torch.autograd.grad(values.sum(), [mask, *layers]))


def test_a_size_past_a_limit_falls_back_or_raises():
    with FakeTensorMode():
        q = torch.empty(1, 1, 3, 129, device="cuda")
        with pytest.raises(BackendError, match="at most 128 features"):
            ops.masked_attention(q, q, q, backend="native")
        with pytest.raises(InputError, match="is on cuda:0 but `mask` is on cpu"):
            ops.masked_attention(q, q, q, torch.ones(3, 3))
    with pytest.warns(MaskedNCMWarning, match="too wide"):
        assert _dispatch.backend_on("auto", "cuda:0", "mmd", "it is too wide") == "reference"


@pytest.mark.parametrize(("dtype", "units"), [(torch.float32, 416), (torch.float64, 176)])
def test_the_widest_valuation_within_the_limit_runs(emulator, monkeypatch, dtype, units):
    limits = []
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(_dispatch, "backend_on", lambda *a: limits.append(a[3]) or "reference")
    with torch.no_grad():
        for width in (units, units + 1):
            valuation_of("cpu", width, dtype)[0]()
    assert limits[0] is None and "at most" in limits[1]
    monkeypatch.setattr(_dispatch, "backend_on", lambda *_: "native")
    run, leaves = valuation_of("cpu", units, dtype)
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(run().sum(), leaves))


def test_a_launch_checks_its_arguments(emulator):
    source = torch.zeros(64)
    with pytest.raises(TypeError, match=r"argument 1 .* torch\.float32"):
        cuda.launch("faulty", 1, 64, 256, source, source.double(), 0)
    with pytest.raises(BackendError, match="too large"):
        cuda.launch("faulty", 1, 64, 256, source, source, 2**31)
    with pytest.raises(BackendError, match="Split the batch"):
        cuda.launch("faulty", 2**31, 64, 256, source, source, 0)


@pytest.mark.gpu
def test_a_step_on_a_side_stream_of_any_device_never_waits():
    expected = training_step("cuda:0")[0]()
    for index in range(torch.cuda.device_count()):
        step, leaves = training_step(f"cuda:{index}")
        step()
        torch.cuda.synchronize(index)
        with warnings.catch_warnings(), torch.cuda.stream(torch.cuda.Stream(index)):
            warnings.filterwarnings("ignore", "Synchronization debug mode")
            torch.cuda.set_sync_debug_mode("error")
            try:
                found = step()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize(index)
        assert found[0].device == leaves[0].device and torch.cuda.current_device() == 0
        torch.testing.assert_close(found, expected, check_device=False)


@pytest.mark.gpu
def test_a_step_replays_as_a_cuda_graph():
    step, leaves = training_step("cuda")
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        captured = step()
    for leaf in leaves:
        leaf.detach().mul_(0.9)
    graph.replay()
    torch.testing.assert_close(captured, step(), rtol=0, atol=0)
