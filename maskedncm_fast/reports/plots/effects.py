"""The pictures of treatment effects."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...effects.wording import NO_EFFECT, outcome_of
from .canvas import BLUE, GREEN, GREY, INK, ORANGE, PLAIN, RED, new_figure, short, simplify_axes

_MOST_ROWS = 40
_USUAL_IMBALANCE = 0.1  # the customary limit on a standardised difference


def row_effects(effect: Any) -> Any:
    """The average effect among the rows' own, and how the chance of treatment is spread."""
    has_arms = effect.propensity is not None
    figure = new_figure(9 if has_arms else 5.5, 3.4)
    panels = figure.subplots(1, 1 + has_arms, squeeze=False)[0]
    (low, high), effects, left = effect.interval, np.asarray(effect.row_effects), panels[0]
    if (effect.target, effect.scale) == ("all", "difference"):
        label = f"{100 * effect.confidence:g}% interval"
        left.axvspan(low, high, color=ORANGE, alpha=0.3, lw=0, label=label)
    margin = max(0.01 * abs(effect.ate), 0.01 * effect.units.scale)
    shown = effects.min() - margin, effects.max() + margin
    left.hist(effects, 40, range=shown, color=GREY, alpha=0.6, label="each row")
    left.axvline(effect.ate, color=RED, label=f"average over all rows, {effect.ate:.4g}")
    left.set_xlabel(f"effect of {short(effect.treatment)} on {short(effect.outcome)}", **PLAIN)
    if has_arms:
        panels[1].hist(effect.propensity, 40, range=(0, 1), color=GREEN, alpha=0.7)
        panels[1].set_xlabel("chance of treatment")
    for axes in panels:
        axes.set_ylabel("rows")
        simplify_axes(axes)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return figure


def curve(effect: Any) -> Any:
    """The mean outcome at each dose or label."""
    table, title = effect.curve, f"mean of {short(outcome_of(effect), 40)}"
    if effect.propensity is not None:
        labels = [f"{short(effect.treatment)} = {short(label)}" for label in table.index]
        return _forest(labels, table.to_numpy(), title, effect.confidence).figure
    table = table.sort_index()
    axes = new_figure(6, 3.8).subplots()
    label = f"{100 * effect.confidence:g}% interval at each dose"
    axes.fill_between(table.index, table["low"], table["high"], color=BLUE, alpha=0.15, label=label)
    axes.plot(table.index, table["mean"], "o-", color=BLUE, markersize=4)
    axes.set_xlabel(short(effect.treatment, 60), **PLAIN)
    axes.set_ylabel(title, **PLAIN)
    axes.legend(frameon=False, fontsize=9)
    simplify_axes(axes)
    return axes.figure


def groups(effect: Any) -> Any:
    table = effect.groups
    labels = [f"{short(table.index.name)} = {short(label)}" for label in table.index]
    values = [*table.to_numpy()[:, :3], (effect.estimate, *effect.interval)]
    return _effect_forest([*labels, "all groups"], np.array(values), effect).figure


def possible_effects(result: Any) -> Any:
    """The effect under each adjustment set of a class."""
    table = result.effects.drop_duplicates("adjusted_for")
    table = table.iloc[np.unique(np.linspace(0, len(table) - 1, _MOST_ROWS).round().astype(int))]
    labels = [
        "no causal path" if names is None else short(f"given {', '.join(names) or 'nothing'}", 50)
        for names in table["adjusted_for"]
    ]
    axes = _effect_forest(labels, table[["value", "low", "high"]].to_numpy(), result)
    axes.axvspan(result.lower, result.upper, color=BLUE, alpha=0.13, lw=0)
    return axes.figure


