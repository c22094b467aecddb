"""What every result can do with itself: be saved, drawn, written up and shown in a notebook."""

from pathlib import Path
from typing import Any

from .container import Saveable
from .files import PathLike
from .schema import locate


class Presentable(Saveable):
    """The drawing belongs to the top layer, so it is looked up only when someone asks for it."""

    __slots__ = ()

    def plot(self, kind: str | None = None) -> Any:
        """A picture, as a matplotlib Figure. See `maskedncm_fast.plot`."""
        return locate("reports.plots.plot")(self, kind)

    def report(self, folder: PathLike) -> list[Path]:
        """Write `result.json`, `report.html`, the pictures and the tables, as `--out` does."""
        return list(locate("reports.report.write_report")(self, folder))

    def _repr_html_(self) -> str:
        return str(locate("reports.report.notebook_html")(self))
