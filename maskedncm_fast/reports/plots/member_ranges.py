"""The picture of a range under hidden causes."""

from typing import Any

import numpy as np

from ..._core.digits import readable_range
from .canvas import BLUE, INK, PLAIN, new_figure, short, simplify_axes
from .results import parent_labels

_MOST_LABELLED = 40


def member_ranges(bounds: Any) -> Any:
    """Each member's guaranteed range, around the range that models were found to reach."""
    table = bounds.effects
    rows, is_labelled = np.arange(len(table)), len(table) <= _MOST_LABELLED
    choices = list(table["parents"])
    has_labels = is_labelled and all(own.keys() == choices[0].keys() for own in choices)
    labels = parent_labels(choices) if has_labels else [""] * len(rows)
    height = 1.9 + 0.25 * len(rows) if is_labelled else 5
    figure = new_figure(6.5 + 0.065 * max(map(len, labels)), height)
    axes = figure.subplots()

    # A ratio's infinite end is drawn a little beyond the finite ones.
    ends = table[["lower", "upper", "inner_low", "inner_high"]].to_numpy(float)
    finite = np.append(ends[np.isfinite(ends)], 0)
    lower, upper, low, high = np.clip(ends, 2 * finite.min() - 1, 2 * finite.max() + 1).T
    width, span = 9 if is_labelled else 2, readable_range((bounds.lower, bounds.upper))
    axes.hlines(rows, lower, upper, BLUE, lw=width, alpha=0.35, label=f"guaranteed {span}")
    axes.hlines(rows, low, high, INK, lw=1.5, label="reached by models")
    axes.plot([low, high], [rows, rows], "o", color=INK, markersize=width / 2, clip_on=False)
    for end, label in zip(bounds.interval or (), ("with sampling error", None), strict=False):
        if np.isfinite(end):
            axes.axvline(end, color=INK, linewidth=1, linestyle=":", label=label)

    axes.set_yticks(rows if is_labelled else [], labels if is_labelled else [], **PLAIN)
    axes.set_ylim(-0.7, len(rows) - 0.3)
    axes.set_xlabel(short(bounds.query, 80), **PLAIN)
    axes.set_title("The range" if len(rows) == 1 else f"The range in each of {len(rows):,} members")
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    simplify_axes(axes)
    return figure
