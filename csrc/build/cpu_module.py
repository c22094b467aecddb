"""Builds the CPU module: every kernel in `csrc/cpu`, once per instruction set."""

import os
import platform
import shlex
import sys
from pathlib import Path

from toolchain import (
    CSRC,
    EXTENSION_SUFFIX,
    BuildError,
    accepts,
    find_compiler,
    ninja_path,
    ninja_words,
    python_includes,
    run_ninja,
    warning_flags,
    write_if_changed,
)

_AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt"]
# Oldest first, which is also the link order. The linker keeps the first copy of a shared template,
# so no kernel can end up calling a copy compiled for a newer processor than its own.
_X86_SETS = {
    "baseline": [],
    "avx2": _AVX2,
    "avx512": [*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"],
}
KERNEL_FLAGS = ["-std=c++17", "-O2", "-fno-math-errno", "-ffp-contract=fast", "-ftree-vectorize"]


def instruction_sets() -> dict[str, list[str]]:
    machine = platform.machine().lower()
    if machine in ("x86_64", "amd64"):
        sets = _X86_SETS
    else:
        sets = {"neon" if machine in ("aarch64", "arm64") else "baseline": []}
    wanted = os.environ.get("MASKEDNCM_BUILD_ISAS", "").split(",")
    return {name: flags for name, flags in sets.items() if name in wanted} or sets


def registry_source(sets: list[str], files: list[str]) -> str:
    """C++ that lists the kernels as constants, so that importing runs none of their code."""
    lines = ['#include "runtime/registry.h"', "namespace maskedncm {"]
    for name in sets:
        declared = " ".join(f"extern const KernelList kernels_{file};" for file in files)
        lines.append(f"namespace {name} {{ {declared} }}")
    lines.append("std::vector<InstructionSet> built_instruction_sets() { return {")
    for name in sets:
        lists = ", ".join(f"{name}::kernels_{file}" for file in files)
        lines.append(f'  {{"{name}", {{{lists}}}}},')
    return "\n".join([*lines, "}; }", "}", ""])


def build_cpu_module(folder: Path) -> Path:
    compiler = find_compiler()
    if not accepts(compiler, ["-std=c++17"], folder, "#include <optional>"):
        raise BuildError(f"{shlex.join(compiler)} cannot compile C++17")
    # On macOS a second OpenMP runtime beside torch's crashes, so plain threads are used there.
    has_openmp = sys.platform == "linux" and accepts(
        compiler, ["-fopenmp"], folder, "#include <omp.h>"
    )
    threading = ["-fopenmp"] if has_openmp else ["-pthread"]
    sets = {n: flags for n, flags in instruction_sets().items() if accepts(compiler, flags, folder)}
    kernels = sorted((CSRC / "cpu").rglob("*.cpp"))
    registry = folder / "registry.cpp"
    write_if_changed(registry, registry_source(list(sets), [path.stem for path in kernels]))

    units = [
        (CSRC / "runtime" / "module.cpp", "module.o", python_includes()),
        (CSRC / "runtime" / "threads.cpp", "threads.o", threading),
        (registry, "registry.o", []),
    ]
    for name, flags in sets.items():
        for path in kernels:
            defines = [f"-DMASKEDNCM_ISA={name}", f"-DMASKEDNCM_KERNELS=kernels_{path.stem}"]
            units.append((path, f"{name}/{path.stem}.o", [*flags, *defines]))

    extra = shlex.split(os.environ.get("CXXFLAGS", ""))
    common = [*KERNEL_FLAGS, "-fPIC", "-fvisibility=hidden", f"-I{CSRC}", *warning_flags(), *extra]
    linking = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    linking += [*threading, *shlex.split(os.environ.get("LDFLAGS", ""))]
    lines = [
        "rule compile",
        f"  command = {ninja_words([*compiler, *common])} $flags -MMD -MF $out.d -c $in -o $out",
        "  description = compile $out",
        "  depfile = $out.d",
        "  deps = gcc",
        "rule link",
        f"  command = {ninja_words(compiler)} -shared $in {ninja_words(linking)} -o $out",
        "  description = link $out",
    ]
    for source, target, flags in units:
        lines += [
            f"build {target}: compile {ninja_path(source)}",
            f"  flags = {ninja_words(flags)}",
        ]
    module = f"_cpu{EXTENSION_SUFFIX}"
    lines.append(f"build {module}: link {' '.join(target for _, target, _ in units)}")
    run_ninja(lines, folder)
    return folder / module
