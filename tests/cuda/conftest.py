import os

import pytest

from emulator import client


@pytest.fixture(scope="session")
def emulators(tmp_path_factory):
    """Gives the emulator for a sanitizer, built and started on first use."""
    if client.compiler() is None:
        pytest.skip("the emulator needs g++ on Linux")
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    started = {}

    def emulator_for(sanitizer):
        if sanitizer not in started:
            started[sanitizer] = client.Emulator(client.build(sanitizer, folder))
        return started[sanitizer]

    yield emulator_for
    for emulator in started.values():
        assert emulator.close() == ""


@pytest.fixture
def emulator(emulators):
    with client.installed(emulators("address")) as installed:
        yield installed


@pytest.fixture(params=[*client.SANITIZERS, pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """Where to put tensors for the CUDA kernels to run: under each sanitizer, and on a GPU."""
    if request.param == "gpu":
        yield "cuda"
        return
    with client.installed(request.getfixturevalue("emulators")(request.param)) as emulator:
        yield "cpu"
        assert emulator.launches, "the test never reached a CUDA kernel"
