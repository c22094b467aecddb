"""The settings of the default estimator of effects."""

from dataclasses import dataclass

from .._core.config import Config
from .._core.errors import check_real, check_whole


@dataclass(frozen=True)
class EffectConfig(Config):
    """Settings for `effect(method="doubly_robust")`."""

    tuning_rows: int = 768  # that choose the kernel; time grows with their cube
    tuning_steps: int = 30
    fitting_rows: int = 100_000  # that fit the outcome model; the average uses every row
    landmarks: int = 512  # at most, to stand in for the Gaussian kernel
    least_propensity: float = 0.02  # caps the weights, as a share of twice the arm's own share

    def __post_init__(self) -> None:
        check_whole("tuning_rows", self.tuning_rows, 20)
        check_whole("tuning_steps", self.tuning_steps, 1)
        check_whole("fitting_rows", self.fitting_rows, 100)
        check_whole("landmarks", self.landmarks, 1)
        check_real("least_propensity", self.least_propensity, 1e-6, 0.5)
