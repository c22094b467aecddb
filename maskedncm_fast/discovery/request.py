"""What `discover` hands to either method."""

from dataclasses import dataclass

from .._core.backend import ChosenBackend
from .._core.errors import WarningLog
from ..data.numeric.table import NumericTable
from .result import Callback


@dataclass(frozen=True)
class Request:
    """A checked table, and the checked options that both methods take."""

    table: NumericTable
    backend: ChosenBackend
    device: str
    seed: int
    progress: bool | None
    callback: Callback | None
    warnings: WarningLog
