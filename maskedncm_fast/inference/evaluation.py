"""A query's value in one DAG."""

import hashlib
import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from .._core.errors import QueryError
from .coded_query import CodedQuery, CodedTerm, combined_range, is_ratio
from .elimination import Factor, marginal
from .mechanisms import Dag, Family, Mechanisms
from .sampling import ancestral_order, sample_codes

SAMPLES = 200_000
_ROUNDING = 1e-12  # what is left, against its spread, of a mean whose parts cancel
_MOST_SAMPLED_BYTES = 2**26

# A term's masses have three axes. The first is whether rows for unseen parent values are filled in
# or zeroed. The second is which events must hold: none, the conditions, or the conditions and the
# further outcomes. The third is the state of the first outcome. An axis that changes nothing has
# length one.
_ZEROED, _EVENTS = ("zeroed",), ("events",)


@dataclass(frozen=True)
class Estimate:
    value: float
    unsupported_mass: float  # what passed through rows that the mechanisms call unseen
    unsupported_share: float  # the most that this mass can be of what meets the conditions
    worst_case: tuple[float, float]  # the value's range, whatever those rows hold
    standard_error: float  # zero, unless the value was sampled
    spread: float  # the outcome's standard deviation
    span: float  # the width of the outcome's range. For a ratio, both are in the ratio's units.


def needed_families(query: CodedQuery, dag: Dag) -> list[Family]:
    """The families that the query's value rests on."""
    return list(dict.fromkeys(f for term in query for f in _families(term, dag)))


