"""Progress bars, on standard error."""

import sys

from tqdm import tqdm


class ProgressBar(tqdm):
    # tqdm's monitor is a thread that outlives the bar, which makes later forks unsafe.
    monitor_interval = 0


def progress_bar(
    label: str, total: int | None, progress: bool | None, unit: str = "step"
) -> ProgressBar:
    """A bar to use in `with`. By default it shows on long work, in a terminal or notebook."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return ProgressBar(
        desc=label,
        total=total,
        unit=unit,
        disable=not (watched if progress is None else progress),
        delay=0 if progress else 0.5,
        leave=False,
        file=sys.stderr,
    )
