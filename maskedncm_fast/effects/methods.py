"""The estimators of an effect, by name."""

from dataclasses import dataclass

from .._core.config import Config
from .._core.errors import InputError, check_choice
from .._core.schema import locate
from .options import EffectOptions
from .treatment import Treatment


@dataclass(frozen=True)
class Method:
    """Its parts are given by location and imported on use, since a network brings in torch."""

    name: str
    config_location: str
    preset: str = "default"
    cuda_kernels: tuple[str, ...] | None = None
    # A function that fits the outcome's surfaces in place of the doubly robust ones. Such a method
    # gives only the average difference between two arms.
    surfaces_location: str | None = None

    @property
    def config_class(self) -> type[Config]:
        return locate(self.config_location)

    def check(self, options: EffectOptions, treatment: Treatment) -> None:
        asked = {
            "`target`": options.target != "all",
            "`scale`": options.scale != "difference",
            "`by`": options.by is not None,
            "`benchmark`": options.benchmark is not None,
            "`sampling_weights`": options.table.sampling_weights is not None,
            "treatment of more than two levels": treatment.arms != 2,
        }
        if self.surfaces_location and any(asked.values()):
            refused = " or ".join(name for name, is_asked in asked.items() if is_asked)
            raise InputError(f"method={self.name!r} takes no {refused}. Use the default method.")


_DOUBLY_ROBUST = Method("doubly_robust", "effects.config.EffectConfig")
METHODS = {
    "doubly_robust": _DOUBLY_ROBUST,
    "auto": _DOUBLY_ROBUST,
    "paper": Method(
        "paper",
        "models.dual_latent.config.PaperConfig",
        preset="ihdp",
        cuda_kernels=("acyclicity",),
        surfaces_location="effects.paper.fit_decoded_surfaces",
    ),
}


def method_named(name: str) -> Method:
    check_choice("method", name, METHODS)
    return METHODS[name]
