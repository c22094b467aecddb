"""GraphML. networkx refuses directed and undirected edges together, so we walk the XML here."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ..._core.errors import GraphError
from ..draft import HEAD, TAIL, Draft, check_distinct
from ..objects import declared_marks, declares_latent


def parse(text: str) -> Draft:
    if "<!ENTITY" in text:
        raise GraphError("XML entity declarations are not supported. Write the names out.")
    try:
        root = ElementTree.fromstring(text.strip())
    except (ElementTree.ParseError, ValueError) as error:
        raise GraphError(f"This is not valid XML: {error}.") from None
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
        marks = declared_marks(_attributes(edge, keys, "edge")) or _marks(edge, graph)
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
    drawn = node.findtext(".//{*}NodeLabel", "").strip()
    return attributes.get("name") or attributes.get("label") or drawn or node.get("id", "")


def _marks(edge: Element, graph: Element) -> tuple[str, str]:
    arrows = edge.find(".//{*}Arrows")
    if arrows is not None:  # yEd calls every edge directed, and draws what it means
        at_a, at_b = (arrows.get(end, "none") != "none" for end in ("source", "target"))
        return HEAD if at_a else TAIL, HEAD if at_b else TAIL
    said = edge.get("directed", graph.get("edgedefault"))
    if said not in ("true", "1", "directed", "false", "0", "undirected"):
        raise GraphError("The <graph> needs edgedefault='directed' or edgedefault='undirected'.")
    return TAIL, HEAD if said in ("true", "1", "directed") else TAIL
