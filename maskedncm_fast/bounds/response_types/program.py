"""The linear program over a district's types, solved by HiGHS with warm starts."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import highspy
import numpy as np
from scipy.sparse import csr_array

from .config import Deadline, TooLargeError
from .diagram import Diagram
from .district_tables import DistrictTable
from .type_space import TypeSpace
from .worlds import Wiring

_PRECISION = 1e-9
_ROUNDING = 1e-6  # a misfit this small is put down to rounding in the table
_MOST_ROWS = 2**15
_MOST_REUSED_CELLS = 2**16
_PRIMAL, _DUAL = 4, 1  # HiGHS's simplex strategies


@dataclass(frozen=True, eq=False)
class Rows:
    """Linear constraints on the flat table of a wiring."""

    wiring: Wiring
    targets: np.ndarray
    counts: np.ndarray  # how often each row's event was seen
    cells: np.ndarray | None = None  # each row fixes one of these,
    matrix: csr_array | None = None  # or a combination of them: [cells, rows]
    tagged: tuple[str, ...] = ()  # as in `TypeSpace.read`
    part: Diagram | None = None  # whose table the cells are from

    @staticmethod
    def of(table: DistrictTable) -> Rows:
        """A row for each cell that was seen, so that unseen parent values constrain nothing."""
        values, counts = table.values[0].ravel(), table.counts[0].ravel()
        cells = np.flatnonzero((counts > 0) & ~np.isnan(values))
        return Rows(Wiring.plain(table.part), values[cells], counts[cells], cells, part=table.part)

    def recounted(self, counts: np.ndarray, sizes: Mapping[str, int]) -> np.ndarray:
        """The targets, had the rows' events been seen this often."""
        if self.part is None or self.cells is None:
            return counts / counts.sum()
        table = np.zeros((1, *self.wiring.shape(sizes)))
        table.flat[self.cells] = counts
        return DistrictTable.counted(self.part, table).values.flat[self.cells]


class Optimum(NamedTuple):
    bound: float  # no model goes below it, even when the program was stopped early
    point: np.ndarray | None  # the asked tables of a model that fits the rows
    is_attained: bool  # whether `point` reaches `bound`
    duals: np.ndarray


