"""How results print their numbers."""

_ROUNDING = 1e-14  # what is left of a zero after adding up probabilities


def readable(value: float) -> str:
    """Four decimals, or three significant digits where those would hide a small value."""
    if abs(value) < _ROUNDING:
        return "0.0000"
    return f"{value:#.3g}" if abs(value) < 0.001 else f"{value:.4f}"


def readable_range(ends: tuple[float, float]) -> str:
    return f"[{readable(ends[0])}, {readable(ends[1])}]"
