"""The pictures of a graph's tests."""

from typing import Any

import numpy as np

from ...graphs.graph import MARKS
from .canvas import BLUE, GREY, RED, new_figure, simplify_axes
from .graphs import Stroke, around, draw_panels

_MOST_DRAWN = 10
_LEAST_P_VALUE = 1e-20


def failed_pairs(check: Any) -> Any:
    """The graph, with the clearest dependences that it cannot explain."""
    graph, failed = check.graph, check.tests[check.tests["rejected"]]
    pairs = list(failed.head(_MOST_DRAWN)[["a", "b"]].itertuples(index=False))
    strokes = [Stroke(a, b, kind) for kind in MARKS for a, b in getattr(graph, kind)]
    strokes += [Stroke(a, b, "undirected", RED, 2) for a, b in pairs]
    nodes = around(graph.nodes, strokes, [end for pair in pairs for end in pair])
    title = f"{len(failed):,} of {len(check.tests):,} independences rejected"
    part = f" (the clearest {len(pairs)})" if len(pairs) < len(failed) else ""
    legend = [{"color": RED, "linewidth": 2, "label": f"dependent in the data{part}"}]
    panels = [(title, strokes)]
    return draw_panels(nodes, len(graph.nodes), panels, {}, legend if pairs else [], graph.latent)


def p_values(check: Any) -> Any:
    """The p-values against those that chance would give."""
    found, is_rejected = check.tests["p_value"].to_numpy(), check.tests["rejected"].to_numpy()
    expected = -np.log10(np.arange(1, len(found) + 1) / (len(found) + 1))
    found = -np.log10(np.maximum(found, _LEAST_P_VALUE))
    figure = new_figure(5.5, 4)
    axes = figure.subplots()
    axes.axline((0, 0), slope=1, color=GREY, linewidth=1, label="chance")
    for chosen, colour, label in (~is_rejected, BLUE, "kept"), (is_rejected, RED, "rejected"):
        axes.plot(expected[chosen], found[chosen], "o", color=colour, markersize=4, label=label)
    axes.set(xlabel="expected -log10 p", ylabel="observed -log10 p, up to 20")
    axes.legend(frameon=False, fontsize=9)
    simplify_axes(axes)
    return figure
