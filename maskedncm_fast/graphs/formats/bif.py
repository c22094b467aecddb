"""The Bayesian Interchange Format, for discrete networks."""

import dataclasses
import itertools
import math
import re
from collections.abc import Collection

import numpy as np

from ..._core import limits
from ..._core.errors import GraphError, suggestion
from ..draft import Draft
from .syntax import error_at

OPENING = re.compile(r'\s*(network\b[^{};>]*\{|variable\s+("[^"]*"|[^\s{]+)\s*\{)')
# Slashes that touch a word are part of a name, as in a//b, if the statement goes on after them.
_COMMENT = re.compile(
    r'("[^"\n]*")|(?<![\w:])//.*|//(?:[ \t].*|[^,;{})/\n]*(?=\n|\Z))|/\*[\s\S]*?(?:\*/|\Z)'
)
_BLOCK = re.compile(r"(network|variable|probability)\b([^{}]*)\{((?:[^{}]*\{[^{}]*\})?[^{}]*)\}\s*")
_TYPE = re.compile(r"\s*type\s+discrete\s*\[\s*(\d{1,9})\s*\]\s*\{([^{}]*)\}[\s;]*")
_ITEM = re.compile(r'"([^"]*)"|([^\s,|"]+)')
_ENTRY_END = re.compile(r";\s*(?=[(;]|table|default|\Z)")  # a state may hold a semicolon too
_OUTER_COMMA = re.compile(r",(?![^()\[\],]*[\])])")  # not the one in an interval, as in (0, 5]


@dataclasses.dataclass(frozen=True, eq=False)
class ConditionalTables:
    states: dict[str, tuple[str, ...]]
    parents: dict[str, tuple[str, ...]]
    # One axis for each parent, in that order, and a last for the node.
    tables: dict[str, np.ndarray]


@dataclasses.dataclass
class _Blocks:
    types: dict[str, tuple[int, str]]  # the number of states, and the text that lists them
    parents: dict[str, tuple[str, ...]]
    entries: dict[str, str]


def parse(text: str) -> Draft:
    return _draft(_blocks(text))


def parse_network(text: str) -> tuple[Draft, ConditionalTables]:
    blocks = _blocks(text)
    draft = _draft(blocks)
    states = {node: _states(node, blocks) for node in draft.nodes}
    parents = {node: blocks.parents[node] for node in states}
    sizes = (math.prod(len(states[name]) for name in (*parents[node], node)) for node in states)
    if sum(sizes) > limits.PROBABILITIES:
        raise GraphError(f"The tables hold more than {limits.PROBABILITIES:,} numbers, the limit.")
    tables = {node: _table(node, blocks, states) for node in states}
    return draft, ConditionalTables(states, parents, tables)


def _blocks(text: str) -> _Blocks:
    if "//" in text or "/*" in text:
        text = _COMMENT.sub(lambda match: match[1] or _line_ends(match), text)
    if "property" in text:
        text = re.sub(r'(?<=[{;])\s*property\s(?:"[^"\n]*"|[^;"{}])*;', _line_ends, text)
    blocks, probabilities = _Blocks({}, {}, {}), []
    position = len(text) - len(text.lstrip())
    while position < len(text):
        block = _BLOCK.match(text, position)
        if not block:
            raise error_at(text, position, "a whole variable or probability block was expected.")
        if block[1] == "variable":
            name, declared = block[2].strip().strip('"'), _TYPE.fullmatch(block[3])
            if name in blocks.types:
                raise error_at(text, position, "this variable is declared twice. Rename one.")
            if not declared:
                form = "'type discrete [ 2 ] { a, b };'"
                raise error_at(text, position, f"write {form}. Continuous ones are refused.")
            blocks.types[name] = int(declared[1]), declared[2]
        elif block[1] == "probability":
            probabilities.append(block)
        position = block.end()
    for block in probabilities:
        family = _family(block[2].strip().removeprefix("(").removesuffix(")"), blocks.types)
        if not family or family[0] in blocks.parents or len(set(family[1:])) < len(family) - 1:
            raise error_at(text, block.start(), "each variable has one block, naming parents once.")
        blocks.parents[family[0]], blocks.entries[family[0]] = family[1:], block[3]
    return blocks


def _line_ends(match: re.Match[str]) -> str:
    return "\n" * match[0].count("\n")


def _items(text: str) -> tuple[str, ...]:
    return tuple(quoted or bare for quoted, bare in _ITEM.findall(text))


