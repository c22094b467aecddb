"""The Bayesian Interchange Format, for discrete networks."""

import dataclasses
import math
import re

import numpy as np

from ..._core import limits
from ..._core.errors import GraphError, suggestion
from ..draft import Draft
from .syntax import error_at

Labels = dict[str, tuple[str, ...]]

OPENING = re.compile(r'\s*(network\b[^{};>]*\{|variable\s+("[^"]*"|[^\s{]+)\s*\{)')
_COMMENT = re.compile(r'("[^"\n]*")|(?<![\w:])//.*|/\*[\s\S]*?(?:\*/|\Z)')
_BLOCK = re.compile(r"(network|variable|probability)\b([^{}]*)\{((?:[^{}]*\{[^{}]*\})?[^{}]*)\}\s*")
_TYPE = re.compile(r"\s*type\s+discrete\s*\[\s*(\d{1,9})\s*\]\s*\{([^{}]*)\}[\s;]*")
_ITEM = re.compile(r'"([^"]*)"|([^\s,|"]+)')


@dataclasses.dataclass
class _Blocks:
    states: dict[str, tuple[str, ...]]
    parents: dict[str, tuple[str, ...]]
    entries: dict[str, str]


def parse(text: str) -> Draft:
    return _draft(_blocks(text))


def parse_network(text: str) -> tuple[Draft, Labels, Labels, dict[str, np.ndarray]]:
    """The graph, and each node's states, parents and table."""
    blocks = _blocks(text)
    graph = _draft(blocks)
    states, parents = blocks.states, blocks.parents
    sizes = (math.prod(len(states[name]) for name in (*parents[node], node)) for node in states)
    if sum(sizes) > limits.PROBABILITIES:
        raise GraphError(f"The tables hold more than {limits.PROBABILITIES:,} numbers, the limit.")
    tables = {node: _table(node, blocks) for node in states}
    return graph, states, {node: parents[node] for node in states}, tables


def _blocks(text: str) -> _Blocks:
    if "//" in text or "/*" in text:
        text = _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    if "property" in text:
        text = re.sub(r'(?<=[{;])\s*property\s(?:"[^"\n]*"|[^;"{}])*;', _line_ends, text)
    blocks = _Blocks({}, {}, {})
    position = len(text) - len(text.lstrip())
    while position < len(text):
        block = _BLOCK.match(text, position)
        if not block:
            raise error_at(text, position, "a whole variable or probability block was expected.")
        keyword, title, body = block[1], block[2].strip(), block[3]
        if keyword == "variable":
            name = title.strip('"')
            if name in blocks.states:
                raise error_at(text, position, "this variable is declared twice.")
            blocks.states[name] = _states(name, body)
        elif keyword == "probability":
            family = _items(title.removeprefix("(").removesuffix(")"))
            if not family or family[0] in blocks.parents or len(set(family[1:])) < len(family) - 1:
                raise error_at(text, position, "each variable has one block, naming parents once.")
            blocks.parents[family[0]], blocks.entries[family[0]] = family[1:], body
        position = block.end()
    return blocks


def _line_ends(match: re.Match[str]) -> str:
    return "\n" * match[0].count("\n")


def _items(text: str) -> tuple[str, ...]:
    return tuple(quoted or bare for quoted, bare in _ITEM.findall(text))


def _labels(text: str, count: int) -> tuple[str, ...]:
    """States, which hold spaces in some files and are separated by them in others."""
    by_commas = tuple(label.strip().strip('"') for label in text.split(","))
    return by_commas if len(by_commas) == count else _items(text)


def _states(name: str, body: str) -> tuple[str, ...]:
    declared = _TYPE.fullmatch(body)
    if not declared:
        raise GraphError(
            f"The variable {name[:100]!r} is not of the form 'type discrete [ 2 ] {{ a, b }};'. "
            "Continuous variables are not supported."
        )
    count = int(declared[1])
    states = _labels(declared[2], count)
    if not count or len(states) != count or len(set(states)) != count:
        raise GraphError(f"{name!r} should have {count} states, but lists {len(set(states))}.")
    return states


def _draft(blocks: _Blocks) -> Draft:
    draft = Draft()
    for node in blocks.states:
        draft.add_node(node)
        if node not in blocks.parents:
            raise GraphError(
                f"{node!r} has no probability block, so its parents are unknown. The text may "
                "have been cut short."
            )
    for child, parents in blocks.parents.items():
        for name in (child, *parents):
            if name not in blocks.states:
                hint = suggestion(name[:100], blocks.states)
                raise GraphError(f"A table names {name[:100]!r}, which is no variable. {hint}")
        for parent in parents:
            draft.add_edge(parent, child)
    return draft


def _table(node: str, blocks: _Blocks) -> np.ndarray:
    parents = blocks.parents[node]
    places = [{state: i for i, state in enumerate(blocks.states[parent])} for parent in parents]
    shape, width = [len(place) for place in places], len(blocks.states[node])
    if len(shape) >= 32:
        raise GraphError(f"{node!r} has {len(shape)} parents, and a table can have 31.")
    table = np.full((*shape, width), np.nan)
    default = np.full(width, np.nan)
    for entry in filter(None, map(str.strip, blocks.entries[node].split(";"))):
        try:
            if entry.startswith("table"):
                # Here the node's own state changes slowest, and the last parent's fastest.
                table[...] = np.moveaxis(_numbers(entry[5:], (width, *shape)), 0, -1)
            elif entry.startswith("default"):
                default = _numbers(entry[7:], (width,))
            else:
                given, _, numbers = entry.removeprefix("(").rpartition(")")
                pairs = zip(places, _labels(given, len(places)), strict=True)
                table[tuple(place[state] for place, state in pairs)] = _numbers(numbers, (width,))
        except (KeyError, ValueError):
            raise GraphError(
                f"In the table of {node!r}, {entry[:60]!r} does not give one state for each parent "
                f"and a probability for each of its own {width} states."
            ) from None
    table = np.where(np.isnan(table), default, table)
    totals = table.sum(-1, keepdims=True)
    # Files round their numbers, so a small shortfall is spread over the row.
    if not ((table >= 0).all() and (np.abs(totals - 1) < 0.05).all()):
        raise GraphError(f"The table of {node!r} lacks a row, or has one that does not sum to 1.")
    return table / totals


def _numbers(text: str, shape: tuple[int, ...]) -> np.ndarray:
    return np.array(text.replace(",", " ").split(), np.float64).reshape(shape)
