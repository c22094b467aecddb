"""The CUDA module as nvcc builds it, and the install when nvcc cannot."""

import importlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from maskedncm_fast._native import cuda, loading
from maskedncm_fast.cli import main

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
needs_the_module = pytest.mark.skipif(not cuda.is_built(), reason="the CUDA module is not built")


@pytest.fixture
def build(monkeypatch, tmp_path):
    """Runs the CUDA part of an install, and returns the reason that it recorded, if any."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "csrc" / "build")
    for name in ("CUDACXX", "CUDA_HOME", "CUDA_PATH", "NVCCFLAGS"):
        monkeypatch.delenv(name, raising=False)
    for name in ("BUILD_CUDA", "STRICT_BUILD", "CUDA_ARCHS"):
        monkeypatch.delenv(f"MASKEDNCM_{name}", raising=False)
    native_build = importlib.import_module("native_build")
    monkeypatch.delitem(native_build._BUILDERS, "cpu")

    def run(**environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, str(value))
        report = native_build.build_native(tmp_path / "package", tmp_path / "scratch")[-1]
        return json.loads(report.read_text())["failures"].get("cuda")

    return run


@pytest.mark.parametrize(
    ("environment", "reason"),
    [
        ({"MASKEDNCM_BUILD_CUDA": "0"}, "MASKEDNCM_BUILD_CUDA=0"),
        ({"CUDA_HOME": os.devnull, "MASKEDNCM_STRICT_BUILD": "1"}, "nvcc was not found"),
        ({"CUDACXX": "no-such-nvcc"}, "not a program"),
        ({"CUDACXX": "false"}, "does not run"),
        ({"CUDACXX": "true", "MASKEDNCM_CUDA_ARCHS": "70"}, "from 75 up"),
    ],
)
def test_the_install_goes_on_without_cuda_and_records_why(build, environment, reason):
    assert reason in build(**environment)


def test_a_compiler_that_fails_is_quoted(build, tmp_path):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text('#!/bin/sh\n[ "$1" = --version ] || { echo "nvcc fatal : too old"; exit 1; }\n')
    nvcc.chmod(0o755)
    assert "nvcc fatal : too old" in build(CUDACXX=nvcc)


@needs_nvcc
def test_a_strict_build_fails_on_a_register_spill(build, tmp_path):
    source = tmp_path / "spills.cu"
    source.write_text(
        "__global__ void __launch_bounds__(1024, 1) spill(volatile double* x) { double held[48];\n"
        "#pragma unroll\nfor (int i = 0; i < 48; ++i) held[i] = x[i];\n"
        "#pragma unroll\nfor (int i = 0; i < 48; ++i) x[i] = held[47 - i]; }\n"
    )
    flags = importlib.import_module("cuda_module").STRICT_FLAGS
    command = ["nvcc", "-arch=sm_80", "-cubin", *flags, source]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and "spilled" in done.stderr


@needs_nvcc
@pytest.mark.skipif(
    os.environ.get("MASKEDNCM_STRICT_BUILD") != "1"
    or os.environ.get("MASKEDNCM_BUILD_CUDA") == "0",
    reason="only a strict build must have it",
)
def test_a_strict_build_has_the_module():
    assert cuda.is_built(), cuda.obstacle()


@needs_the_module
def test_nvcc_and_the_emulator_agree_on_every_signature(emulators):
    emulated = emulators("address").signatures()
    assert cuda._module().signatures() == {k: v for k, v in emulated.items() if "faulty" not in k}


@needs_the_module
def test_a_launch_that_fails_is_an_error_and_no_crash():
    module, name = cuda._module(), "acyclicity_plan<float>"
    with pytest.raises(TypeError, match="takes these arguments"):
        module.launch(name, 0, 0, 1, 256, 0, bytes(8))
    # No machine has this device, so nothing runs even where a driver is present.
    assert isinstance(module.launch(name, 10**6, 0, 1, 256, 0, bytes(24)), str)


def test_info_says_why_cuda_is_absent(monkeypatch, capsys):
    monkeypatch.setattr(cuda, "_load", lambda: loading.load_module("missing"))
    main(["info", "--json"])
    facts = json.loads(capsys.readouterr().out)
    assert not facts["cuda_built"] and not facts["cuda_available"]
    assert "did not load" in facts["cuda_absent_because"]
