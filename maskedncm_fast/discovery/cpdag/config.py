"""The settings of `learn_cpdag`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from ..._core.config import Config
from ..._core.errors import check_choice, check_real, check_whole

SCORES = ("arc_bic", "bic", "bdeu")


@dataclass(frozen=True)
class CpdagConfig(Config):
    """Settings for `learn_cpdag`. Each score's name is also a preset.

    "bic" takes log(rows) / 2 from the log-likelihood for each parameter. "arc_bic" takes
    0.7 log(rows) for each arc and 1 for each parameter, and so finds more of the weak arcs into
    large tables.
    """

    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {name: {"score": name} for name in SCORES}

    score: Literal["arc_bic", "bic", "bdeu"] = "arc_bic"
    penalty: float = 1.0  # multiplies log(rows) in either BIC; more gives fewer edges
    prior_rows: float = 1.0  # BDeu's equivalent sample size
    most_parents: int = 8
    kicks: int = 2  # for each variable, in each search of the orders

    @classmethod
    def with_score(cls, config: Any, score: Any) -> "CpdagConfig":
        settings = cls.resolve(config)
        return settings if score is None else replace(settings, score=score)

    def __post_init__(self) -> None:
        check_choice("score", self.score, SCORES)
        check_real("penalty", self.penalty, 0, 100)
        check_real("prior_rows", self.prior_rows, 1e-6, 1e6)
        check_real("most_parents", check_whole("most_parents", self.most_parents), 0, 10)
        check_real("kicks", check_whole("kicks", self.kicks), 0, 1e6)
