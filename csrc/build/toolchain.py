"""Finds the compiler and ninja, and runs a ninja file."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

CSRC = Path(__file__).resolve().parent.parent
EXTENSION_SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
_ERROR = re.compile(r"\b(error|fatal) *:", re.IGNORECASE)


class BuildError(Exception):
    """A module could not be built. The text is shown to the user."""


class NotAttempted(Exception):
    """An optional module was left out, which is no fault even in a strict build."""


def find_compiler() -> list[str]:
    chosen = os.environ.get("CXX")
    for candidate in [chosen] if chosen else ["c++", "g++", "clang++"]:
        command = shlex.split(candidate)
        if shutil.which(command[0]):
            return command
    raise BuildError(f"no C++ compiler was found ({chosen or 'c++, g++ or clang++'})")


def accepts(compiler: list[str], flags: list[str], scratch: Path, source: str = "") -> bool:
    """Whether a small program compiles and links with these flags."""
    probe = scratch / "probe.cpp"
    probe.write_text(source + "\nint main() { return 0; }\n")
    command = [*compiler, *flags, str(probe), "-o", str(scratch / "probe")]
    return subprocess.run(command, capture_output=True).returncode == 0


def python_includes() -> list[str]:
    import pybind11

    folders = [pybind11.get_include(), sysconfig.get_paths()["include"]]
    return [flag for folder in folders for flag in ("-isystem", folder)]


def warning_flags() -> list[str]:
    # A user's newer compiler may warn about more, and that must not cost them the kernels.
    return ["-Wall", "-Wextra", *(["-Werror"] if is_strict() else [])]


def is_strict() -> bool:
    return os.environ.get("MASKEDNCM_STRICT_BUILD") == "1"


def ninja_path(path: Path) -> str:
    return str(path).replace("$", "$$").replace(" ", "$ ").replace(":", "$:")


def ninja_words(words: Iterable[str]) -> str:
    return shlex.join(words).replace("$", "$$")


def run_ninja(lines: list[str], folder: Path) -> None:
    (folder / "build.ninja").write_text("\n".join(lines) + "\n")
    ninja = shutil.which("ninja")
    command = [ninja] if ninja else [sys.executable, "-m", "ninja"]
    if jobs := os.environ.get("MAX_JOBS"):
        command += ["-j", jobs]
    done = subprocess.run(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    print(done.stdout, end="")
    if done.returncode:
        lines = done.stdout.splitlines() or ["ninja printed nothing"]
        cause = next((line for line in lines if _ERROR.search(line)), lines[-1])
        raise BuildError(f"the build failed: {cause.strip()[:300]}")


def write_if_changed(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
