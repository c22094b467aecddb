"""Random models with hidden causes, whose counterfactuals are known by listing all their noise."""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd

import maskedncm_fast as mf


@dataclass
class Model:
    """Each variable is a function of its parents, its hidden causes and a noise of its own."""

    parents: dict
    pairs: list
    states: dict
    noise: dict  # for each variable, which of its response tables each unit has
    tables: dict  # [response table, *parents' states]
    weights: np.ndarray  # of the units
    hidden_states: dict

    @property
    def graph(self):
        arcs = [(parent, name) for name, own in self.parents.items() for parent in own]
        return mf.Graph(self.parents, arcs, bidirected=self.pairs)

    def world(self, **settings):
        """Every variable's state in each unit. A setting is a state, or one for each unit."""
        values = {}
        for name, own in self.parents.items():
            natural = self.tables[name][(self.noise[name], *(values[parent] for parent in own))]
            values[name] = settings.get(name, natural) + 0 * natural
        return values

    def table(self, rows=1e13, **settings):
        """The exact distribution, with its weights in the column n."""
        sizes = list(self.states.values())
        cells = np.ravel_multi_index(list(self.world(**settings).values()), sizes)
        frame = pd.DataFrame(itertools.product(*map(range, sizes)), columns=list(self.states))
        counts = np.round(rows * np.bincount(cells, self.weights, len(frame)))
        return frame.assign(n=counts)[counts > 0]

    def sample(self, rows, rng):
        table = self.table()
        return table.assign(n=rng.multinomial(rows, table["n"] / table["n"].sum())).query("n > 0")

    def mean(self, values, given=True):
        weights = self.weights * given
        return float(weights @ values / weights.sum()) if weights.any() else None

    def descendants(self, name):
        found = {name}
        for other, own in self.parents.items():
            found |= {other} if found.intersection(own) else set()
        return [other for other in self.parents if other in found - {name}]


def random_graph(rng, nodes, most_pairs=3):
    names = list("abcdefgh"[:nodes])
    ordered = list(itertools.combinations(names, 2))
    arcs = [pair for pair in ordered if rng.random() < 0.5] or [ordered[0]]
    chosen = rng.permutation(len(ordered))[: rng.integers(1, most_pairs + 1)]
    parents = {name: [a for a, b in arcs if b == name] for name in names}
    return parents, [ordered[place] for place in chosen]


def random_model(rng, parents, pairs, states=None, positive=True, rising=()):
    """With `positive`, every state of a variable can occur whatever its causes are."""
    states = {name: (states or {}).get(name, 2) for name in parents}
    hidden = {pair: int(rng.integers(2, 4)) for pair in pairs}
    own = {name: states[name] + int(rng.random() < 0.7) for name in parents}
    sizes = hidden | own
    units = dict(zip(sizes, np.indices(list(sizes.values())).reshape(len(sizes), -1), strict=True))
    weights = np.prod([rng.dirichlet([2] * sizes[key])[units[key]] for key in sizes], axis=0)
    noise, tables = {}, {}
    for name, causes in parents.items():
        keys = [name, *(pair for pair in pairs if name in pair)]
        shape = [sizes[key] for key in keys]
        noise[name] = np.ravel_multi_index([units[key] for key in keys], shape)
        inputs = [states[cause] for cause in causes]
        table = rng.integers(0, states[name], shape + inputs)
        if positive:
            table[: states[name]] = np.arange(states[name]).reshape(-1, *[1] * (table.ndim - 1))
            table = rng.permuted(table, axis=0)
        table = table.reshape(-1, *inputs)
        for cause, effect in rising:
            table = np.sort(table, 1 + causes.index(cause)) if effect == name else table
        tables[name] = table
    return Model(parents, pairs, states, noise, tables, weights, hidden)


