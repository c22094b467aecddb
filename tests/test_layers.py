"""A part imports only from the layers listed after its own, and no imports form a circle."""

import ast
import importlib.util
from pathlib import Path

import networkx as nx
import pytest

import maskedncm_fast

LAYERS = [
    {"__init__", "__main__"},
    {"cli"},
    {"api"},
    {"reports"},
    {"simulation"},
    {"bounds", "effects"},
    {"checking", "discovery"},
    {"models", "inference"},
    {"graphs", "data"},
    {"kernels"},
    {"ops"},
    {"_native", "reference"},
    {"_valuation"},
    {"_core"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
ROOT = Path(maskedncm_fast.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imported_modules(path):
    """The package's modules that a file imports, also in functions and under TYPE_CHECKING."""
    package = ".".join(path.relative_to(ROOT.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in MODULES)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                module = f"{base}.{alias.name}" if f"{base}.{alias.name}" in MODULES else base
                if module in MODULES and alias.name != "__version__":
                    yield module


@pytest.fixture(scope="module")
def imports():
    return nx.DiGraph({name: set(imported_modules(p)) - {name} for name, p in MODULES.items()})


def test_imports_point_down(imports):
    def part(module):
        return f"{module}.__init__".split(".")[1]

    wrong = [
        f"{importer} imports {imported}"
        for importer, imported in imports.edges
        if part(importer) != part(imported) and DEPTH[part(imported)] <= DEPTH[part(importer)]
    ]
    assert wrong == []


def test_no_modules_import_each_other_in_a_circle(imports):
    assert imports.has_edge("maskedncm_fast.graphs.graph", "maskedncm_fast.graphs.formats")
    tangles = [part for part in nx.strongly_connected_components(imports) if len(part) > 1]
    assert [nx.find_cycle(imports.subgraph(tangle)) for tangle in tangles] == []


def test_every_public_name_imports():
    for package in (
        maskedncm_fast,
        maskedncm_fast.ops,
        maskedncm_fast.models,
        maskedncm_fast.reference,
    ):
        assert all(getattr(package, name) is not None for name in package.__all__)
    assert callable(maskedncm_fast.ops.masked_attention)
