"""Checks the vector code for processors that this machine is not.

    python tests/cross/check.py neon   # needs Debian's g++-aarch64-linux-gnu and qemu-user
    python tests/cross/check.py wide   # AVX-512's vector width and blocking, on AVX2

It records the first call of each kernel in each of the gate's workloads, replays them in the other
build, and compares every array.
"""

import importlib
import struct
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
sys.path[:0] = [str(ROOT / part) for part in ("csrc/build", "benchmarks", "benchmarks/gate")]
WIDE = ["-mavx2", "-mfma", "-DMASKEDNCM_VECTOR_BYTES=64", "-Wno-psabi", "-O1"]
TARGETS = {"neon": (["aarch64-linux-gnu-g++"], [], ["qemu-aarch64"]), "wide": (["g++"], WIDE, [])}


def build(compiler, flags, folder):
    from cpu_module import KERNEL_FLAGS, registry_source

    kernels = sorted((ROOT / "csrc/cpu").rglob("*.cpp"))
    (folder / "registry.cpp").write_text(registry_source(["other"], [k.stem for k in kernels]))
    common = [*compiler, *KERNEL_FLAGS, *flags, "-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'csrc'}"]

    def compiled(source):
        names = ["-DMASKEDNCM_ISA=other", f"-DMASKEDNCM_KERNELS=kernels_{source.stem}"]
        subprocess.run(
            [*common, *names, "-c", source, "-o", folder / f"{source.stem}.o"], check=True
        )
        return folder / f"{source.stem}.o"

    sources = [
        *kernels,
        folder / "registry.cpp",
        HERE / "replay.cpp",
        ROOT / "csrc/runtime/threads.cpp",
    ]
    with ThreadPoolExecutor(2) as pool:
        objects = list(pool.map(compiled, sources))
    subprocess.run(
        [*compiler, "-static", "-pthread", *objects, "-o", folder / "replay"], check=True
    )
    return folder / "replay"


def recorded_calls():
    """(workload, kernel, the arguments before, the arguments after)."""
    from maskedncm_fast._native import cpu

    table, calls = cpu._kernels[cpu.instruction_set()], {}

    def copies(arguments):
        return [np.array(a) if isinstance(a, np.ndarray | list) else a for a in arguments]

    def recording(name, kernel):
        def call(threads, arguments):
            before = None if name in calls else copies(arguments)
            result = kernel(2, arguments)
            calls.setdefault(name, (before, copies(arguments)) if before else None)
            return result

        return call

    table.update({name: recording(name, kernel) for name, kernel in table.items()})
    for path in sorted((ROOT / "benchmarks/gate/workloads").glob("*.py")):
        for workload, prepare in importlib.import_module(
            f"workloads.{path.stem}"
        ).WORKLOADS.items():
            run = prepare()
            calls.clear()
            run()
            yield from ((workload, name, *arguments) for name, arguments in dict(calls).items())


def encoded(name, arguments):
    parts = [struct.pack("<q", len(name)), name.encode(), struct.pack("<q", len(arguments))]
    for value in arguments:
        if isinstance(value, np.ndarray):
            header = (
                ord(value.dtype.kind),
                value.itemsize,
                value.size,
                (*value.shape, 1)[0],
                value.nbytes,
            )
            parts += [struct.pack("<qqqdq", *header), value.tobytes()]
        else:
            whole = 0 if value is None or isinstance(value, float) else int(value)
            parts.append(struct.pack("<qqqdq", 0, 0, whole, float(value or 0), 0))
    return b"".join(parts)


def distance(output, expected):
    """The largest relative error of any array. Whole numbers must be equal."""
    largest, offset = 0.0, 0
    for wanted in (value.ravel() for value in expected if isinstance(value, np.ndarray)):
        found = np.frombuffer(output, wanted.dtype, wanted.size, offset)
        offset += wanted.nbytes
        if found.tobytes() != wanted.tobytes():
            differs = (found != wanted) & ~((found != found) & (wanted != wanted))
            scale = np.linalg.norm(wanted[np.isfinite(wanted)].astype(float))
            error = np.linalg.norm(found[differs].astype(float) - wanted[differs]) / scale
            largest = max(largest, error if wanted.dtype.kind == "f" and error == error else np.inf)
    return largest


def main(target):
    warnings.simplefilter("ignore")
    compiler, flags, emulator = TARGETS[target]
    errors = []
    with tempfile.TemporaryDirectory() as folder:
        command = [*emulator, build(compiler, flags, Path(folder))]
        for workload, name, before, after in recorded_calls():
            errors.append(
                distance(subprocess.check_output(command, input=encoded(name, before)), after)
            )
            print(f"{workload:<36}{name:<36}{errors[-1]:.1e}", flush=True)
    return int(max(errors) > 1e-3)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
