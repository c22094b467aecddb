"""Imports point down this list, and never along a line."""

import ast
import importlib.util
from pathlib import Path

import maskedncm_fast

LAYERS = [
    {"__init__", "__main__"},
    {"cli"},
    {"api"},
    {"reports"},
    {"bounds", "effects"},
    {"discovery", "simulation"},
    {"models", "inference"},
    {"graphs", "data"},
    {"kernels"},
    {"ops"},
    {"_native", "reference"},
    {"_core"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
ROOT = Path(maskedncm_fast.__file__).parent


def imported_parts(path):
    package = ".".join(path.relative_to(ROOT.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            modules = [f"{base}.{alias.name}" for alias in node.names]
        yield from (m.split(".")[1] for m in modules if m.startswith("maskedncm_fast."))


def test_imports_point_down():
    wrong = [
        f"{path.relative_to(ROOT)} imports {part}"
        for path in ROOT.rglob("*.py")
        for own in [path.relative_to(ROOT).parts[0].removesuffix(".py")]
        for part in imported_parts(path)
        if part not in (own, "__version__") and DEPTH.get(part, -1) <= DEPTH[own]
    ]
    assert wrong == []


def test_every_public_name_imports():
    for package in (
        maskedncm_fast,
        maskedncm_fast.ops,
        maskedncm_fast.models,
        maskedncm_fast.reference,
    ):
        assert all(getattr(package, name) is not None for name in package.__all__)
    assert callable(maskedncm_fast.ops.masked_attention)
