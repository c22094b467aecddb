import pytest

from maskedncm_fast import _native


@pytest.fixture
def kernels_run(monkeypatch):
    """The names of the CPU kernels that the test has called."""
    names, call = [], _native.call
    monkeypatch.setattr(
        _native, "call", lambda name, *rest: names.append(name) or call(name, *rest)
    )
    return names
