"""The earlier commit that the gate compares with, and how it is built."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

PIN = "10981da"
# A workload that was made slower on purpose is compared with the commit that did so.
PIN_BY_WORKLOAD = {}

ROOT = Path(__file__).resolve().parents[2]


class GateError(Exception):
    """The comparison could not be made."""


def built_checkout(commit):
    """A folder with that commit's files and its CPU kernels. It is kept under `build/pins`."""
    from maskedncm_fast import _native

    if _native.obstacle():
        raise GateError(f"The gate times the native kernels, but {_native.obstacle()}.")
    isa = _native.instruction_set()
    remedy = "If the clone is shallow, run `git fetch --unshallow`"
    sha = _run(["git", "rev-parse", "--verify", f"{commit}^{{commit}}"], ROOT, commit, remedy)
    name = f"{sha.decode()[:12]}-{isa}-{sysconfig.get_config_var('SOABI')}"
    folder = ROOT / "build" / "pins" / name
    if not (folder / "built").exists():
        print(f"Building commit {commit} for {isa}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        archive = _run(["git", "archive", commit], ROOT, commit, remedy)
        _run(["tar", "-x"], folder, commit, "Check that the disk has room", input=archive)
        # Pointing CUDA_HOME at a folder without nvcc leaves out the CUDA module.
        only_cpu = {"MASKEDNCM_BUILD_ISAS": isa, "CUDA_HOME": str(folder), "CUDA_PATH": ""}
        settings = {**os.environ, **only_cpu, "CUDACXX": "", "MASKEDNCM_STRICT_BUILD": "1"}
        build = [sys.executable, "csrc/build/native_build.py"]
        remedy = 'Install a C++ compiler and the "dev" extra'
        _run(build, folder, commit, remedy, env=settings)
        (folder / "built").touch()
    return folder


def _run(command, folder, commit, remedy, **options):
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, check=True, **options)
    except (OSError, subprocess.CalledProcessError) as error:
        said = (getattr(error, "stderr", b"").decode().strip() or str(error)).splitlines()[-1]
        raise GateError(f"Commit {commit} cannot be built ({said}). {remedy}.") from None
    return done.stdout
