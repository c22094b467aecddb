"""The pictures of each kind of result."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._core.digits import readable, readable_range
from ...inference.query_text import as_query
from .canvas import BLUE, GREY, INK, ORANGE, PLAIN, RED, new_figure, short, simplify_axes
from .graphs import MOST_NODES, Stroke, around, draw_graph, draw_panels

_MOST_LABELLED_EFFECTS = 40
_MOST_CURVE_POINTS = 4000
_CURVES = {side: f"search for the {side} bound" for side in ("lower", "upper")}
_TARGET, _OUTCOME = "#fbdf9f", "#b5dcf3"


def possible_effects(bounds: Any) -> Any:
    """Each value that the query takes, between the bounds."""
    effects = bounds.possible_effects
    values, rows = np.array([effect.value for effect in effects]), np.arange(len(effects))
    is_labelled = len(effects) <= _MOST_LABELLED_EFFECTS
    labels = parent_labels([dict(effect.parent_sets) for effect in effects]) if is_labelled else []
    width = 6.5 + 0.065 * max(map(len, labels), default=0)
    figure = new_figure(width, 1.9 + 0.22 * len(effects) if is_labelled else 5)
    axes = figure.subplots()

    _draw_ranges(axes, bounds)
    errors = np.array([effect.standard_error for effect in effects])
    if errors.any():
        axes.hlines(rows, values - 2 * errors, values + 2 * errors, INK, label="2 standard errors")
    axes.plot(values, rows, "o", color=INK, markersize=5 if is_labelled else 2.5, clip_on=False)

    if is_labelled:
        axes.set_yticks(rows, labels, **PLAIN)
        axes.grid(axis="y", color=GREY, alpha=0.25, linewidth=0.5)
    else:
        axes.set_ylabel("choices of parents, by rising value")
    axes.set_ylim(-0.7 - len(effects) / 100, len(effects) * 1.01 - 0.3)
    axes.set_xlabel(short(bounds.query, 80), **PLAIN)
    searched = f"The {len(effects):,} effects that the search kept"
    axes.set_title(f"Every possible effect ({len(effects):,})" if bounds.complete else searched)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    simplify_axes(axes)
    return figure


def _draw_ranges(axes: Any, bounds: Any) -> None:
    """Each kind of range has a look of its own, and its ends in the legend."""

    def draw(name: str, ends: tuple[float, float], colour: str, style: str) -> None:
        label = f"{name} {readable_range(ends)}"
        axes.axvline(ends[0], color=colour, linewidth=1.2, linestyle=style, label=label)
        axes.axvline(ends[1], color=colour, linewidth=1.2, linestyle=style)

    axes.axvspan(bounds.lower, bounds.upper, color=BLUE, alpha=0.13, lw=0)
    draw("range over the class", (bounds.lower, bounds.upper), BLUE, "-")
    if bounds.plausible:
        axes.axvspan(*bounds.plausible, color=ORANGE, alpha=0.1, lw=0)
        draw("plausible range", bounds.plausible, ORANGE, "--")
    if bounds.interval:
        level = f"{100 * bounds.resamples.confidence:g}% " if bounds.resamples else ""
        draw(f"{level}interval", bounds.interval, INK, ":")
    if bounds.unsupported_mass > 1e-4:
        label = f"worst case {readable_range(bounds.worst_case)}"
        axes.axvspan(*bounds.worst_case, color=GREY, alpha=0.12, lw=0, label=label)


def parent_labels(choices: list[dict[str, tuple[str, ...]]]) -> list[str]:
    """Each target's parents, leaving out those that it has in every choice."""
    fixed = {t: set.intersection(*(set(c[t]) for c in choices)) for t in choices[0]}
    varying = [t for t in fixed if any(set(choice[t]) != fixed[t] for choice in choices)]

    def label(target: str, parents: Sequence[str]) -> str:
        is_cut = bool(varying and fixed[target])
        own = [short(name, 16) for name in parents if not is_cut or name not in fixed[target]]
        listed = ", ".join(own + ["\u2026"] * is_cut) or "none"
        return f"{short(target, 16)} \u2190 {listed}"

    return [
        short(";  ".join(label(target, choice[target]) for target in varying or fixed), 70)
        for choice in choices
    ]


