"""Graphs from and to the objects of other libraries, none of which has to be installed."""

import dataclasses
import importlib
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import networkx as nx
from networkx.classes import reportviews

from .._core.errors import GraphError, InputError, listing
from .attributes import declares_latent, edge_marks
from .draft import DIRECTED, UNDIRECTED, Draft, check_distinct, pag_error
from .matrix import matrix_draft, to_matrix


def object_draft(source: Any) -> Draft | None:
    """What a graph object of another library holds, or None when it is not one."""
    libraries = {kind.__module__.partition(".")[0].lower() for kind in type(source).__mro__}
    if isinstance(source, nx.Graph):
        return _networkx_draft(source)
    if isinstance(source, reportviews.OutEdgeView):  # any networkx graph's `edges`
        is_undirected = isinstance(source, reportviews.EdgeView | reportviews.MultiEdgeView)
        return _with_edges(Draft(), source.data(), not is_undirected)
    if "causallearn" in libraries:
        return _causal_learn_draft(getattr(source, "G", source))
    if "pyagrum" in libraries and (hasattr(source, "arcs") or hasattr(source, "causalDAG")):
        return pyagrum_draft(source)
    if "dowhy" in libraries:
        # A CausalModel holds a CausalGraph, which holds a DiGraph, as a gcm model does.
        inner = getattr(source, "_graph", None)
        return object_draft(getattr(source, "graph", None) if inner is None else inner)
    if isinstance(source, dict) and "G" in source:  # what causal-learn's GES returns
        return object_draft(source["G"])
    if isinstance(source, tuple) and len(source) == 2 and isinstance(source[1], list):  # its FCI
        return object_draft(source[0])
    return None


def _networkx_draft(source: Any) -> Draft:
    if any(kind.__name__ == "AncestralBase" for kind in type(source).__mro__):
        raise mag_error()
    check_distinct(map(str, source.nodes))
    hidden = getattr(source, "latents", ())
    draft = Draft()
    for node, attributes in source.nodes(data=True):
        draft.add_node(str(node), node in hidden or declares_latent(attributes))
    return _with_edges(draft, source.edges(data=True), source.is_directed())


def _with_edges(draft: Draft, edges: Iterable[Any], is_directed: bool) -> Draft:
    for a, b, attributes in edges:
        marks = edge_marks(attributes, DIRECTED if is_directed else UNDIRECTED)
        if not is_directed and set(marks) == set(DIRECTED):
            raise GraphError(
                f"The edge between {a} and {b} has an arrowhead, but an undirected networkx graph "
                "forgets which end is which. Give a DiGraph, or the file that it was read from."
            )
        draft.add_edge(str(a), str(b), *marks)
    return draft.merge_opposite_arcs()


def mag_error() -> GraphError:
    return GraphError(
        "This is an ancestral graph (a MAG or a PAG), whose arrows mean 'is an ancestor of' and "
        "may hide confounders. That is not supported. Give a DAG or a CPDAG."
    )


def _causal_learn_draft(source: Any) -> Draft | None:
    if not hasattr(source, "get_nodes"):
        return None
    nodes = source.get_nodes()
    labels = [str(node.get_name()) for node in nodes]
    draft = matrix_draft(source.graph, convention="causal_learn", labels=labels)
    if getattr(source, "pag", False):
        raise pag_error("causal-learn marks it as one")
    for node, label in zip(nodes, labels, strict=True):
        draft.add_node(label, str(node.get_node_type()) == "LATENT")
    return draft


def pyagrum_draft(source: Any) -> Draft:
    if type(source).__name__ == "PAG":
        raise pag_error("pyAgrum's class for them")
    structure = source.causalDAG() if hasattr(source, "causalDAG") else source
    names = {node: _pyagrum_name(source, node) for node in sorted(structure.nodes())}
    check_distinct(names.values())
    hidden = source.latentVariablesIds() if hasattr(source, "latentVariablesIds") else ()
    draft = Draft()
    for node, name in names.items():
        draft.add_node(name, node in hidden)
    for a, b in sorted(structure.arcs()):
        draft.add_edge(names[a], names[b])
    for a, b in sorted(structure.edges()) if hasattr(structure, "edges") else ():
        draft.add_edge(names[a], names[b], *UNDIRECTED)
    return draft


def _pyagrum_name(source: Any, node: int) -> str:
    if hasattr(source, "nameFromId"):
        return str(source.nameFromId(node) or node)
    return str(source.variable(node).name() if hasattr(source, "variable") else node)


def to_pgmpy(graph: Draft) -> Any:
    base = _library("pgmpy.base", "pgmpy")
    if graph.undirected and graph.bidirected:
        raise GraphError("pgmpy has no graph with both undirected and bidirected edges.")
    if graph.undirected:
        result = base.PDAG(list(graph.directed), list(graph.undirected))
    elif graph.bidirected:
        result = base.ADMG(list(graph.directed), list(graph.bidirected))
    else:
        result = base.DAG(list(graph.directed))
    result.add_nodes_from(list(graph.nodes))
    result.latents = set(graph.latent)
    return result


def to_causal_learn(graph: Draft) -> Any:
    def part(name: str) -> Any:
        return getattr(_library(f"causallearn.graph.{name}", "causal-learn"), name)

    nodes = {name: part("GraphNode")(name) for name in graph.nodes}
    for name in graph.latent:
        nodes[name].set_node_type(part("NodeType").LATENT)
    result = part("GeneralGraph")(list(nodes.values()))
    for a, b in graph.directed:
        result.add_directed_edge(nodes[a], nodes[b])  # keeps its table of ancestors right
    result.graph = to_matrix(dataclasses.replace(graph, latent={}), "causal_learn")
    return result


def to_pyagrum(graph: Draft) -> Any:
    gum = _library("pyagrum", "pyagrum")
    if graph.bidirected or graph.latent:
        held = listing(graph.latent or [" <-> ".join(edge) for edge in graph.bidirected])
        raise GraphError(f"pyAgrum's graphs cannot hold hidden causes, and this one has {held}.")
    result = gum.MixedGraph() if graph.undirected else gum.DAG()
    ids = {name: result.addNode() for name in graph.nodes}
    if hasattr(result, "setName"):
        for name, node in ids.items():
            result.setName(node, name)
    for a, b in graph.directed:
        result.addArc(ids[a], ids[b])
    for a, b in graph.undirected:
        result.addEdge(ids[a], ids[b])
    return result


def _library(module: str, package: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"This needs {package}. Run: pip install {package}") from None
