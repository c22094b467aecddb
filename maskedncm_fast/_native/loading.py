"""Imports a compiled module, or says why it cannot be had."""

import contextlib
import ctypes
import importlib
import importlib.util
import json
import sys
from pathlib import Path
from types import ModuleType


def load_module(name: str) -> tuple[ModuleType | None, str | None]:
    """(the module, None), or (None, the reason)."""
    _load_torchs_openmp()
    try:
        return importlib.import_module(f"._{name}", __package__), None
    except ImportError as error:
        report = Path(__file__).with_name("build_report.json")
        failures = json.loads(report.read_text())["failures"] if report.exists() else {}
        if name in failures:
            return None, f"when the package was installed, {failures[name]}"
        return None, f"the {name} module did not load ({error}); install the package again"


def _load_torchs_openmp() -> None:
    # The first OpenMP runtime loaded serves both us and torch, so it should be the one torch was
    # built for. This gets it without the seconds that importing torch takes.
    spec = None if "torch" in sys.modules else importlib.util.find_spec("torch")
    if spec and spec.origin:
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(Path(spec.origin).parent / "lib" / "libgomp.so.1"))