class Program:
    """Minimises weights on the `asked` wirings' tables, over the models that fit the rows."""

    def __init__(self, space: TypeSpace, rows: Sequence[Rows], asked: Sequence[Wiring]) -> None:
        self.space = space
        self.targets = np.concatenate([own.targets for own in rows])
        self.counts = np.concatenate([own.counts for own in rows])
        if len(self.targets) + space.strata > _MOST_ROWS:
            raise TooLargeError
        self.sizes = [math.prod(wiring.shape(space.sizes)) for wiring in asked]
        self._asked = _side_by_side([space.read(wiring) for wiring in asked], self.sizes)
        widths = [len(own.targets) for own in rows]
        piece, row, amount = _side_by_side([self._entries(own) for own in rows], widths)
        self.rows = csr_array((amount, (piece, row)), shape=(space.pieces, len(self.targets)))
        self.types = np.empty((0, space.slices), np.int64)  # the columns so far
        self._highs = self._empty_program()
        if space.last:
            everything = np.full(space.strata, np.inf)
            self._add(space.cheapest(np.zeros(space.pieces), everything, 1), None)
        else:
            self._add(np.arange(space.pieces)[:, None], None)

    def _entries(self, rows: Rows) -> tuple[np.ndarray, ...]:
        piece, cell, amount = self.space.read(rows.wiring, rows.tagged)
        if rows.matrix is not None:
            table = csr_array((amount, (piece, cell)), (self.space.pieces, rows.matrix.shape[0]))
            product = (table @ rows.matrix).tocoo()
            return product.row, product.col, product.data
        row_of = np.full(math.prod(rows.wiring.shape(self.space.sizes)), -1)
        row_of[rows.cells] = np.arange(len(rows.targets))
        kept = np.flatnonzero(row_of[cell] >= 0)
        return piece[kept], row_of[cell[kept]], amount[kept]

    def _empty_program(self) -> Any:
        """Each row has a slack on either side, so that there is a solution from the start."""
        highs: Any = highspy.Highs()
        count = len(self.targets)
        highs.setOptionValue("output_flag", False)
        highs.setOptionValue("presolve", "off")
        highs.setOptionValue("primal_feasibility_tolerance", _PRECISION)
        highs.setOptionValue("dual_feasibility_tolerance", _PRECISION)
        sides, none = np.concatenate([self.targets, np.ones(self.space.strata)]), np.empty(0, int)
        highs.addRows(len(sides), sides, sides, 0, none, none, none)
        slacks, signs = np.arange(2 * count), np.repeat([1.0, -1.0], count)
        limits = np.zeros(2 * count), np.full(2 * count, np.inf)
        highs.addCols(
            2 * count, np.ones(2 * count), *limits, 2 * count, slacks, slacks % count, signs
        )
        return highs

    def columns(self, types: np.ndarray) -> csr_array:
        """[types, rows]."""
        starts = np.arange(len(types) + 1) * types.shape[1]
        shape = len(types), self.space.pieces
        return csr_array((np.ones(types.size), types.ravel(), starts), shape) @ self.rows

    def _add(self, types: np.ndarray, costs: np.ndarray | None) -> None:
        own, count = self.columns(types) if self.space.last else self.rows, len(types)
        # Each column ends with a 1 in the row that makes its stratum's types sum to one.
        sums = len(self.targets) + self.space.stratum_of(types)
        rows, amounts = np.insert(own.indices, own.indptr[1:], sums), own.data
        amounts, starts = np.insert(amounts, own.indptr[1:], 1), own.indptr[:-1] + np.arange(count)
        prices = np.zeros(count) if costs is None else costs[types].sum(axis=1)
        limits = np.zeros(count), np.full(count, np.inf)
        self._highs.addCols(count, prices, *limits, len(rows), starts, rows, amounts)
        self.types = np.concatenate([self.types, types])

    def costs(self, weights: np.ndarray) -> np.ndarray:
        """Of each piece."""
        piece, cell, amount = self._asked
        return np.bincount(piece, weights[cell] * amount, self.space.pieces)

    def tables(self, shares: np.ndarray) -> np.ndarray:
        """The asked tables, end to end, where each piece has this probability."""
        piece, cell, amount = self._asked
        return np.bincount(cell, shares[piece] * amount, sum(self.sizes))

    def shares(self, types: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        repeated = probabilities.repeat(self.space.slices)
        return np.bincount(types.ravel(), repeated, self.space.pieces)

    def aim_at(self, targets: np.ndarray) -> None:
        self.targets = targets
        self._highs.changeRowsBounds(len(targets), np.arange(len(targets)), targets, targets)

    def _allow_slack(self, is_allowed: bool) -> None:
        count = 2 * len(self.targets)
        slacks, zeros = np.arange(count), np.zeros(count)
        self._highs.changeColsCost(count, slacks, zeros + is_allowed)
        self._highs.changeColsBounds(count, slacks, zeros, zeros + 2 * is_allowed)

    def _set_costs(self, costs: np.ndarray) -> None:
        columns = np.arange(len(self.types)) + 2 * len(self.targets)
        self._highs.changeColsCost(len(columns), columns, costs[self.types].sum(axis=1))

    def fits(self, deadline: Deadline) -> bool:
        """Whether some model meets the rows. `minimise` needs this to have said so."""
        self._allow_slack(True)
        # In a very large table, a misfit of a few rows may be only the rounding of its counts.
        few_rows = 4 * np.count_nonzero(self.counts) / max(self.counts.sum(), 1)
        rounding = few_rows if _ROUNDING < few_rows < 1e-3 else _ROUNDING
        bound, solution, _ = self._solve(np.zeros(self.space.pieces), deadline, rounding)
        over, under = solution[: 2 * len(self.targets)].reshape(2, -1)
        if (misfit := over.sum() + under.sum()) > rounding:
            if bound <= 10 * _PRECISION:
                raise TooLargeError  # the time ran out before it was settled
            return False
        if misfit > 0:
            self.aim_at(self.targets - over + under)
        self._allow_slack(False)
        return True

    def minimise(self, weights: np.ndarray, deadline: Deadline) -> Optimum:
        scale = float(np.abs(weights).max()) or 1.0
        bound, solution, duals = self._solve(self.costs(weights / scale), deadline)
        if self._highs.getInfoValue("max_primal_infeasibility")[1] > _ROUNDING:
            return Optimum(bound * scale, None, False, duals * scale)
        point = self.tables(self.shares(self.types, solution[2 * len(self.targets) :]))
        is_attained = point @ weights / scale - bound < _ROUNDING
        return Optimum(bound * scale, point, is_attained, duals * scale)

    def duals_for(self, weights: np.ndarray, targets: np.ndarray, deadline: Deadline) -> np.ndarray:
        """The optimal duals for each row of `targets`, or NaN where no model meets it."""
        own, highs, count = self.targets, self._highs, len(self.targets)
        duals, waiting = np.full(targets.shape, np.nan), np.arange(len(targets))
        sides = np.hstack([targets, np.ones((len(targets), self.space.strata))])
        is_small = not self.space.last and self.space.pieces * sides.shape[1] <= _MOST_REUSED_CELLS
        if is_small:
            owners = self.space.stratum_of(self.types)[:, None] == np.arange(self.space.strata)
            columns, scale = np.hstack([self.rows.toarray(), owners]), np.abs(weights).max() or 1
            self._set_costs(self.costs(weights / scale))
        while len(waiting) and not deadline.has_passed:
            first, waiting = waiting[0], waiting[1:]
            self.aim_at(targets[first])
            if not is_small:
                duals[first] = (
                    self.minimise(weights, deadline).duals if self.fits(deadline) else np.nan
                )
                continue
            highs.run()
            if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
                continue
            found = highs.getSolution()
            # The same duals are optimal for any targets that the same types can meet.
            used = columns[np.array(found.col_value[2 * count :]) > 0]
            mixtures = sides[waiting] @ np.linalg.pinv(used)
            errors = np.abs(mixtures @ used - sides[waiting]).sum(axis=1)
            is_met = errors - mixtures.min(axis=1, initial=0) < _PRECISION
            duals[[first, *waiting[is_met]]] = np.array(found.row_dual[:count]) * scale
            waiting = waiting[~is_met]
        self.aim_at(own)
        self._allow_slack(False)
        return duals

    def dual_bound(self, costs: np.ndarray, duals: np.ndarray) -> float:
        """With `duals @ targets` added, it bounds the program for any duals and any targets."""
        return float(self.space.least_costs(costs - self.rows @ duals).min(axis=1).sum())

    def _solve(
        self, costs: np.ndarray, deadline: Deadline, enough: float = math.inf
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """The best bound, the last solution and the bound's duals. It stops at a bound of `enough`.

        The bound is worked out here from the duals, so it rests on none of the solver's tolerances.
        """
        highs, space, count = self._highs, self.space, len(self.targets)
        best, best_duals = -math.inf, np.zeros(count)
        self._set_costs(costs)
        highs.setOptionValue("simplex_strategy", _PRIMAL if space.last else _DUAL)
        while True:
            highs.setOptionValue("time_limit", highs.getRunTime() + 1 + 2 * deadline.seconds_left)
            highs.run()
            found = highs.getSolution()
            solution, prices = np.array(found.col_value), np.array(found.row_dual)
            if not (found.value_valid and found.dual_valid):
                raise TooLargeError
            duals = prices[:count]
            if (bound := self.dual_bound(costs, duals) + duals @ self.targets) > best:
                best, best_duals = bound, duals
            is_solved = highs.getObjectiveValue() - best < 10 * _PRECISION
            if is_solved or not space.last or best > enough or deadline.has_passed:
                return best, solution, best_duals
            below = prices[count:] - 2 * _PRECISION
            new = space.cheapest(costs - self.rows @ duals, below, max(count // 2, 16))
            if not len(new):
                return best, solution, best_duals
            self._add(new, costs)


def _side_by_side(
    blocks: Sequence[tuple[np.ndarray, ...]], widths: Sequence[int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Joins sparse matrices that are given as (row, column, amount)."""
    starts = accumulate(widths, initial=0)
    return (
        np.concatenate([block[0] for block in blocks]),
        np.concatenate([block[1] + start for block, start in zip(blocks, starts, strict=False)]),
        np.concatenate([block[2] for block in blocks]),
    )
