"""What `effect` returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Protocol

import numpy as np
import pandas as pd

from .. import _native
from .._core.config import Config
from .._core.errors import InputError, listing
from .._core.plain import plain
from .._core.presentable import Presentable
from .._core.run import Run
from ..data.numeric.table import NumericColumn, encode_rows
from ..data.rows.missing_codes import MissingCodes
from ..data.sources.frames import read_frame
from .checks.sensitivity import Sensitivity, SensitivityInputs
from .inputs import LabelInputs, inputs_from
from .options import column_names
from .units import OutcomeUnits
from .wording import closing_lines, estimand_of, outcome_of, rows_of

_NOT_PLAIN = ("row_effects", "propensity", "columns", "surfaces", "units")
_BLOCK_ROWS = 2**15


class Surfaces(Protocol):
    def predict(self, x: np.ndarray, labels: np.ndarray, run: Run) -> np.ndarray:
        """[rows, 2]: the standardised outcome under the control, and then the treatment."""


@dataclass(frozen=True, eq=False, repr=False)
class Effect(Presentable):
    """The effect of `treated` against `control`, if `adjusted_for` accounts for all confounding."""

    ate: float  # the average difference over all rows, whatever `target` and `scale` are
    interval: tuple[float, float]  # of `estimate`
    confidence: float
    standard_error: float | None  # of `estimate`; None for method="paper"
    adjusted_for: tuple[str, ...]
    treatment: str
    treated: Any  # the two labels or doses that are compared
    control: Any
    outcome: str
    event: Any  # for an outcome of two labels, the one whose probability is meant; else None
    rows: int
    treated_rows: int  # zero for a dose
    dropped_rows: int
    row_effects: np.ndarray  # the expected difference for each row used, in order
    propensity: np.ndarray | None  # each such row's chance of `treated`; None for a dose
    method: str
    config: Config
    backend: str
    device: str
    warnings: tuple[str, ...]
    columns: tuple[NumericColumn, ...]
    surfaces: Surfaces
    units: OutcomeUnits
    notes: tuple[str, ...] = ()  # what the reading options did
    # The numbers among each covariate's `na_values`, which `predict` must not take as measured.
    _missing_codes: tuple[tuple[str, tuple[float, ...]], ...] = ()
    estimate: float = math.nan  # for `target`, on `scale`
    target: str = "all"
    scale: str = "difference"
    curve: pd.DataFrame | None = None  # by level or dose: the mean outcome, low and high
    contrasts: pd.DataFrame | None = None  # treated, control, estimate, low and high
    groups: pd.DataFrame | None = None  # by the labels of `by`: estimate, low, high and rows
    clusters: int | None = None
    _label_inputs: tuple[LabelInputs, ...] = ()
    _balance: pd.DataFrame | None = None
    _sensitivity: SensitivityInputs | None = None

    def __post_init__(self) -> None:
        if math.isnan(self.estimate):  # the first release had only the one estimand
            object.__setattr__(self, "estimate", self.ate)

    def predict(self, new_rows: Any) -> pd.DataFrame:
        """Each row's expected outcome if `treated` and if a `control`. Only covariates are read."""
        is_frame = isinstance(new_rows, pd.DataFrame)
        frame = (
            new_rows.rename(columns=str) if is_frame and new_rows.empty else read_frame(new_rows)
        )
        found, codes = np.empty((len(frame), 2)), MissingCodes(dict(self._missing_codes) or None)
        what = "the new rows" + ", with `na_values` as missing," * codes.is_given
        for start in range(0, len(frame), _BLOCK_ROWS):
            own = slice(start, start + _BLOCK_ROWS)
            values = encode_rows(self.columns, codes.masked(frame.iloc[own]), what)
            x, labels = inputs_from(self.columns, self._label_inputs, values)
            found[own] = self.units.restore(self.surfaces.predict(x, labels, self._run_here()))
        index = new_rows.index if is_frame else frame.index
        return pd.DataFrame({"treated": found[:, 1], "control": found[:, 0]}, index=index)

    def balance(self) -> pd.DataFrame:
        """Each covariate's standardised difference between arms, `before` and `after` weighting.

        For a dose, it is the covariate's correlation with the dose.
        """
        if self._balance is None:
            raise InputError("An earlier release saved this effect, without its balance. Rerun it.")
        return self._balance.copy()

    def sensitivity(self, benchmark: Sequence[str] | None = None) -> Sensitivity:
        """How strong a hidden confounder must be to overturn the result.

        Args:
            benchmark: Covariates to compare it with. The models are fitted again without each. By
                default, those given to `effect`, or else the three that look strongest.
        """
        if self._sensitivity is None:
            raise InputError(
                "This effect came from method='paper' or an earlier release, so it has no "
                "sensitivity analysis. Rerun it with the default method."
            )
        return self._sensitivity.analyse(column_names("benchmark", benchmark), self._run_here())

    @property
    def has_many_levels(self) -> bool:
        """Whether `curve` is of doses, or of more than two arms."""
        return self.curve is not None and (len(self.curve) > 2 or self.propensity is None)

    def report_tables(self, in_full: bool) -> dict[str, pd.DataFrame]:
        """What a report shows. Only `in_full` has what takes time to work out."""
        tables = {"groups": self.groups}
        if self.has_many_levels:
            tables |= {"curve": self.curve, "contrasts": self.contrasts}
        if in_full and self.adjusted_for:
            tables["balance"] = self._balance
        if in_full and self._sensitivity:
            tables["sensitivity"] = self.sensitivity().report_tables(in_full)["sensitivity"]
        return {
            name: own.reset_index(drop=own.index.name is None, allow_duplicates=True)
            for name, own in tables.items()
            if own is not None
        }

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON types. The model and the values for each row are left out."""
        names = [f.name for f in fields(self) if f.name not in _NOT_PLAIN and f.name[0] != "_"]
        found = {name: getattr(self, name) for name in names}
        for name, key in (("curve", "level"), ("groups", "group")):
            if found[name] is not None:
                found[name] = found[name].rename_axis(key).reset_index()
        return plain({**found, "by": None if self.groups is None else self.groups.index.name})

    def __repr__(self) -> str:
        low, high = self.interval
        treated = "" if self.propensity is None else f", {self.treated_rows:,} treated"
        lines = [
            f"{estimand_of(self)}: {self.estimate:.4g}",
            f"  {100 * self.confidence:g}% interval: {low:.4g} to {high:.4g}",
        ]
        if self.groups is not None:
            lines += _interval_lines("the same", self.groups)
        if self.curve is not None and self.has_many_levels:
            lines += _interval_lines(f"mean of {outcome_of(self)}", self.curve)
        lines += [
            f"  adjusted for: {listing(self.adjusted_for) or 'nothing'}",
            f"  from {rows_of(self)}{treated} ({self.method}, {self.backend}, {self.device})",
        ]
        return "\n".join([*lines, *closing_lines(self)])

    def _run_here(self) -> Run:
        """The machine that loads a result may lack the kernels or the GPU that made it."""
        is_native = (self.backend == "native" or self.device != "cpu") and not _native.obstacle()
        return Run("native" if is_native else "reference")


def _interval_lines(title: str, table: pd.DataFrame) -> list[str]:
    return [
        f"  {title}, by {table.index.name}:",
        *(
            f"    {label}: {value:.4g} ({low:.4g} to {high:.4g})"
            for label, value, low, high, *_ in table.itertuples()
        ),
    ]
