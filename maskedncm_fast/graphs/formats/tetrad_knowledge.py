"""Tetrad's knowledge files: sections of tiers, and of forbidden and required arcs."""

import re
from itertools import product
from typing import Any

from ..._core import limits
from ..._core.errors import GraphError
from ..._core.files import tidy

_SECTIONS = {
    "addtemporal": "tiers",
    "forbiddirect": "forbidden",
    "requiredirect": "required",
    "forbiddengroup": "forbidden",
    "requiredgroup": "required",
}
_WORD = re.compile(r""""([^"]*)"|'([^']*)'(?![^\s,;])|(//.*|#(?:\s.*|$))|([^\s,;]+)""")
_TIER = re.compile(r"([0-9]{1,6})([*-]{0,2})[:.]?")
_ARROWS = ("->", "-->", "\u2192")


def parse_knowledge(text: str, error: type[GraphError]) -> dict[str, Any]:
    """The arguments of `Knowledge`."""
    arcs: dict[str, list[tuple[str, ...]]] = {"forbidden": [], "required": []}
    tiers: dict[int, list[str]] = {}
    marks: dict[int, str] = {}
    section: str | None = None
    causes: list[str] = []  # a group's first line, while it waits for its second
    is_knowledge = False
    for number, line in enumerate(tidy(text).splitlines(), 1):
        words = [] if line.lstrip().startswith("#") else _words(line)
        if not words:
            continue
        heading = "".join(words).lower().rstrip(":")
        where = f"Line {number}, {line.strip()[:80]!r},"
        if heading == "/knowledge" or heading in _SECTIONS:
            if causes:
                break
            section, is_knowledge = heading if heading in _SECTIONS else None, True
        elif section is None:
            raise error(
                f"{where} is in no section of a Tetrad knowledge file. Put it under one of "
                f"{', '.join(_SECTIONS)}, or start it with // to make it a comment."
            )
        elif section == "addtemporal":
            if not (tier := _TIER.fullmatch(words[0])):
                raise error(f"{where} is not a tier. Start it with its number, as in '1 age sex'.")
            tiers.setdefault(int(tier[1]), []).extend(words[1:])
            marks[int(tier[1])] = marks.get(int(tier[1]), "") + tier[2]
        elif section.endswith("direct"):
            ends = words[::2] if len(words) == 3 and words[1] in _ARROWS else words
            if len(ends) != 2:
                raise error(
                    f"{where} is not an arc. Write the cause and then the effect, with quotes "
                    "around a name that holds spaces."
                )
            arcs[_SECTIONS[section]].append(tuple(ends))
        elif causes:
            if len(arcs[_SECTIONS[section]]) + len(causes) * len(words) > limits.EDGES:
                raise error(f"{where} makes over {limits.EDGES:,} arcs. Use tiers instead.")
            arcs[_SECTIONS[section]] += product(causes, words)
            causes = []
        else:
            causes = words
    if causes:
        raise error(f"The group {' '.join(causes)[:80]!r} needs a second line, with its effects.")
    if not is_knowledge:
        raise error("The knowledge file is empty. It should start with /knowledge.")
    # A number that is skipped is an empty tier, which matters to a tier marked with "-".
    numbers = sorted({*tiers, *(n + 1 for n in tiers if "-" in marks[n] and n < max(tiers))})
    return {
        **arcs,
        "tiers": [tiers.get(n, []) for n in numbers],
        "forbidden_within": [i for i, n in enumerate(numbers) if "*" in marks.get(n, "")],
        "next_tier_only": [i for i, n in enumerate(numbers) if "-" in marks.get(n, "")],
    }


def _words(line: str) -> list[str]:
    found = (double or single or bare for double, single, _, bare in _WORD.findall(line))
    return [word for word in found if word]
