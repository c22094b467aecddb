import os
from pathlib import Path

# Test processes run side by side, so their idle threads must not spin. Read when OpenMP loads.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import pytest
from hypothesis import HealthCheck, settings

from maskedncm_fast import _native

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(params=_native.instruction_sets() or [None])
def isa(request, monkeypatch):
    """Runs a test once on each instruction set that this processor has."""
    if request.param is None:
        pytest.skip(_native.obstacle())
    monkeypatch.setenv("MASKEDNCM_ISA", request.param)
    return request.param


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("MASKEDNCM_DATA")
    if not folder:
        pytest.skip("set MASKEDNCM_DATA to the folder of public networks and data")
    return Path(folder)


def pytest_make_parametrize_id(val, argname):
    # Archives hold the time they were made, and parallel runs must agree on every test's name.
    return argname if isinstance(val, bytes) else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from maskedncm_fast._native import cuda

        if reason := cuda.obstacle():
            pytest.skip(reason)
