"""From a checked study to an `Effect`, by either method."""

import numpy as np

from .._core.errors import WarningLog
from .._core.run import Run
from ..models.dual_latent.config import PaperConfig
from .basis import Engine
from .config import EffectConfig
from .doubly_robust import estimate_doubly_robust
from .outcome import OutcomeSurfaces
from .overlap import check_overlap
from .paper import DecodedSurfaces, fit_decoded_surfaces
from .result import Effect
from .study import Study


def estimate_effect(
    study: Study,
    config: EffectConfig | PaperConfig,
    confidence: float,
    run: Run,
    warnings: WarningLog,
) -> Effect:
    backend, device, seed, progress = run.backend, run.device, run.seed, run.progress
    engine = Engine(backend if device == "cpu" else "reference", device)
    settings = config if isinstance(config, EffectConfig) else EffectConfig()
    random = np.random.default_rng(seed)
    fitted = study.sample(settings.fitting_rows, random)
    robust = estimate_doubly_robust(study, fitted, settings, engine, random, progress)
    check_overlap(study, fitted, robust.propensity, warnings)

    surfaces: OutcomeSurfaces | DecodedSurfaces = robust.surfaces
    predictions, ate, (low, high) = robust.predictions, robust.ate, robust.interval(confidence)
    if by_paper := isinstance(config, PaperConfig):
        surfaces = fit_decoded_surfaces(study, config, run, warnings)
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
