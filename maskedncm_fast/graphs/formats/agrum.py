"""XMLBIF, GeNIe's XDSL and Hugin's NET, through pyAgrum.

pyAgrum silently leaves out what it does not know, so each file is first checked and put into the
part of its format that pyAgrum reads whole.
"""

import re
import tempfile
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from ..._core.errors import GraphError
from ..draft import Draft
from ..objects import pyagrum_draft
from .bif import ConditionalTables
from .syntax import opening_of, parse_xml

_OPENINGS = {"XMLBIF": r"(?=<).*?<BIF\b", "XDSL": r"(?=<).*?<smile\b", "NET": r"net\s*\{"}
_NET_HEADER = re.compile(r'\bnet\s*\{(?:"[^"]*"|[^"}])*\}')
_NET_NODE = re.compile(r"\b((?:\w+[ \t]+)?)(node|decision|utility)\s+(\w+)\s*\{")
_NET_BARE_STATES = re.compile(r'(\bstates\s*=\s*\()([^"\n]*?)(?=\)\s*;)')


def network_format(opening: str) -> str | None:
    found = (name for name, mark in _OPENINGS.items() if re.match(mark, opening, re.DOTALL))
    return next(found, None)


def parse(text: str) -> Draft:
    return pyagrum_draft(_load(text))


def parse_network(text: str) -> tuple[Draft, ConditionalTables]:
    network = _load(text)
    read = ConditionalTables({}, {}, {})
    for node in sorted(network.nodes()):
        table = network.cpt(node)
        *parents, name = reversed(table.names)  # the order of its array's axes
        read.states[name] = tuple(map(_unescaped, network.variable(node).labels()))
        read.parents[name], read.tables[name] = tuple(parents), table.toarray()
    return pyagrum_draft(network), read


def _load(text: str) -> Any:
    format = str(network_format(opening_of(text)))
    text = {"XMLBIF": _plain_xmlbif, "XDSL": _plain_xdsl, "NET": _plain_net}[format](text)
    try:
        import pyagrum
    except ImportError:
        raise GraphError(
            f"Reading {format} needs the `networks` extra. Run: pip install pyagrum"
        ) from None
    network = pyagrum.BayesNet()
    load = {"XMLBIF": network.loadBIFXML, "XDSL": network.loadXDSL, "NET": network.loadNET}[format]
    with tempfile.TemporaryDirectory() as folder:  # pyAgrum reads only files
        path = Path(folder, "network")
        path.write_text(text, "utf-8")
        try:
            complaint = load(str(path))  # a warning, such as that a table is too short
        except Exception as error:  # its errors have no common type
            complaint = str(error)
    if complaint and complaint.strip():
        reason = complaint.replace(f"{path}:", "line ").strip().partition("\n")[0][:200]
        reason = reason.removeprefix("[pyAgrum] ")
        raise GraphError(
            f"pyAgrum cannot read this {format} ({reason}). Correct that, or export it as BIF."
        )
    for name in network.names():
        if _unescaped(name) != name:
            network.changeVariableName(name, _unescaped(name))
    return network


def _parse_xml(text: str) -> Element:
    """pyAgrum writes states such as <5 and R&D without escaping them."""
    return parse_xml(re.sub(r"<(?![A-Za-z_/?!])|&(?!#?\w+;)", lambda m: f"&#{ord(m[0])};", text))


def _plain_xmlbif(text: str) -> str:
    root = _parse_xml(text)
    variables = root.findall(".//VARIABLE")
    for variable in variables:
        _check_kind(variable.findtext("NAME"), variable.get("TYPE", "nature"), "nature", "chance")
    _check_complete(len(variables), len(root.findall(".//DEFINITION")))
    return tostring(root, encoding="unicode")


def _plain_xdsl(text: str) -> str:
    root = _parse_xml(text)
    if root.find("dynamic") is not None:
        raise GraphError("A dynamic network is not supported. Unroll it in GeNIe, and save that.")
    for node in root.findall("nodes/*"):
        _check_kind(node.get("id"), node.tag, "cpt", "deterministic")
        if node.tag == "deterministic":
            states = [state.get("id") for state in node.findall("state")]
            results = node.findtext("resultingstates", "").split()
            ones = (str(int(state == result)) for result in results for state in states)
            node.tag, SubElement(node, "probabilities").text = "cpt", " ".join(ones)
    # The names that GeNIe shows may be missing, repeated, or inside submodels.
    shown = {n.get("id", ""): n.findtext("name") for n in root.iterfind("extensions//node")}
    plain = Element("smile", root.attrib)
    plain.extend(root.findall("nodes"))
    genie = SubElement(SubElement(plain, "extensions"), "genie")
    if all(shown.values()) and len(set(shown.values())) == len(shown):
        for identifier, name in shown.items():
            SubElement(SubElement(genie, "node", id=identifier), "name").text = name
    return tostring(plain, encoding="unicode")


def _plain_net(text: str) -> str:
    text = re.sub(r'("[^"]*")|%.*', lambda match: match[1] or "", text)
    # pyAgrum writes the network's name and the states without the quotes that it needs itself.
    text = _NET_HEADER.sub(lambda match: "net { }" + "\n" * match[0].count("\n"), text, count=1)
    text = _NET_BARE_STATES.sub(lambda match: match[1] + re.sub(r"\S+", r'"\g<0>"', match[2]), text)
    nodes = _NET_NODE.findall(text)
    for category, kind, name in nodes:
        _check_kind(name, f"{category}{kind}".removesuffix("node").strip(), "", "discrete")
    _check_complete(len(nodes), len(re.findall(r"\bpotential\s*\(", text)))
    text = _NET_NODE.sub(r"node \3 {", text)
    # Its reader of NET drops letters beyond ASCII.
    return re.sub(r"[^\0-\x7f]", lambda letter: f"_u{ord(letter[0]):06x}_", text)


def _unescaped(text: str) -> str:
    return re.sub(r"_u(0[0-9a-f]{5})_", lambda code: chr(int(code[1], 16)), text)


def _check_kind(name: str | None, kind: str, *supported: str) -> None:
    if kind.lower() not in supported:
        raise GraphError(
            f"The node {name!r} is of the kind {kind!r}, and only discrete chance nodes with full "
            "tables are supported. Convert or remove it in the tool that made the file."
        )


def _check_complete(nodes: int, tables: int) -> None:
    if tables < nodes:
        raise GraphError(
            f"There are {nodes} nodes but {tables} tables, so some parents are unknown. The text "
            "may have been cut short."
        )
