"""Builds the emulator, and puts it where the CUDA module would be.

Everything above that module is the code that runs on a GPU: the operators, their plans, the launch
geometry and the packing of arguments. CPU tensors stand in for the device's.
"""

import ctypes
import fcntl
import os
import platform
import shlex
import shutil
import struct
import subprocess
import tempfile
import warnings
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest
import torch

from maskedncm_fast import ops
from maskedncm_fast._native import cuda, operators

HERE = Path(__file__).resolve().parent
CSRC = HERE.parents[1] / "csrc"
SANITIZERS = {"address": "address,alignment,signed-integer-overflow,shift", "thread": "thread"}
_SLOTS = 64


class EmulatorFault(Exception):
    """The emulator stopped, and this is its report."""


def compiler():
    """g++, or None where the emulator cannot be built."""
    command = shlex.split(os.environ.get("CXX") or "g++")
    if platform.system() != "Linux" or not shutil.which(command[0]):
        return None
    version = subprocess.run([*command, "--version"], capture_output=True, text=True).stdout
    return command if "Free Software Foundation" in version else None


def build(sanitizer, folder):
    """The emulator's path. Test processes that share `folder` build it only once."""
    program = folder / f"emulator-{sanitizer}"
    common = [*compiler(), "-std=c++17", "-O1", "-g1", "-Wall", "-Wextra", f"-I{CSRC}"]
    checks = [f"-fsanitize={SANITIZERS[sanitizer]}", "-fno-sanitize-recover=all"]
    with (folder / f"{sanitizer}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if program.exists():
            return program
        kernels = [*(CSRC / "cuda").glob("*.cu"), HERE / "faulty.cu", HERE / "server.cpp"]
        units = dict.fromkeys(
            kernels, (*checks, "-Wno-unknown-pragmas", f"-include{HERE}/device.h")
        )
        # Control-flow protection would forbid its jumps between stacks.
        units[HERE / "scheduler.cpp"] = (f"-DEMULATOR_{sanitizer.upper()}", "-fcf-protection=none")
        objects = [folder / f"{sanitizer}-{source.stem}.o" for source in units]
        for (source, flags), target in zip(units.items(), objects, strict=True):
            subprocess.run([*common, *flags, "-xc++", "-c", source, "-o", target], check=True)
        subprocess.run([*common, *checks, *objects, "-o", program], check=True)
    return program


class Emulator:
    """Has the CUDA module's two functions. After a fault, the next launch starts it again."""

    def __init__(self, program):
        self.program, self.process, self.arrays, self.launches = program, None, {}, []
        self._start()

    def signatures(self):
        return self._signatures

    def note_address(self, tensor):
        storage = tensor.untyped_storage()
        self.arrays[storage.data_ptr()] = storage
        return tensor.data_ptr()

    def launch(self, name, device, stream, blocks, threads, shared_bytes, slots):
        if self.process.returncode is not None:
            self._start()
        assert len(slots) == 8 * len(self._signatures[name])
        self.launches.append(name)
        sizes = {address: storage.nbytes() for address, storage in self.arrays.items()}
        padding = [0] * (_SLOTS - len(sizes))
        header = struct.pack(
            f"64s4q{8 * _SLOTS}s{2 * _SLOTS}Q",
            *(name.encode(), blocks, threads, shared_bytes, len(sizes), slots),
            *(*sizes, *padding, *sizes.values(), *padding),
        )
        self.process.stdin.write(header + b"".join(ctypes.string_at(*a) for a in sizes.items()))
        self.process.stdin.flush()
        for address, size in sizes.items():
            contents = self.process.stdout.read(size)
            if len(contents) < size:
                raise EmulatorFault(self.close())
            ctypes.memmove(address, contents, size)

    def close(self):
        """Ends the process, and returns what it reported."""
        if self.process.returncode is not None:
            return ""
        self.process.communicate()
        with self.report:
            self.report.seek(0)
            return self.report.read()

    def _start(self):
        # Older sanitizers cannot place their shadow memory under the widest address randomisation.
        fixed = ["setarch", platform.machine(), "-R"]
        works = shutil.which("setarch") and not subprocess.run([*fixed, "true"]).returncode
        self.report = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [*(fixed if works else []), self.program],
            env={
                **os.environ,
                "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:redzone=512",
                "TSAN_OPTIONS": "halt_on_error=1:history_size=0",
            },
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.report,
        )
        words = self.process.stdout.readline().decode().split()
        if not words:
            raise EmulatorFault(self.close())
        self._signatures = dict(zip(words[::2], words[1::2], strict=True))


@contextmanager
def installed(emulator):
    """Within this, the operators send CPU tensors through their CUDA code."""
    for name in ops.__all__:
        getattr(ops, name)
    pack = cuda._pack

    def pack_afresh(*arguments):
        emulator.arrays.clear()
        return pack(*arguments)

    with pytest.MonkeyPatch.context() as patch, _poisoned_allocations():
        patch.setattr(torch.Tensor, "is_cpu", False)  # which closes the CPU's short cuts
        patch.setattr(cuda, "_load", lambda: (emulator, None))
        patch.setattr(cuda, "_pack", pack_afresh)
        patch.setattr(cuda, "_address", emulator.note_address)
        patch.setattr(cuda, "_stream_on", lambda device: nullcontext((0, 0)))
        with torch.library._scoped_library("maskedncm_fast", "IMPL") as library:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
                for name, kernel in operators.cuda_kernels.items():
                    library.impl(name, kernel, "CPU", allow_override=True)
            emulator.launches.clear()
            yield emulator


@contextmanager
def _poisoned_allocations():
    """torch then fills each `empty` tensor with NaN, or the largest integer."""
    before = torch.are_deterministic_algorithms_enabled()
    torch._C._set_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(before)
