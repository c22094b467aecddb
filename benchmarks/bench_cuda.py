"""Operators and jobs on a GPU. Each timing is of whole calls from Python, and waits for the end."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import harness
import maskedncm_fast as mf
from attention_cases import barley_adjacency, forward_and_backward, token_mask
from bounding_cases import BarleyKernels
from maskedncm_fast import ops, reference
from maskedncm_fast._core.run import Run
from maskedncm_fast._native import cuda
from maskedncm_fast.kernels.attention import attention_steps
from valuation_cases import barley_mask, mmd_step, torch_mmd, valuation_step

# "cpu" rehearses this file on a machine with none.
DEVICE = os.environ.get("MASKEDNCM_BENCH_DEVICE", "cuda")
pytestmark = pytest.mark.skipif(DEVICE != "cpu" and bool(cuda.obstacle()), reason="needs a GPU")


def _waited_for(step, calls):
    def run():
        for _ in range(calls):
            step()
        torch.get_device_module(DEVICE).synchronize()

    return run


def _captured(step):
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def _compare(benchmark, case, ours, name, theirs, at_least, tolerance=1e-4):
    for got, want in zip(ours(), theirs(), strict=True):
        assert (got - want).norm() <= tolerance * want.norm()
    on_gpu = DEVICE != "cpu"
    calls, rounds = (20, 9) if on_gpu else (1, 1)
    others = {name: _waited_for(theirs, calls)}
    if on_gpu:
        others["ours as a CUDA graph"] = _waited_for(_captured(ours), calls)
    own, times = harness.interleave(benchmark, _waited_for(ours, calls), others, rounds)
    card = torch.cuda.get_device_name(DEVICE) if on_gpu else "the CPU"
    detail = ", ".join(f"{label} {harness.duration(t / calls)}" for label, t in times.items())
    harness.report(
        f"{case}, forward and backward, on {card}",
        times[name] / own,
        at_least=at_least,
        unit="x",
        detail=f"{harness.duration(own / calls)}; {detail}",
    )


# The smaller batch mostly times Python, and its tensors nearly fit in a large card's cache.
@pytest.mark.parametrize("batch", [1000] if DEVICE == "cpu" else [1000, 16_000])
def bench_attention(benchmark, batch):
    step = partial(
        forward_and_backward, mask=token_mask(barley_adjacency()), batch=batch, device=DEVICE
    )
    ours = step(partial(ops.masked_attention, backend="native"))
    case = f"`masked_attention`, Barley's 96-token mask, B={batch:,}, D=32"
    theirs = step(scaled_dot_product_attention)
    _compare(benchmark, case, ours, "`scaled_dot_product_attention`", theirs, 3)


@pytest.mark.parametrize("kind", ["soft", "hard"])
def bench_valuation(benchmark, kind):
    step = partial(valuation_step, mask=barley_mask(kind == "soft"), device=DEVICE)
    ours = step(partial(ops.synchronous_valuation, backend="native"))
    case = f"`synchronous_valuation`, Barley's {kind} mask, 1,000 samples"
    # A unit within rounding of zero may fall on either side of its ReLU.
    theirs, tolerance = step(reference.synchronous_valuation), 2e-3
    _compare(benchmark, case, ours, "batched torch loop", theirs, 20, tolerance)


def bench_acyclicity(benchmark):
    m = torch.rand(256, 48, 48, generator=torch.Generator().manual_seed(0)) / 24
    m = m.to(DEVICE).requires_grad_()

    def step(penalty):
        value = penalty(m)
        return value.detach(), *torch.autograd.grad(value.sum(), m)

    ours = partial(step, partial(ops.acyclicity, backend="native"))
    theirs = partial(step, lambda m: m.matrix_exp().diagonal(0, -2, -1).sum(-1) - 48)
    case = "`acyclicity`, 256 matrices of n=48"
    _compare(benchmark, case, ours, "`matrix_exp` with autograd", theirs, 5)


@pytest.mark.parametrize(("batch", "n"), [(256, 48), (1, 1000)])
def bench_log_det(benchmark, batch, n):
    m = torch.rand(batch, n, n, generator=torch.Generator().manual_seed(0)) / n
    m, identity = m.to(DEVICE).requires_grad_(), torch.eye(n, device=DEVICE)

    def step(penalty):
        value = penalty(m)
        return value.detach(), *torch.autograd.grad(value.sum(), m)

    ours = partial(step, partial(ops.acyclicity, kind="logdet", backend="native"))
    theirs = partial(step, lambda m: -torch.linalg.slogdet(identity - m)[1])
    case = f"`acyclicity`, log-det, a batch of {batch} with n={n:,}"
    _compare(benchmark, case, ours, "`slogdet` with autograd", theirs, None)


def bench_mmd(benchmark):
    ours = mmd_step(partial(ops.mmd, backend="native"), 48, device=DEVICE)
    theirs = mmd_step(torch_mmd, 48, device=DEVICE)
    _compare(benchmark, "`mmd`, 1,000 x 1,000, 48 features", ours, "torch", theirs, None)


JOBS = 100 if DEVICE != "cpu" else 20


def _against_the_cpu(measure, ours, baselines, at_least=None):
    """Turn by turn, against the fastest of `baselines`."""
    sides = {"ours": ours, **baselines}
    rounds = [
        list(map(harness.seconds_of, sides.values())) for _ in range(1 if DEVICE == "cpu" else 3)
    ]
    own, *others = np.median(rounds, axis=0)
    times = [f"{name} {harness.duration(t)}" for name, t in zip(baselines, others, strict=True)]
    detail = f"{harness.duration(own)}; {', '.join(times)}"
    harness.report(measure, min(others) / own, at_least=at_least, unit="x", detail=detail)


def bench_attention_training():
    barley = BarleyKernels(rows=10**6)

    def train(device):
        jobs = [barley.step_job(300 if DEVICE != "cpu" else 10) for _ in range(JOBS)]
        return attention_steps(jobs, Run("native", device))

    np.testing.assert_allclose(train(DEVICE), train("cpu"), rtol=0.01)
    measure = f"Training alone: {JOBS} attention networks on Barley, against the CPU"
    _against_the_cpu(measure, partial(train, DEVICE), {"one after another": partial(train, "cpu")})


@pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
def bench_whole_attention_jobs():
    case = mf.simulate("barley", rows=10**5)
    one = partial(mf.bound, case.data, case.graph, case.truth.query, method="attention")
    on_gpu, on_cpu = partial(one, device=DEVICE, backend="native"), partial(one, device="cpu")
    assert on_gpu().upper == pytest.approx(on_cpu().upper, abs=0.005)
    _against_the_cpu("One whole Barley attention job, against the CPU", on_gpu, {"CPU": on_cpu})

    # Each resample is a whole job: its own counts, network, tables and bounds.
    many = {"confidence": 0.8, "resamples": JOBS, "retrain": True}
    ranges = [job(**many).resamples.ranges for job in (on_gpu, on_cpu)]
    np.testing.assert_allclose(*ranges, atol=0.01)
    cores, spawn = torch.get_num_threads(), multiprocessing.get_context("spawn")
    with pytest.MonkeyPatch.context() as patch, ProcessPoolExecutor(cores, spawn) as pool:
        patch.setenv("OMP_NUM_THREADS", "1")
        in_parallel = partial(on_cpu, **many, executor=pool)
        in_parallel()  # which starts the processes
        baselines = {
            "one after another": partial(on_cpu, **many),
            f"{cores} processes": in_parallel,
        }
        measure = f"{JOBS} whole Barley attention jobs, against the CPU"
        _against_the_cpu(measure, partial(on_gpu, **many), baselines, at_least=5)
