"""How the results name what they estimate."""

from typing import Any

NO_EFFECT = {"difference": 0.0, "ratio": 1.0, "odds_ratio": 1.0}
_SCALES = {"difference": "Average effect", "ratio": "Ratio", "odds_ratio": "Odds ratio"}
_TARGETS = {
    "all": "",
    "treated": ", among the treated",
    "control": ", among the controls",
    "overlap": ", where the arms overlap",
}


def outcome_of(result: Any) -> str:
    return result.outcome if result.event is None else f"P({result.outcome} = {result.event})"


def estimand_of(result: Any) -> str:
    """`result` is an Effect or an EffectRange."""
    return (
        f"{_SCALES[result.scale]} of {result.treatment} = {result.treated}, against "
        f"{result.control}, on {outcome_of(result)}{_TARGETS[result.target]}"
    )


def rows_of(result: Any) -> str:
    clusters = f" in {result.clusters:,} clusters" if result.clusters else ""
    return f"{result.rows:,} rows{clusters}"


def closing_lines(result: Any) -> list[str]:
    notes = [f"  note: {note}" for note in result.notes]
    return notes + [f"warning: {warning}" for warning in result.warnings]
