"""What `effect` returns."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
import torch

from .. import _native
from .._core.config import Config
from .._core.errors import listing
from .._core.plain import plain
from .._core.presentable import Presentable
from ..data.numeric.table import NumericColumn, encode_rows
from ..data.rows.missing_codes import MissingCodes
from ..data.sources.frames import read_frame
from .basis import Engine
from .outcome import OutcomeSurfaces
from .paper import DecodedSurfaces
from .study import OutcomeUnits, inputs_from

_NOT_PLAIN = ("row_effects", "propensity", "columns", "surfaces", "units", "_missing_codes")
_BLOCK_ROWS = 2**15


@dataclass(frozen=True, eq=False, repr=False)
class Effect(Presentable):
    """The effect of a binary treatment, if `adjusted_for` accounts for all its confounding."""

    ate: float  # the mean of outcome if treated, less outcome if not
    interval: tuple[float, float]
    confidence: float
    standard_error: float | None  # None for method="paper"
    adjusted_for: tuple[str, ...]
    treatment: str
    treated: Any  # the treatment's two labels
    control: Any
    outcome: str
    event: Any  # for an outcome of two labels, the one whose probability is meant; else None
    rows: int
    treated_rows: int
    dropped_rows: int
    row_effects: np.ndarray  # the expected effect for each row used, in order
    propensity: np.ndarray  # each such row's chance of treatment
    method: str
    config: Config
    backend: str
    device: str
    warnings: tuple[str, ...]
    columns: tuple[NumericColumn, ...]
    surfaces: OutcomeSurfaces | DecodedSurfaces
    units: OutcomeUnits
    notes: tuple[str, ...] = ()  # what the reading options did
    # The numbers among each covariate's `na_values`, which `predict` must not take as measured.
    _missing_codes: tuple[tuple[str, tuple[float, ...]], ...] = ()

    def predict(self, new_rows: Any) -> pd.DataFrame:
        """Each row's expected outcome if `treated` and if a `control`. Only covariates are read."""
        is_frame = isinstance(new_rows, pd.DataFrame)
        frame = (
            new_rows.rename(columns=str) if is_frame and new_rows.empty else read_frame(new_rows)
        )
        device = self.device if torch.cuda.is_available() else "cpu"
        native = self.backend == "native" and device == "cpu" and not _native.obstacle()
        engine = Engine("native" if native else "reference", device)
        found, codes = np.empty((len(frame), 2)), MissingCodes(dict(self._missing_codes) or None)
        what = "the new rows" + ", with `na_values` as missing," * codes.is_given
        for start in range(0, len(frame), _BLOCK_ROWS):
            own = slice(start, start + _BLOCK_ROWS)
            values = encode_rows(self.columns, codes.masked(frame.iloc[own]), what)
            x = inputs_from(self.columns, values)
            found[own] = self.units.restore(self.surfaces.predict(x, engine))
        index = new_rows.index if is_frame else frame.index
        return pd.DataFrame({"treated": found[:, 1], "control": found[:, 0]}, index=index)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON types. The model and the values for each row are left out."""
        names = [field.name for field in fields(self) if field.name not in _NOT_PLAIN]
        return {name: plain(getattr(self, name)) for name in names}

    def __repr__(self) -> str:
        outcome = self.outcome if self.event is None else f"P({self.outcome} = {self.event})"
        low, high = self.interval
        lines = [
            f"Average effect of {self.treatment} = {self.treated}, against {self.control}, on "
            f"{outcome}: {self.ate:.4g}",
            f"  {100 * self.confidence:g}% interval: {low:.4g} to {high:.4g}",
            f"  adjusted for: {listing(self.adjusted_for) or 'nothing'}",
            f"  from {self.rows:,} rows, {self.treated_rows:,} treated "
            f"({self.method}, {self.backend}, {self.device})",
            *(f"  note: {note}" for note in self.notes),
        ]
        return "\n".join([*lines, *(f"warning: {warning}" for warning in self.warnings)])