def queries(model, rng):
    """Each kind of query that the model allows, as its text and its true value."""
    x = str(rng.choice([name for name in model.parents if model.descendants(name)]))
    y = str(rng.choice(model.descendants(x)))
    real, on, off = model.world(), model.world(**{x: 1}), model.world(**{x: 0})
    mean, treated, untreated = model.mean, on[y] == 1, off[y] == 1
    both = f"P({y}=1 | do({x}=1))", f"P({y}=1 | do({x}=0))"
    found = {
        "intervention": (both[0], mean(treated)),
        "effect": (" - ".join(both), mean(treated * 1 - untreated)),
        "ratio": (" / ".join(both), mean(treated) / mean(untreated) if mean(untreated) else None),
        "mean": (f"E[{y} | do({x}=0)]", mean(off[y])),
        "on the treated": (
            f"P({y}[{x}=1]=1 | {x}=1) - P({y}[{x}=0]=1 | {x}=1)",
            mean(treated * 1 - untreated, real[x] == 1),
        ),
        "necessity": (
            f"P({y}[{x}=0]=0 | {x}=1, {y}=1)",
            mean(off[y] == 0, (real[x] == 1) & (real[y] == 1)),
        ),
        "necessity and sufficiency": (
            f"P({y}[{x}=1]=1, {y}[{x}=0]=0)",
            mean(treated & (off[y] == 0)),
        ),
    }
    if others := [name for name in model.parents if name not in (x, y)]:
        w = str(rng.choice(others))
        given = [f"P({y}=1 | do({x}={state}), {w}=1)" for state in (1, 0)]
        first, second = mean(treated, on[w] == 1), mean(untreated, off[w] == 1)
        found["conditional"] = given[0], first
        found["conditional effect"] = (
            " - ".join(given),
            None if None in (first, second) else first - second,
        )
        joint = model.world(**{x: 1, w: 0})
        found["two treatments"] = f"P({y}=1 | do({x}=1, {w}=0))", mean(joint[y] == 1)
    if mediators := [name for name in model.descendants(x) if y in model.descendants(name)]:
        m = str(rng.choice(mediators))
        direct, indirect = model.world(**{x: 1, m: off[m]}), model.world(**{x: 0, m: on[m]})
        for kind, world, (a, b) in ("direct", direct, (1, 0)), ("indirect", indirect, (0, 1)):
            text = f"P({y}[{x}={a}, {m}={m}[{x}={b}]]=1) - P({y}[{x}=0]=1)"
            found[f"natural {kind}"] = text, mean((world[y] == 1) * 1 - untreated)
    return {kind: own for kind, own in found.items() if own[1] is not None}


def random_case(seed, most_nodes=6, positive=True):
    """A model of three nodes or more, and a query with its kind and its true value."""
    rng = np.random.default_rng(seed)
    while True:
        parents, pairs = random_graph(rng, int(rng.integers(3, most_nodes + 1)))
        states = {str(rng.choice(list(parents))): 3} if rng.random() < 0.2 else {}
        model = random_model(rng, parents, pairs, states, positive)
        if all(len(set(model.world()[name])) == size for name, size in model.states.items()):
            found = queries(model, rng)
            kind = str(rng.choice(list(found)))
            return model, kind, *found[kind]


def counted(names, *counts):
    """A table of binary columns with these counts in the column n, the last varying fastest."""
    cells = itertools.product((0, 1), repeat=len(names))
    return pd.DataFrame(list(cells), columns=list(names)).assign(n=counts)


def y0_identifies(model, treatments, outcome, conditions=()):
    """The verdict of the y0 library."""
    from y0.algorithm.identify import identify_outcomes
    from y0.dsl import Variable
    from y0.graph import NxMixedGraph

    def named(names):
        return [Variable(name.upper() + "1") for name in names]

    arcs, pairs = ([tuple(named(e)) for e in own] for own in (model.graph.directed, model.pairs))
    # It forgets nodes that lose all their edges. A parent and a child each change no verdict.
    arcs += [tuple(named(e)) for n in model.parents for e in ((n + n, n), (n, n + n + n))]
    graph = NxMixedGraph.from_edges(nodes=named(model.parents), directed=arcs, undirected=pairs)
    sets = set(named(treatments)), set(named([outcome])), set(named(conditions)) or None
    return identify_outcomes(graph, *sets) is not None
