"""GraphML. networkx refuses directed and undirected edges together, so we walk the XML here."""

from xml.etree.ElementTree import Element

from ..._core.errors import GraphError
from ..attributes import declares_latent, edge_marks, shape_mark
from ..draft import DIRECTED, UNDIRECTED, Draft, Marks, check_distinct
from .syntax import parse_xml


def parse(text: str) -> Draft:
    root = parse_xml(text)
    graphs = root.findall(".//{*}graph")
    if len(graphs) != 1:
        raise GraphError(
            f"There are {len(graphs)} <graph> elements. Nested graphs, and several in one file, "
            "are not supported."
        )
    graph = graphs[0]
    if graph.find("{*}hyperedge") is not None:
        raise GraphError("Hyperedges are not supported. Write one <edge> for each pair.")

    keys = root.findall("{*}key")
    nodes = graph.findall("{*}node")
    check_distinct(node.get("id", "") for node in nodes)
    attributes = {node.get("id"): _attributes(node, keys, "node") for node in nodes}
    names = {node.get("id"): _name(node, attributes[node.get("id")]) for node in nodes}
    check_distinct(names.values())
    draft = Draft()
    for node, name in names.items():
        draft.add_node(name, declares_latent(attributes[node]))
    for edge in graph.findall("{*}edge"):
        a, b = edge.get("source"), edge.get("target")
        if a not in names or b not in names:
            raise GraphError(f"The edge from {a!r} to {b!r} has an end that is no <node>'s id.")
        marks = edge_marks(_attributes(edge, keys, "edge"), _marks(edge, graph))
        draft.add_edge(names[a], names[b], *marks)
    return draft.merge_opposite_arcs()


def _attributes(element: Element, keys: list[Element], domain: str) -> dict[str, str]:
    given = {data.get("key"): data.text for data in element.findall("{*}data")}
    values = {
        key.get("attr.name", "").lower(): given.get(key.get("id"), key.findtext("{*}default"))
        for key in keys
        if key.get("for", "all") in (domain, "all")
    }
    return {name: value.strip() for name, value in values.items() if value}


def _name(node: Element, attributes: dict[str, str]) -> str:
    labels = ("".join(label.itertext()).strip() for label in node.iterfind(".//{*}NodeLabel"))
    drawn = next(filter(None, labels), "")
    return attributes.get("name") or attributes.get("label") or drawn or node.get("id", "")


def _marks(edge: Element, graph: Element) -> Marks:
    arrows = edge.find(".//{*}Arrows")
    if arrows is not None:  # yEd calls every edge directed, and draws what it means
        return shape_mark(arrows.get("source", "none")), shape_mark(arrows.get("target", "none"))
    said = edge.get("directed", graph.get("edgedefault"))
    if said not in ("true", "1", "directed", "false", "0", "undirected"):
        raise GraphError("The <graph> needs edgedefault='directed' or edgedefault='undirected'.")
    return DIRECTED if said in ("true", "1", "directed") else UNDIRECTED
