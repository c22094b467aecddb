"""The estimand of an identified query, as text."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...inference.query import Condition, Query, World
from .decomposition import Decomposition, Events, written_events
from .diagram import Diagram
from .worlds import Copy, Event, Network, Source


@dataclass(frozen=True)
class _Given:
    name: str
    given: tuple[str, ...]


@dataclass(frozen=True)
class _Sum:
    names: tuple[str, ...]
    factors: Product


@dataclass(frozen=True)
class _Ratio:
    top: Product
    bottom: Product


Product = tuple[_Given | _Sum | _Ratio, ...]


def formula(diagram: Diagram, query: Query) -> str | None:
    """In terms of the observed distribution P, or None when the diagram does not identify it."""
    writer = _Writer(diagram, query)
    parts = writer.decomposition
    if not all(parts.is_identified(group) for own in parts.networks for group in own.groups):
        return None
    terms = []
    for top, bottom in parts.terms:
        text = writer.network(parts.networks[top])
        terms.append(
            text if bottom is None else f"[{text}] / [{writer.network(parts.networks[bottom])}]"
        )
    text = (" / " if query.is_ratio else " - ").join(
        f"[{t}]" if len(terms) > 1 else t for t in terms
    )
    return f"{text}, for any {', '.join(sorted(writer.arbitrary))}" if writer.arbitrary else text


class _Writer:
    """Works without data: a variable's states are those that the query names, and two more."""

    def __init__(self, diagram: Diagram, query: Query) -> None:
        self.diagram, self.arbitrary = diagram, set[str]()
        self._labels: dict[str, list[Any]] = {}
        sides = [written_events(term) for term in query.terms]
        # The first pass only collects the labels, so that all weights have one length.
        for _ in range(2):
            self._written: dict[tuple[str, bytes], Condition | str] = {}
            coded = [[[self._event(*e) for e in side] for side in term] for term in sides]
        self.decomposition = Decomposition(diagram, [Events(own[0], own[1]) for own in coded])

    def _code(self, name: str, state: Any) -> Any:
        if isinstance(state, World):
            return World(tuple((n, self._code(n, own)) for n, own in sorted(state.settings)))
        labels = self._labels.setdefault(name, [])
        labels += [] if state in labels else [state]
        return labels.index(state)

    def _event(self, asked: Condition | str, world: World) -> Event:
        name = asked if isinstance(asked, str) else asked.name
        is_pin = isinstance(asked, Condition) and asked.relation == "in" and len(asked.values) == 1
        code = (
            self._code(name, asked.values[0]) if isinstance(asked, Condition) and is_pin else None
        )
        states = np.arange(len(self._labels.get(name, ())) + 2)
        # Other events get weights that only tell them apart.
        weights = 1.0 * (states == code) if is_pin else states + 2.0 + len(self._written)
        self._written[name, weights.tobytes()] = asked
        return Event(name, self._code(name, world), weights)

    def network(self, network: Network) -> str:
        if not all(own.any() for own in network.weights.values()):
            return "0"
        symbols, summed, payoffs = dict[Copy, str](), list[str](), list[str]()
        for copy in (copy for group in network.groups for copy in group.copies):
            name, weights = copy[0], network.weights.get(copy, np.empty(0))
            if np.count_nonzero(weights) == 1:
                symbols[copy] = self._symbol(name, int(weights.argmax()), symbols)
                continue
            symbols[copy] = _fresh(name, symbols.values())
            asked = self._written.get((name, weights.tobytes()))
            payoffs += [symbols[copy]] * isinstance(asked, str)
            states = replace(asked, world=World()) if isinstance(asked, Condition) else None
            summed.append(str(states or symbols[copy]))
        texts = []
        for group in network.groups:
            sources = group.one_world(self.diagram) or {}
            bound = {name: self._symbol(name, source, symbols) for name, source in sources.items()}
            product = _table(self.diagram, group.names)
            for name in sorted(_variables(product).difference(bound)):
                bound[name] = _fresh(name, symbols.values(), taken=self._labels)
                self.arbitrary.add(bound[name])
            in_use = {*symbols.values(), *bound.values(), *map(World().of, self._labels)}
            texts.append(_text(product, bound, in_use))
        return " ".join([*([f"sum_{{{', '.join(summed)}}}"] if summed else []), *payoffs, *texts])

    def _symbol(self, name: str, source: Source, symbols: Mapping[Copy, str]) -> str:
        if isinstance(source, tuple):
            return symbols[source]
        return str(Condition(name, "in", (self._labels[name][source],)))


