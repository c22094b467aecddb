"""Pictures of results and graphs. They need the `plot` extra."""

from collections.abc import Callable
from typing import Any

from ..._core.errors import InputError, check_choice
from . import checks, effects, results
from .graphs import draw_graph
from .member_ranges import member_ranges

__all__ = ["picture_kinds", "plot"]

# By the name of a class, since importing some of them imports torch. The first is the default.
_PICTURES: dict[str, dict[str, Callable[[Any], Any]]] = {
    "Bounds": {
        "effects": results.possible_effects,
        "dags": results.extreme_dags,
        "training": results.training_curves,
    },
    "ResponseTypeBounds": {
        "effects": member_ranges,
        "graph": lambda bounds: draw_graph(bounds.graph),
    },
    "Structure": {
        "graph": results.learned_graph,
        "matrices": results.weight_matrices,
        "training": results.training_curves,
    },
    "EffectRange": {"effects": effects.possible_effects},
    "Sensitivity": {"sensitivity": effects.sensitivity},
    "GraphCheck": {"graph": checks.failed_pairs, "p_values": checks.p_values},
    "Simulation": {"graph": lambda simulation: draw_graph(simulation.truth.graph)},
    "Graph": {"graph": draw_graph},
}


def plot(result: Any, kind: str | None = None) -> Any:
    """A picture of a result or a graph, as a matplotlib Figure.

    Args:
        kind: For bounds, "effects" (the default), "dags" or "training". For a learned structure,
            "graph" (the default), "matrices" or "training". For a check, "graph" or "p_values".
            For bounds under hidden causes, "effects" or "graph".
            For an effect, "effects", "curve", "groups", "balance" or "sensitivity".
    """
    pictures = _pictures(result)
    if not pictures:
        raise InputError(
            f"There is no picture of this {type(result).__name__}. Give a Graph, or the result of "
            "bound, check, discover, effect or simulate."
        )
    kind = next(iter(pictures)) if kind is None else kind
    if kind == "training" and kind not in pictures:
        raise InputError("Nothing was trained for this result, so it has no training curves.")
    check_choice("kind", kind, pictures)
    return pictures[kind](result)


def picture_kinds(result: Any) -> list[str]:
    return list(_pictures(result))


def _pictures(result: Any) -> dict[str, Callable[[Any], Any]]:
    ours = [base for base in type(result).__mro__ if base.__module__.startswith("maskedncm_fast")]
    if ours and ours[0].__name__ == "Effect":
        return effects.pictures_of(result)
    pictures = next((_PICTURES[base.__name__] for base in ours if base.__name__ in _PICTURES), {})
    if not pictures or (hasattr(result, "nodes") and not result.nodes):
        return {}
    is_trained = "training" in pictures and results.curves_of(result)
    return {kind: draw for kind, draw in pictures.items() if kind != "training" or is_trained}