def balance(effect: Any) -> Any:
    """The covariates that differ most, before and after weighting."""
    table = effect.balance()
    table = table.iloc[np.argsort(-table.abs().max(axis=1).to_numpy(), kind="stable")[:_MOST_ROWS]]
    axes, rows = _labelled_rows([short(name, 40) for name in table.index]), range(len(table))
    axes.axvspan(-_USUAL_IMBALANCE, _USUAL_IMBALANCE, color=GREEN, alpha=0.12, lw=0)
    axes.axvline(0, color=GREY, linewidth=1)
    axes.plot(table["before"], rows, "o", color=GREY, fillstyle="none", label="before weighting")
    axes.plot(table["after"], rows, "o", color=BLUE, label="after")
    is_dose = effect.propensity is None
    axes.set_xlabel("correlation with the dose" if is_dose else "standardised difference")
    axes.figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return axes.figure


def sensitivity(analysis: Any) -> Any:
    """The strengths at which a hidden confounder could overturn the result, and the benchmarks."""
    points = analysis.benchmarks[["treatment_share", "outcome_share"]].to_numpy(float)
    tops = np.clip(np.maximum(1.2 * points.max(0, initial=0), 2 * analysis.robustness), 0.05, 1)
    axes, shares = new_figure(6, 4.6).subplots(), np.linspace(1e-4, tops[0], 400)
    (low, high), scale = analysis.interval, analysis.bias_scale
    for bias, colour, label in (
        (max(low, -high, 0), ORANGE, "the interval could reach zero"),
        (abs(analysis.difference), RED, "the estimate could reach zero"),
    ):
        needed = (bias / scale) ** 2 * (1 - shares) / shares
        axes.plot(shares, needed, color=colour)
        axes.fill_between(shares, needed.clip(0, 2), 2, color=colour, alpha=0.15, lw=0, label=label)
    for name, point in zip(analysis.benchmarks.index, points, strict=True):
        axes.plot(*point, "D", color=INK, markersize=5, clip_on=False)
        axes.annotate(short(name), point, (5, 3), textcoords="offset points", size=9, **PLAIN)
    axes.set(xlim=(0, tops[0]), ylim=(0, tops[1]), title="A hidden confounder's strength")
    axes.set(xlabel="share of the treatment", ylabel="share of the outcome")
    axes.figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    simplify_axes(axes)
    return axes.figure


def pictures_of(effect: Any) -> dict[str, Callable[[Any], Any]]:
    """Those that this effect has. The first is the default."""
    pictures = {
        "curve": (curve, effect.has_many_levels),
        "groups": (groups, effect.groups is not None),
        "effects": (row_effects, True),
        "balance": (balance, effect._balance is not None and effect.adjusted_for),
        "sensitivity": (lambda own: sensitivity(own.sensitivity()), effect._sensitivity),
    }
    return {kind: draw for kind, (draw, has_it) in pictures.items() if has_it}


def _effect_forest(labels: Sequence[str], values: np.ndarray, result: Any) -> Any:
    pair = f"{short(result.treated)} against {short(result.control)}"
    title = f"{result.scale.replace('_', ' ')} for {short(result.treatment)} = {pair}"
    axes = _forest(labels, values, title, result.confidence)
    axes.axvline(NO_EFFECT[result.scale], color=GREY, linewidth=1)
    return axes


def _forest(labels: Sequence[str], values: np.ndarray, title: str, confidence: float) -> Any:
    """A row for each estimate, low and high."""
    axes, rows = _labelled_rows(labels), range(len(labels))
    axes.hlines(rows, values[:, 1], values[:, 2], INK)
    axes.plot(values[:, 0], rows, "o", color=BLUE)
    axes.set_xlabel(f"{title} ({100 * confidence:g}% intervals)", **PLAIN)
    return axes


def _labelled_rows(labels: Sequence[str]) -> Any:
    axes = new_figure(6 + 0.065 * max(map(len, labels)), 1.6 + 0.25 * len(labels)).subplots()
    axes.set_yticks(range(len(labels)), labels, **PLAIN)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.grid(axis="y", color=GREY, alpha=0.25, linewidth=0.5)
    simplify_axes(axes)
    return axes
