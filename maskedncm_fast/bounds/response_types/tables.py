"""The districts' tables from one set of counts, fitted where need be, which members share."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..evidence import DataSet
from .config import TooLargeError
from .diagram import Diagram
from .district_tables import DistrictTable
from .fitting import Budget, FittedDistrict
from .program import Rows
from .type_space import Restrictions
from .worlds import Wiring

_MOST_AXES = 30
_MOST_CHECKED_CELLS = 2**14  # of a program whose only use is to test the fit


@dataclass(frozen=True, eq=False)
class Tables:
    dense: Callable[[tuple[str, ...]], np.ndarray]  # the flat counts of these, for each resample
    budget: Budget
    resamples: int = 1
    monotone: Mapping[tuple[str, str], int] = field(default_factory=dict)
    treatment: str | None = None
    confounding: float | None = None
    experiments: Sequence[DataSet] = ()
    _tables: dict[tuple, DistrictTable] = field(default_factory=dict, init=False)
    _fits: dict[tuple, FittedDistrict | None] = field(default_factory=dict, init=False)

    def counted(self, part: Diagram) -> DistrictTable:
        if (part,) not in self._tables:
            self._tables[part,] = DistrictTable.counted(part, self._counts(part, self.dense))
        return self._tables[part,]

    def _counts(self, part: Diagram, dense: Callable[[tuple[str, ...]], np.ndarray]) -> np.ndarray:
        shape = [self.resamples, *(self.budget.sizes[name] for name in part.scope)]
        if math.prod(shape) > self.budget.config.most_cells or len(shape) > _MOST_AXES:
            raise TooLargeError
        return dense(part.scope).reshape(shape)

    def reduced(self, part: Diagram, names: frozenset[str]) -> DistrictTable:
        if (part, names) not in self._tables:
            self._tables[part, names] = self.counted(part).reduced(names)
        return self._tables[part, names]

    def under(self, experiment: DataSet, part: Diagram) -> Rows:
        """What an experiment that recorded the part and its ancestors says about its table."""
        counts = self._counts(part, lambda own: experiment.counts.dense(own, self.budget.backend))
        return Rows.of(DistrictTable.counted(part, counts))

    def restrictions(self, diagram: Diagram, part: Diagram) -> Restrictions:
        monotone = {edge: sign for edge, sign in self.monotone.items() if edge[1] in part.names}
        treatment, factor = self.treatment, self.confounding
        if treatment is None or factor is None or treatment not in part.confounded:
            return Restrictions(monotone)
        own = diagram.ancestral_district([treatment])
        if len(own.names) > 1:
            return Restrictions(monotone)
        chance = self.counted(own).values[0].reshape(-1, 2)[:, 1]
        limits = [chance * odds / (chance * odds + 1 - chance) for odds in (1 / factor, factor)]
        return Restrictions(monotone, treatment, np.where(np.isnan(chance), [[0], [1]], limits))

    def fitted(
        self,
        diagram: Diagram,
        part: Diagram,
        experiments: Sequence[Rows] = (),
        asked: tuple[Wiring, ...] = (),
        is_needed: bool = True,
    ) -> FittedDistrict | None:
        """None if its table is too large. One that is not needed is fitted only if cheap."""
        restrictions = self.restrictions(diagram, part)
        key = part, is_needed, restrictions.treatment, diagram if experiments else None
        if key not in self._fits:
            budget = self.budget
            if not is_needed:
                most = min(budget.config.most_cells, _MOST_CHECKED_CELLS)
                config = replace(budget.config, most_cells=most)
                budget = replace(budget, config=config, deadline=budget.deadline.share(0.1))
            try:
                district = FittedDistrict(self.counted(part), experiments, restrictions, budget)
                district.fit(asked)
                self._fits[key] = district
            except TooLargeError:
                self._fits[key] = None
        return self._fits[key]


def table_of_group(table: DistrictTable, group: Wiring, diagram: Diagram) -> np.ndarray:
    """A one-world group's table, [resamples, *group.axes], from that of its variables."""
    source_of = group.one_world(diagram)
    assert source_of is not None
    sources = [source_of[name] for name in table.part.scope]
    index = [source if isinstance(source, int) else slice(None) for source in sources]
    left = [source for source in sources if not isinstance(source, int)]
    return table.values[(slice(None), *index)].transpose(
        0, *(1 + left.index(a) for a in group.axes)
    )
