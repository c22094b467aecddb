"""Builds the native modules, and records why any of them is absent.

Run it directly to rebuild in place: `python csrc/build/native_build.py`.
"""

import contextlib
import json
import os
import shutil
import sys
from pathlib import Path

from cpu_module import build_cpu_module
from cuda_module import build_cuda_module
from toolchain import CSRC, EXTENSION_SUFFIX, BuildError, NotAttempted, is_strict

REPORT_NAME = "build_report.json"
IN_CHECKOUT = CSRC.parent / "maskedncm_fast" / "_native"
_BUILDERS = {"cpu": build_cpu_module, "cuda": build_cuda_module}


def build_native(destination: Path, scratch: Path) -> list[Path]:
    """Put each module that builds, and the report, in `destination`. Returns the files written."""
    destination.mkdir(parents=True, exist_ok=True)
    written, failures = [], {}
    for name, build in _BUILDERS.items():
        folder = (scratch / name).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        target = destination / f"_{name}{EXTENSION_SUFFIX}"
        try:
            _replace(build(folder), target)
            written.append(target)
        except NotAttempted as reason:
            target.unlink(missing_ok=True)
            failures[name] = str(reason)
        except BuildError as error:
            if is_strict():
                raise
            target.unlink(missing_ok=True)
            failures[name] = str(error)
            print(
                f"warning: maskedncm_fast is installed without its {name} kernels, because "
                f"{error}. Their work runs on the slower plain-torch reference.",
                file=sys.stderr,
            )
    report = destination / REPORT_NAME
    report.write_text(json.dumps({"failures": failures}))
    return [*written, report]


def copy_into_checkout(built: list[Path]) -> None:
    """Python started in the checkout imports that, not the installed copy."""
    if any(path.name.startswith("_cpu") for path in built):
        with contextlib.suppress(OSError):  # a read-only checkout
            for path in built:
                _replace(path, IN_CHECKOUT / path.name)


def _replace(source: Path, target: Path) -> None:
    # Writing over a library that a running process has mapped would crash that process.
    staged = target.with_suffix(".new")
    shutil.copy2(source, staged)
    os.replace(staged, target)


if __name__ == "__main__":
    build_native(IN_CHECKOUT, CSRC.parent / "build" / "in_place")