def estimate(
    query: CodedQuery,
    dag: Dag,
    mechanisms: Mechanisms,
    seed: int,
    samples: int = SAMPLES,
    roughly: bool = False,
) -> Estimate:
    """By elimination, or from `samples` draws where elimination would not fit in memory.

    A search asks `roughly`, which turns to sampling sooner and draws less.
    """
    most_cells = mechanisms.most_cells // 64 if roughly else mechanisms.most_cells
    samples = -(-samples // 16) if roughly else samples
    parts = [_estimate_term(term, dag, mechanisms, seed, samples, most_cells) for term in query]
    if len(parts) == 1:
        return parts[0]
    first, second = parts
    value, slopes = first.value - second.value, (1.0, 1.0)
    worst = first.worst_case[0] - second.worst_case[1], first.worst_case[1] - second.worst_case[0]
    if is_ratio(query):
        if abs(second.value) <= _ROUNDING * second.spread:
            raise QueryError(_zero_denominator(query[1], dag, second))
        value = first.value / second.value
        slopes = 1 / abs(second.value), abs(value / second.value)
        worst = tuple(combined_range(query, [first.worst_case, second.worst_case]).tolist())
    return Estimate(
        value,
        max(first.unsupported_mass, second.unsupported_mass),
        max(first.unsupported_share, second.unsupported_share),
        worst,
        math.hypot(slopes[0] * first.standard_error, slopes[1] * second.standard_error),
        math.hypot(slopes[0] * first.spread, slopes[1] * second.spread),
        max(slopes[0] * first.span, slopes[1] * second.span),
    )


def _zero_denominator(term: CodedTerm, dag: Dag, found: Estimate) -> str:
    parents = "; ".join(f"{name} has the parents {{{', '.join(dag[name])}}}" for name in term.do)
    where = f" in the DAG where {parents}" if parents else ""
    remedy = ", or raise `samples`" if found.standard_error else ""
    return (
        f"The ratio has no value, because its denominator {term.text} is zero{where}. Ask for the "
        f"difference instead, or swap the two terms{remedy}."
    )


def _families(term: CodedTerm, dag: Dag) -> list[Family]:
    families = [(name, dag[name]) for name in sorted({*term.observed}.difference(term.do))]
    reached = {*term.observed, *term.do}
    for _, parents in families:
        for parent in parents:
            if parent not in reached:
                reached.add(parent)
                families.append((parent, dag[parent]))
    return families


def _estimate_term(
    term: CodedTerm, dag: Dag, mechanisms: Mechanisms, seed: int, samples: int, most_cells: int
) -> Estimate:
    masses, draws = _eliminated_masses(term, _families(term, dag), mechanisms, most_cells), 0
    if masses is None:
        # The terms of a difference are drawn apart, so that their errors add as independent ones.
        masses, draws = _sampled_masses(term, dag, mechanisms, seed ^ (term.sign < 0), samples)
    totals = masses.sum(axis=2).tolist()
    conditions = min(1, masses.shape[1] - 1)
    filled, seen = (masses[[0, -1], -1] @ term.payoff).tolist()
    filled_given, seen_given = totals[0][conditions], totals[-1][conditions]
    if filled_given <= 0:
        fate = "were never drawn" if draws else "have probability zero"
        remedy = "Use states that occur together" + ", or raise `samples`" * bool(draws)
        raise QueryError(f"The conditions of {term.text} {fate}. {remedy}.")
    lowest, highest = term.payoff_range
    value = min(max(filled / filled_given, lowest), highest)
    spread = math.sqrt(max(float(masses[0, -1] @ term.payoff**2) / filled_given - value**2, 0))
    kept = draws * filled_given
    # Draws that all agree have no spread, yet the next one could have differed.
    error = max(spread / math.sqrt(kept), (highest - lowest) / (kept + 1)) if draws else 0.0
    missing = max(totals[0][0] - totals[-1][0], 0.0)
    if not missing:
        return Estimate(value, 0.0, 0.0, (value, value), error, spread, highest - lowest)
    reach = seen_given + missing
    low, high = (seen + missing * lowest) / reach, (seen + missing * highest) / reach
    worst_case = max(min(low, value), lowest), min(max(high, value), highest)
    share = missing / reach
    return Estimate(value, min(missing, 1.0), share, worst_case, error, spread, highest - lowest)


def _eliminated_masses(
    term: CodedTerm, families: list[Family], mechanisms: Mechanisms, most_cells: int
) -> np.ndarray | None:
    events = [(name, mask, True) for name, mask in term.given.items()]
    events += [(name, mask, False) for name, mask in term.also.items()]
    # Queries that differ only in the first outcome's states share their elimination.
    described = tuple((name, mask.tobytes(), is_given) for name, mask, is_given in events)
    # So do those that differ only in a target which causes none of their variables.
    causes = {parent for _, parents in families for parent in parents}
    settings = tuple(setting for setting in term.do.items() if setting[0] in causes)
    key = (_compact(families), settings, term.outcome, described)
    if (masses := mechanisms.cache.get(key)) is not None:
        return masses
    if max(map(mechanisms.cells, families), default=0) > most_cells:
        return None

    mechanisms.prepare(families)
    factors = [_factor(family, term.do, mechanisms) for family in families]
    for name, mask, is_given in events:
        anything = np.ones(len(mask))
        factors.append(
            ((_EVENTS, name), np.stack([anything, mask if is_given else anything, mask]))
        )
    keep = {
        _ZEROED: 2 if any(scope[0] is _ZEROED for scope, _ in factors) else 1,
        _EVENTS: 3 if events else 1,
        term.outcome: len(term.payoff),
    }
    masses = marginal(factors, mechanisms.sizes, keep, mechanisms.backend)
    return None if masses is None else mechanisms.cache.put(key, masses)


def _compact(families: list[Family]) -> Hashable:
    """The cache bounds its memory on the understanding that keys are small."""
    if len(families) <= 64:
        return tuple(families)
    return hashlib.sha256(repr(families).encode()).digest()


def _factor(family: Family, do: dict[str, int], mechanisms: Mechanisms) -> Factor:
    child, parents = family
    table, unseen = mechanisms.table(family), mechanisms.unseen(family)
    if not do.keys().isdisjoint(parents):
        rows, before = np.arange(len(table)), 1
        for parent in parents:
            if parent in do:
                rows = rows.reshape(before, mechanisms.sizes[parent], -1)[:, do[parent]]
            else:
                before *= mechanisms.sizes[parent]
        rows, parents = rows.ravel(), tuple(parent for parent in parents if parent not in do)
        table, unseen = table[rows], None if unseen is None else unseen[rows]
    if unseen is None or not unseen.any():
        return (*parents, child), table
    return (_ZEROED, *parents, child), np.stack([table, table * ~unseen[:, None]])


def _sampled_masses(
    term: CodedTerm, dag: Dag, mechanisms: Mechanisms, seed: int, samples: int
) -> tuple[np.ndarray, int]:
    order = ancestral_order(dag, term.observed, term.do)
    # A row costs a byte for each variable, and perhaps a few numbers for each state of one.
    row_bytes = len(order) + 32 * max(mechanisms.sizes[name] for name in order)
    rows = min(samples, max(100, _MOST_SAMPLED_BYTES // row_bytes))
    batches = -(-samples // rows)
    masses = np.zeros((2, 3, len(term.payoff)))
    for batch in range(batches):
        guessed = np.zeros(rows, bool)
        codes = sample_codes(mechanisms, dag, order, term.do, rows, seed ^ batch << 40, guessed)
        holds = np.ones(rows, bool)
        for level, events in enumerate([{}, term.given, term.also]):
            for name, mask in events.items():
                holds &= mask[codes[name]]
            for zeroed, counted in enumerate([holds, holds & ~guessed]):
                masses[zeroed, level] += np.bincount(codes[term.outcome], counted, len(term.payoff))
    return masses / (rows * batches), rows * batches
