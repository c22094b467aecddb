"""From a checked study to an `Effect`, by either method."""

import numpy as np

from .. import _native
from .._core.backend import Backend, ChosenBackend, choose_backend
from .._core.errors import WarningLog
from ..discovery.paper.config import PaperConfig
from ..discovery.paper.training import vae_backend
from .basis import Engine
from .config import EffectConfig
from .doubly_robust import estimate_doubly_robust
from .outcome import OutcomeSurfaces
from .overlap import check_overlap
from .paper import DecodedSurfaces, fit_decoded_surfaces
from .result import Effect
from .study import Study


def backend_for(config: EffectConfig | PaperConfig, backend: Backend, device: str) -> ChosenBackend:
    if device == "cpu":
        return _native.resolve_backend(backend)
    if isinstance(config, PaperConfig):
        return vae_backend(backend, device)
    return choose_backend(backend, "`effect` has no CUDA kernel, so torch does its work there")


def estimate_effect(
    study: Study,
    config: EffectConfig | PaperConfig,
    confidence: float,
    backend: ChosenBackend,
    device: str,
    seed: int,
    progress: bool | None,
    warnings: WarningLog,
) -> Effect:
    engine = Engine(backend if device == "cpu" else "reference", device)
    settings = config if isinstance(config, EffectConfig) else EffectConfig()
    random = np.random.default_rng(seed)
    fitted = study.sample(settings.fitting_rows, random)
    robust = estimate_doubly_robust(study, fitted, settings, engine, random, progress)
    check_overlap(study, fitted, robust.propensity, warnings)

    surfaces: OutcomeSurfaces | DecodedSurfaces = robust.surfaces
    predictions, ate, (low, high) = robust.predictions, robust.ate, robust.interval(confidence)
    if by_paper := isinstance(config, PaperConfig):
        surfaces = fit_decoded_surfaces(study, config, backend, device, seed, progress, warnings)
        predictions = np.concatenate([surfaces.predict(rows.x, engine) for rows in study.chunks()])
        ate = float(np.diff(predictions).mean())

    units = study.units
    widest = units.limits[1] - units.limits[0] if units.limits else np.inf
    ends = units.scale * np.array([min(low, ate), ate, max(high, ate)])
    low, ate, high = ends.clip(-widest, widest).tolist()
    names = {column.name for column in study.covariates}
    return Effect(
        ate=ate,
        interval=(low, high),
        confidence=confidence,
        standard_error=None if by_paper else units.scale * robust.standard_error,
        adjusted_for=tuple(name for name in study.table.given_order if name in names),
        treatment=study.treatment.name,
        treated=study.treated_label,
        control=study.control_label,
        outcome=study.outcome.name,
        event=study.event,
        rows=study.table.rows,
        treated_rows=study.treated_rows,
        dropped_rows=study.table.dropped_rows,
        row_effects=np.diff(units.restore(predictions))[:, 0],
        propensity=robust.propensity,
        method="paper" if by_paper else "doubly_robust",
        config=config,
        backend=backend,
        device=device,
        warnings=tuple(warnings),
        columns=study.covariates,
        surfaces=surfaces,
        units=units,
    )