def extreme_dags(bounds: Any) -> Any:
    """The members that attain the bounds, with the edges on which they differ marked."""
    query, low, high = as_query(bounds.query), bounds.lower_dag, bounds.upper_dag
    differing = [edge for edge in low.edges if not high.has_edge(*edge)]

    def strokes(own: Any, other: Any) -> list[Stroke]:
        return [
            Stroke(a, b) if other.has_edge(a, b) else Stroke(a, b, colour=RED, width=2)
            for a, b in own.edges
        ]

    panels = [
        (f"Lower bound, {readable(bounds.lower)}", strokes(low, high)),
        (f"Upper bound, {readable(bounds.upper)}", strokes(high, low)),
    ]
    seeds = [*query.targets, *query.observed]
    if len(differing) < MOST_NODES / 3:
        seeds += [end for edge in differing for end in edge]
    nodes = around(list(low.nodes), panels[0][1], seeds)
    fills = dict.fromkeys(query.observed, _OUTCOME) | dict.fromkeys(query.targets, _TARGET)
    box = {"marker": "s", "markersize": 9, "linestyle": "", "markeredgecolor": GREY}
    legend = [
        {"color": RED, "linewidth": 2, "label": f"points the other way ({len(differing):,})"},
        {**box, "color": _TARGET, "label": "intervened on"},
        {**box, "color": _OUTCOME, "label": "asked about"},
    ]
    return draw_panels(nodes, len(low), panels if differing else panels[:1], fills, legend)


def learned_graph(structure: Any) -> Any:
    edges = structure.edges
    pairs = zip(edges["source"], edges["target"], strict=True)
    return draw_graph(structure.graph, dict(zip(pairs, edges["strength"], strict=True)))


def weight_matrices(structure: Any) -> Any:
    """The weights of direct and of hidden causes, with a dot on each edge that the graph kept."""
    names, graph = list(structure.directed_weights.index), structure.graph
    is_labelled = len(names) <= MOST_NODES
    labels = [short(name, 18) for name in names]
    side = float(np.clip(0.135 * len(names), 2.6, 9)) if is_labelled else 6
    margin = 0.07 * max(map(len, labels)) * is_labelled
    figure = new_figure(2 * (side + margin + 1.2), side + margin + 0.9)
    at = {name: place for place, name in enumerate(names)}
    both_ways = [*graph.undirected, *((b, a) for a, b in graph.undirected)]
    confounded = [*graph.bidirected, *((b, a) for a, b in graph.bidirected)]
    parts = [
        ("Row causes column", structure.directed_weights, [*graph.directed, *both_ways], "Blues"),
        ("Hidden common cause", structure.bidirected_weights, confounded, "RdPu"),
    ]
    for axes, (title, weights, kept, colours) in zip(figure.subplots(1, 2), parts, strict=True):
        sizes = np.abs(weights.loc[names, names].to_numpy(float))
        image = axes.imshow(sizes, colours, vmin=0, vmax=sizes.max() or 1, interpolation="nearest")
        figure.colorbar(image, ax=axes, shrink=0.7, label="size of the weight")
        axes.set_title(title + ("\n(a dot is an edge of the graph)" * is_labelled), size=10)
        if is_labelled:
            x, y = [at[b] for _, b in kept], [at[a] for a, _ in kept]
            axes.scatter(x, y, 14, "white", edgecolors=INK, linewidths=0.6)
            size = 9 if len(names) <= 20 else 7
            axes.set_xticks(range(len(names)), labels, rotation=90, size=size, **PLAIN)
            axes.set_yticks(range(len(names)), labels, size=size, **PLAIN)
    return figure


def training_curves(result: Any) -> Any:
    """One panel for each curve in `history`."""
    is_table = not isinstance(result.history, Mapping)
    curves = curves_of(result)
    columns = len(curves) if len(curves) <= 3 else min(math.ceil(len(curves) / 2), 4)
    rows = math.ceil(len(curves) / columns)
    figure = new_figure(max(3.4 * columns, 5.5), 2.6 * rows + 0.3)
    for number, (name, values) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(rows, columns, number)
        steps = np.unique(np.linspace(0, len(values) - 1, _MOST_CURVE_POINTS).astype(int))
        axes.plot(steps + 1, values[steps], "o" if len(values) == 1 else "-", color=BLUE, lw=1.2)
        axes.ticklabel_format(axis="y", useOffset=False)
        usual = np.nanquantile(np.abs(values), 0.9)
        if values.min() > 0 and values.max() > 100 * values.min():
            axes.set_yscale("log")
        elif values.max() > 20 * usual > values.max() / 1e4:  # a spike would flatten the rest
            axes.set_yscale("symlog", linthresh=10.0 ** math.ceil(math.log10(usual)))
        axes.set_title(short(_CURVES.get(name, name.replace("_", " ")), 40), size=10, **PLAIN)
        axes.set_xlabel("epoch" if is_table else "step", size=9)
        simplify_axes(axes)
    return figure


def curves_of(result: Any) -> dict[str, np.ndarray]:
    curves = {str(name): np.asarray(values) for name, values in result.history.items()}
    return {
        name: values
        for name, values in curves.items()
        if name != "epoch" and values.dtype.kind in "fiu" and np.isfinite(values).any()
    }
