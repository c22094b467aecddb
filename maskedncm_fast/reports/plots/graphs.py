"""Drawings of graphs."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import networkx as nx

from ...graphs.graph import Graph
from .canvas import BLUE, GREY, INK, PALE, PLAIN, PURPLE, new_figure, short
from .layers import Pair, Placement, Point, place

MOST_NODES, MOST_EDGES = 80, 240

_FONT, _BOX_HEIGHT, _MARGIN, _TITLE, _LEGEND = 9, 17.0, 18.0, 26.0, 26.0
_HEADS = {"directed": "-|>", "undirected": "-", "bidirected": "<|-|>"}


@dataclass(frozen=True)
class Stroke:
    a: str
    b: str
    kind: str = "directed"
    colour: str = GREY
    width: float = 0.9


def draw_graph(graph: Graph, strengths: Mapping[Pair, float] | None = None) -> Any:
    """`strengths` set the width of the edges, and which are kept when there are too many."""
    strengths = strengths or {}
    top = max(strengths.values(), default=0) or 1
    colours = {"directed": "#555b66", "undirected": BLUE, "bidirected": PURPLE}
    strokes = [
        Stroke(a, b, kind, colour, 0.7 + 1.5 * strengths.get((a, b), top / 4) / top)
        for kind, colour in colours.items()
        for a, b in getattr(graph, kind)
    ]
    strokes.sort(key=lambda stroke: -stroke.width)
    first = [end for stroke in strokes for end in (stroke.a, stroke.b)]
    nodes = around(graph.nodes, strokes, first if strengths else first[:1])
    meanings = {
        "directed": "cause",
        "undirected": "direction unknown",
        "bidirected": "hidden cause",
    }
    legend = [
        {"color": colours[kind], "linestyle": "--" if kind == "bidirected" else "-", "label": label}
        for kind, label in meanings.items()
        if getattr(graph, kind) and (graph.undirected or graph.bidirected)
    ]
    title = f"{len(graph.nodes):,} variables, {len(strokes):,} edges"
    return draw_panels(nodes, len(graph.nodes), [(title, strokes)], {}, legend, graph.latent)


def around(nodes: Sequence[str], strokes: Iterable[Stroke], seeds: Iterable[str]) -> list[str]:
    """As many nodes as a picture can hold: the seeds, then those nearest to them."""
    skeleton = nx.Graph([(stroke.a, stroke.b) for stroke in strokes])
    if len(nodes) <= MOST_NODES and skeleton.number_of_edges() <= MOST_EDGES:
        return list(nodes)
    skeleton.add_nodes_from(nodes)
    kept: set[str] = set()
    waiting, rest, edges = deque(seeds), deque(nodes), 0
    while len(kept) < MOST_NODES and edges < MOST_EDGES and (waiting or rest):
        node = (waiting or rest).popleft()
        if node not in kept:
            edges += len(kept.intersection(skeleton[node]))
            kept.add(node)
            waiting.extend(skeleton[node])
    return [node for node in nodes if node in kept]


def draw_panels(
    nodes: list[str],
    total: int,
    panels: list[tuple[str, list[Stroke]]],
    fills: Mapping[str, str],
    legend: list[dict[str, Any]],
    latent: Sequence[str] = (),
) -> Any:
    """Graphs on one skeleton, side by side, with each node at the same place in all of them."""
    figure = new_figure(1, 1, layout=None)
    from matplotlib.lines import Line2D

    widths = {node: _text_width(short(node), _FONT) + 12 for node in nodes}
    panels = [(t, [s for s in own if s.a in widths and s.b in widths]) for t, own in panels]
    arcs = [(s.a, s.b) for s in panels[0][1] if s.kind == "directed"]
    placement = place(widths, arcs, [(s.a, s.b) for s in panels[0][1] if s.kind != "directed"])
    part = "" if len(nodes) == total else f" ({len(nodes)} of {total:,} variables shown)"
    least = max(_text_width(title + part, 11) for title, _ in panels)
    least = max(least, sum(_text_width(e["label"], _FONT) + 45 for e in legend) / len(panels))
    across = max(placement.width, least) + 2 * _MARGIN
    foot = _LEGEND * bool(legend)
    down = _TITLE + placement.height + foot
    figure.set_size_inches(across * len(panels) / 72, down / 72)

    for number, (title, strokes) in enumerate(panels):
        axes = figure.add_axes((number / len(panels), 0, 1 / len(panels), 1))
        middle = placement.width / 2
        axes.set(xlim=(middle - across / 2, middle + across / 2), ylim=(down - _TITLE, -_TITLE))
        axes.set_axis_off()
        axes.text(middle, -_TITLE / 3, title + part, size=11, ha="center", va="center", **PLAIN)
        _draw_edges(axes, strokes, placement, widths)
        for node in nodes:
            _draw_node(axes, node, placement.nodes[node], widths[node], fills, node in latent)
    if legend:
        handles = [Line2D([], [], **entry) for entry in legend]
        figure.legend(
            handles=handles, loc="lower center", ncols=len(legend), frameon=False, fontsize=_FONT
        )
    return figure


def _text_width(text: str, size: float) -> float:
    """An estimate, in points, that errs on the wide side."""
    narrow, wide = sum(map("iljtfr.,:;' ()".__contains__, text)), sum(c > "\u2e80" for c in text)
    capitals = sum(sign.isupper() or sign in "mw@%" for sign in text)
    return size * (0.63 * len(text) - 0.27 * narrow + 0.17 * capitals + 0.4 * wide)


def _draw_node(
    axes: Any, node: str, at: Point, width: float, fills: Mapping[str, str], is_latent: bool
) -> None:
    from matplotlib.patches import FancyBboxPatch

    box = FancyBboxPatch(
        (at[0] - width / 2, at[1] - _BOX_HEIGHT / 2),
        width,
        _BOX_HEIGHT,
        boxstyle="round,pad=0,rounding_size=5",
        facecolor="white" if is_latent else fills.get(node, PALE),
        edgecolor=GREY,
        linestyle="--" if is_latent else "-",
        linewidth=0.7,
        zorder=3,
    )
    axes.add_artist(box)
    axes.text(*at, short(node), size=_FONT, color=INK, ha="center", va="center", zorder=4, **PLAIN)


def _draw_edges(
    axes: Any, strokes: list[Stroke], placement: Placement, widths: Mapping[str, float]
) -> None:
    from matplotlib.patches import FancyArrowPatch
    from matplotlib.path import Path

    routes = {}
    sides: dict[tuple[str, int], list[Stroke]] = defaultdict(list)
    for stroke in sorted(strokes, key=lambda s: (min(s.a, s.b), max(s.a, s.b), s.kind)):
        runs_down = (stroke.a, stroke.b) in placement.routes
        upper, lower = (stroke.a, stroke.b) if runs_down else (stroke.b, stroke.a)
        routes[stroke] = list(placement.routes[upper, lower])
        sides[upper, 0].append(stroke)
        sides[lower, -1].append(stroke)
    # The edges at one side of a box fan out along it, so that no arrowhead hides another.
    ports = {}
    for (node, end), meeting in sides.items():
        meeting.sort(key=lambda stroke: routes[stroke][1 if end == 0 else -2][0])
        step = min(9, (widths[node] - 4) / len(meeting))
        x, y = placement.nodes[node]
        for number, stroke in enumerate(meeting):
            shift = step * (number - (len(meeting) - 1) / 2)
            ports[stroke, end] = x + shift, y + (_BOX_HEIGHT if end == 0 else -_BOX_HEIGHT) / 2

    for stroke, route in routes.items():
        aside = 4 * (stroke.kind == "bidirected")  # it may share its bends with an arrow
        bends = [(x + aside, y) for x, y in route[1:-1]]
        points = [ports[stroke, 0], *bends, ports[stroke, -1]]
        curve = _smooth(points if (stroke.a, stroke.b) in placement.routes else points[::-1])
        codes = [Path.MOVETO, Path.LINETO, *[Path.CURVE4] * (len(curve) - 3), Path.LINETO]
        arrow = FancyArrowPatch(
            path=Path(curve, codes),
            arrowstyle=_HEADS[stroke.kind],
            mutation_scale=7 + stroke.width,
            color=stroke.colour,
            linewidth=stroke.width,
            linestyle=(0, (3, 2)) if stroke.kind == "bidirected" else "-",
            zorder=2 if stroke.colour != GREY else 1,
        )
        axes.add_artist(arrow)


def _smooth(points: list[Point]) -> list[Point]:
    """Bezier segments through the points, with a straight stub at each end."""
    stub = 5 if points[-1][1] > points[0][1] else -5
    (x0, y0), (x1, y1) = points[0], points[-1]
    inner = [(x0, y0 + stub), *points[1:-1], (x1, y1 - stub)]
    slopes = [(bx - ax) / (by - ay) for (ax, ay), (bx, by) in pairwise(inner)]
    # The gentler of the two slopes at a bend keeps the curve from swinging into a box.
    tangents = [0, *(min(a, b, key=abs) if a * b > 0 else 0 for a, b in pairwise(slopes)), 0]
    curve = [points[0], inner[0]]
    for ((ax, ay), (bx, by)), (at_a, at_b) in zip(pairwise(inner), pairwise(tangents), strict=True):
        reach = 0.4 * (by - ay)
        curve += [(ax + at_a * reach, ay + reach), (bx - at_b * reach, by - reach), (bx, by)]
    return [*curve, points[-1]]