def _table(diagram: Diagram, names: Collection[str]) -> Product:
    """The steps that `DistrictTable.reduced` takes with numbers."""
    part = diagram.ancestral_district(names)
    product: Product = tuple(_Given(*family) for family in part.conditioning_sets())
    for ancestors, district in part.reductions(names):
        product, order = _summed(product, part, ancestors.names), ancestors.names
        if district.names != order:
            prefixes = [_summed(product, ancestors, order[:end]) for end in range(len(order) + 1)]
            pairs = [(prefixes[end], prefixes[end + 1]) for end in map(order.index, district.names)]
            product = tuple(factor for bottom, top in pairs for factor in _divided(top, bottom))
        part = district
    return product


def _summed(product: Product, part: Diagram, kept: Collection[str]) -> Product:
    if not kept:
        return ()
    names = []
    for name in reversed([name for name in part.names if name not in kept]):
        if (simpler := _without(product, name)) is None:
            names.append(name)
        else:
            product = simpler
    inside = tuple(factor for factor in product if _variables((factor,)).intersection(names))
    outside = tuple(factor for factor in product if factor not in inside)
    return (*outside, _Sum(tuple(reversed(names)), inside)) if names else outside


def _without(product: Product, name: str) -> Product | None:
    """The sum over `name`, where only its own distribution reads it, and so sums to one."""
    using = [factor for factor in product if name in _variables((factor,))]
    rest = tuple(factor for factor in product if factor not in using)
    match using:
        case [_Given(own, _)] if own == name:
            return rest
        case [_Sum(names, factors)] if (inner := _without(factors, name)) is not None:
            for other in reversed(names):
                if (simpler := _without(inner, other)) is not None:
                    inner, names = simpler, tuple(own for own in names if own != other)
            return (*rest, _Sum(names, inner)) if names else rest + inner
    return None


def _divided(top: Product, bottom: Product) -> Product:
    above = tuple(factor for factor in top if factor not in bottom)
    below = tuple(factor for factor in bottom if factor not in top)
    return (_Ratio(above, below),) if below else above


def _variables(product: Product) -> set[str]:
    found = set[str]()
    for factor in product:
        if isinstance(factor, _Given):
            found |= {factor.name, *factor.given}
        elif isinstance(factor, _Sum):
            found |= _variables(factor.factors).difference(factor.names)
        else:
            found |= _variables(factor.top + factor.bottom)
    return found


def _text(product: Product, symbols: Mapping[str, str], in_use: set[str]) -> str:
    texts = []
    for factor in product:
        if isinstance(factor, _Given):
            given = ", ".join(symbols[name] for name in factor.given)
            texts.append(f"P({symbols[factor.name]}{' | ' * bool(given)}{given})")
        elif isinstance(factor, _Sum):
            own = {name: _fresh(name, in_use, taken=symbols) for name in factor.names}
            inner = _text(factor.factors, {**symbols, **own}, in_use.union(own.values()))
            texts.append(f"(sum_{{{', '.join(own.values())}}} {inner})")
        else:
            top, bottom = (_text(side, symbols, in_use) for side in (factor.top, factor.bottom))
            is_one = len(factor.bottom) == 1
            texts.append(f"({top or 1} / {bottom if is_one else f'({bottom})'})")
    return " ".join(texts)


def _fresh(name: str, in_use: Collection[str], taken: Collection[str] = ()) -> str:
    """The name, with as many primes as it takes to be new."""
    symbol = World().of(name) + "'" * (name in taken)
    while symbol in in_use:
        symbol += "'"
    return symbol