def _family(title: str, variables: Collection[str]) -> tuple[str, ...]:
    """A child and its parents. pgmpy puts no quotes around names that hold spaces or commas."""
    family, name = [], ""
    for piece in re.split("([|,])", title):
        name += piece if name or piece not in "|," else ""
        if name.strip() in variables:
            family.append(name.strip())
            name = ""
    return _items(title) if name.strip() else tuple(family)


def _labels(text: str, count: int) -> tuple[str, ...]:
    """States, which hold spaces in some files and are separated by them in others."""
    by_commas = tuple(label.strip().strip('"') for label in text.split(","))
    return by_commas if len(by_commas) == count else _items(text)


def _states(node: str, blocks: _Blocks) -> tuple[str, ...]:
    count, text = blocks.types[node]
    if len(states := _labels(text, count)) != count:
        states = _states_with_commas(node, blocks)
    if not count or len(states) != count or len(set(states)) != count:
        raise GraphError(
            f"{node!r} should have {count} different states, but lists {text.strip()[:100]!r}. "
            "Correct the count, or put each state in double quotes."
        )
    return states


def _states_with_commas(node: str, blocks: _Blocks) -> tuple[str, ...]:
    """pgmpy puts no quotes around states either, so the commas inside them must be told apart."""
    count, text = blocks.types[node]
    for pieces in _OUTER_COMMA.split(text), re.split(r",\s", text):
        if len(pieces) == count:
            return tuple(map(str.strip, pieces))
    # The rows of a child's table name the states one at a time.
    rows = "".join(blocks.entries[child] for child, own in blocks.parents.items() if node in own)
    commas = [comma.start() for comma in re.finditer(",", text)]
    readings = (
        tuple(text[a + 1 : b].strip() for a, b in itertools.pairwise((-1, *cuts, len(text))))
        for cuts in itertools.islice(itertools.combinations(commas, max(count - 1, 0)), 10_000)
    )
    fitting = [states for states in readings if all(state in rows for state in states)]
    return fitting[0] if len(fitting) == 1 else ()


def _draft(blocks: _Blocks) -> Draft:
    draft = Draft()
    for node in blocks.types:
        draft.add_node(node)
    for child, parents in blocks.parents.items():
        if unknown := [name[:100] for name in (child, *parents) if name not in blocks.types]:
            hint = suggestion(unknown[0], blocks.types)
            raise GraphError(f"A table names {unknown[0]!r}, which is no variable. {hint}")
        for parent in parents:
            draft.add_edge(parent, child)
    if bare := [node for node in blocks.types if node not in blocks.parents]:
        raise GraphError(
            f"{bare[0]!r} has no probability block, so its parents are unknown. The text may "
            "have been cut short."
        )
    return draft


def _table(node: str, blocks: _Blocks, states: dict[str, tuple[str, ...]]) -> np.ndarray:
    given_states = [states[parent] for parent in blocks.parents[node]]
    places = [{state: i for i, state in enumerate(own)} for own in given_states]
    shape, width = [len(place) for place in places], len(states[node])
    if len(shape) >= 32:
        raise GraphError(f"{node!r} has {len(shape)} parents, and a table can have 31.")
    # A row whose states hold commas cannot be split at them, so it is looked up whole.
    has_commas = any("," in state for own in given_states for state in own)
    whole = {", ".join(row): row for row in itertools.product(*given_states)} if has_commas else {}
    table = np.full((*shape, width), np.nan)
    default = np.full(width, np.nan)
    for entry in filter(None, map(str.strip, _ENTRY_END.split(blocks.entries[node]))):
        try:
            if entry.startswith("table"):
                # Here the node's own state changes slowest, and the last parent's fastest.
                table[...] = np.moveaxis(_numbers(entry[5:], (width, *shape)), 0, -1)
            elif entry.startswith("default"):
                default = _numbers(entry[7:], (width,))
            else:
                given, _, numbers = entry.removeprefix("(").rpartition(")")
                row = whole.get(given.strip()) or _labels(given, len(places))
                pairs = zip(places, row, strict=True)
                table[tuple(place[state] for place, state in pairs)] = _numbers(numbers, (width,))
        except (KeyError, ValueError):
            raise GraphError(
                f"In the table of {node!r}, {entry[:60]!r} does not give one state for each parent "
                f"and a probability for each of its own {width} states."
            ) from None
    return np.where(np.isnan(table), default, table)


def _numbers(text: str, shape: tuple[int, ...]) -> np.ndarray:
    return np.array(text.replace(",", " ").split(), np.float64).reshape(shape)
