"""Builds the CUDA module: every kernel in `csrc/cuda`, linked with a static cudart."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from toolchain import (
    CSRC,
    EXTENSION_SUFFIX,
    BuildError,
    NotAttempted,
    is_strict,
    ninja_path,
    ninja_words,
    run_ninja,
    warning_flags,
)

_ARCHITECTURES = "75,80,86,89,90"
KERNEL_FLAGS = ["-std=c++17", "-O2", "--expt-relaxed-constexpr", f"-I{CSRC}"]
STRICT_FLAGS = ["-Werror=all-warnings", "-Xptxas=--warn-on-spills,--warning-as-error"]


def find_nvcc() -> str:
    if chosen := os.environ.get("CUDACXX"):
        if found := shutil.which(chosen):
            return found
        raise BuildError(f"CUDACXX is {chosen!r}, which is not a program")
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    places = [os.path.join(home, "bin", "nvcc") for home in homes if home]
    for candidate in places or ["nvcc", "/usr/local/cuda/bin/nvcc"]:
        if found := shutil.which(candidate):
            return found
    where = places[0] if places else "PATH or /usr/local/cuda"
    raise NotAttempted(f"nvcc was not found (looked in {where})")


def architecture_flags() -> list[str]:
    """Machine code for each architecture, from one PTX that later cards compile for themselves."""
    text = os.environ.get("MASKEDNCM_CUDA_ARCHS") or _ARCHITECTURES
    names = re.split(r"[,; ]+", text.replace("sm_", "").replace(".", "").strip())
    if not all(name.isdecimal() and int(name) >= 75 for name in names):
        raise BuildError(f"MASKEDNCM_CUDA_ARCHS is {text!r}, not a list from 75 up such as '80,90'")
    numbers = sorted({int(name) for name in names})
    targets = ",".join([*(f"sm_{number}" for number in numbers), f"compute_{numbers[0]}"])
    return [f"-arch=compute_{numbers[0]}", f"-code={targets}"]


def build_cuda_module(folder: Path) -> Path:
    if os.environ.get("MASKEDNCM_BUILD_CUDA") == "0":
        raise NotAttempted("MASKEDNCM_BUILD_CUDA=0 left CUDA out")
    if sys.platform != "linux":
        raise NotAttempted("the CUDA kernels are built on Linux only")
    nvcc = [find_nvcc(), *architecture_flags(), *shlex.split(os.environ.get("NVCCFLAGS", ""))]
    _check_that_it_runs(nvcc[0])
    host = ",".join(["-fPIC", "-fvisibility=hidden", *warning_flags()])
    flags = [*KERNEL_FLAGS, f"-Xcompiler={host}", "-isystem", sysconfig.get_paths()["include"]]
    if is_strict():
        flags += STRICT_FLAGS
    # Hiding cudart's symbols keeps it apart from the copy that torch has loaded.
    linking = ["-shared", "-cudart=static", "-Xlinker=--exclude-libs,ALL"]
    lines = [
        "rule compile",
        f"  command = {ninja_words([*nvcc, *flags])} -MMD -MF $out.d -c $in -o $out",
        "  description = compile $out",
        "  depfile = $out.d",
        "  deps = gcc",
        "rule link",
        f"  command = {ninja_words([*nvcc, *linking])} $in -o $out",
        "  description = link $out",
    ]
    sources = [*sorted((CSRC / "cuda").glob("*.cu"), reverse=True), CSRC / "cuda" / "module.cpp"]
    lines += [f"build {path.stem}.o: compile {ninja_path(path)}" for path in sources]
    module = f"_cuda{EXTENSION_SUFFIX}"
    lines.append(f"build {module}: link {' '.join(f'{path.stem}.o' for path in sources)}")
    run_ninja(lines, folder)
    return folder / module


def _check_that_it_runs(nvcc: str) -> None:
    try:
        failed = subprocess.run([nvcc, "--version"], capture_output=True).returncode != 0
    except OSError:
        failed = True
    if failed:
        raise BuildError(f"{nvcc} does not run")
