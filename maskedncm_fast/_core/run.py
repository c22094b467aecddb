"""The options that every job takes."""

from dataclasses import dataclass

from .backend import ChosenBackend


@dataclass(frozen=True)
class Run:
    """Where a job runs, its seed, and whether it shows progress. `choose_run` checks them."""

    backend: ChosenBackend
    device: str = "cpu"
    seed: int = 0
    progress: bool | None = None
