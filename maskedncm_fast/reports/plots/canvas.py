"""The figure, colours and text that every picture starts from."""

from typing import Any

from ..._core.errors import InputError

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
BLUE, ORANGE, RED, GREEN, PURPLE = "#0072b2", "#e69f00", "#d55e00", "#009e73", "#cc79a7"
INK, GREY, PALE = "#222222", "#8a8f98", "#f2f4f7"

# Users' names go in as plain text, whatever dollar signs or backslashes they hold.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


class NoMatplotlibError(InputError, ImportError):
    """The `plot` extra is not installed."""


def new_figure(width: float, height: float, *, layout: Any = "constrained") -> Any:
    """A figure of this size in inches, which pyplot does not know about or keep."""
    try:
        from .figure import Picture
    except ImportError:
        raise NoMatplotlibError(
            "Pictures need the `plot` extra. Run: pip install matplotlib"
        ) from None
    return Picture(figsize=(width, height), layout=layout, facecolor="white")


def short(text: Any, most: int = 24) -> str:
    """One printable line. A long one loses its middle, as names often differ only at the end."""
    line = "".join(sign if sign.isprintable() else " " for sign in str(text))
    return line if len(line) <= most else f"{line[: most - 9]}\u2026{line[-8:]}"


def simplify_axes(axes: Any) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
