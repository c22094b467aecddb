"""Prints each CUDA kernel's registers, stack and spills, as ptxas reports them.

python csrc/build/cuda_resources.py
"""

import re
import subprocess
import tempfile
from collections import defaultdict

from cuda_module import KERNEL_FLAGS, architecture_flags, find_nvcc
from toolchain import CSRC

_REPORT = re.compile(
    r"entry function '\w*?\d+([a-z_]+)(?:I([fd]))?E\w*' for 'sm_\d+'"
    r".*?(\d+) bytes stack frame, (\d+) bytes spill stores.*?Used (\d+) registers",
    re.DOTALL,
)


def main() -> None:
    found: dict[str, list[tuple[str, int, int, int]]] = defaultdict(list)
    for source in sorted((CSRC / "cuda").glob("*.cu")):
        with tempfile.TemporaryDirectory() as folder:
            command = [find_nvcc(), *architecture_flags(), *KERNEL_FLAGS, "-Xptxas=-v", "-fatbin"]
            done = subprocess.run([*command, source], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        for name, kind, stack, spills, registers in _REPORT.findall(done.stderr):
            found[name].append((kind or "f", int(registers), int(stack), int(spills)))
    print("The most on any architecture.\n")
    print("| Kernel | Registers, float32 | Registers, float64 | Stack bytes | Spilled bytes |")
    print("| --- | --- | --- | --- | --- |")
    for name, rows in sorted(found.items()):
        cells = [max((row[1] for row in rows if row[0] == kind), default="") for kind in "fd"]
        cells += [max(row[column] for row in rows) for column in (2, 3)]
        print(f"| `{name}` | {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    main()
