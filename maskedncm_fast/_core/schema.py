"""The types that a saved file can hold.

A file names a type only by its tag, so a class can move or be renamed. What users have saved must
open in every later release: never change a tag or take a field away, and give each new field a
default. The fields listed are those that every file has.
"""

import dataclasses
import importlib
import inspect
from typing import Any, NamedTuple

_PACKAGE = __name__.partition(".")[0]


class StoredType(NamedTuple):
    tag: str
    location: str  # in this release
    fields: tuple[str, ...]
    computes: bool  # whether its `backend` and `device` say where to run, not where it ran
    read_from: dict[str, str]  # attributes to store in place of some fields


def _stored(
    tag: str, location: str, fields: str = "", *, computes: bool = False, **read_from: str
) -> tuple[str, StoredType]:
    return tag, StoredType(tag, location, tuple(fields.split()), computes, read_from)


TYPES = dict(
    [
        _stored("graph", "graphs.graph.Graph"),
        _stored("repair", "graphs.repair.Repair"),
        _stored("knowledge", "graphs.knowledge.Knowledge"),
        _stored("cpdag_config", "discovery.cpdag_config.CpdagConfig"),
        _stored("simulation", "simulation.result.Simulation"),
        _stored("truth", "simulation.result.Truth"),
        _stored("bounds", "bounds.result.Bounds"),
        _stored("resamples", "bounds.resampling_result.Resamples"),
        _stored("screening", "bounds.screening.Screening"),
        _stored("possible_effect", "bounds.result.PossibleEffect"),
        _stored(
            "causal_model", "inference.causal_model.CausalModel", mechanisms="whole_mechanisms"
        ),
        _stored("count_mechanisms", "inference.mechanisms.CountMechanisms", computes=True),
        _stored("attention_mechanisms", "bounds.attention_mechanisms.AttentionMechanisms"),
        _stored("trained_network", "bounds.attention_mechanisms.TrainedNetwork"),
        _stored("feedforward_mechanisms", "bounds.feedforward_mechanisms.FeedForwardMechanisms"),
        _stored("named_network", "bounds.feedforward_network.NamedNetwork"),
        _stored("evidence", "bounds.evidence.Evidence"),
        _stored("data_set", "bounds.evidence.DataSet"),
        _stored("feedforward_config", "bounds.feedforward_config.FeedForwardConfig"),
        _stored("sampled_dags_config", "bounds.feedforward_config.SampledDagsConfig"),
        _stored("run", "bounds.study.Run", computes=True),
        _stored("counts", "data.counts.Counts"),
        _stored("joint_counts", "data.counts.JointCounts"),
        _stored("exact_config", "bounds.config.ExactConfig"),
        _stored("attention_config", "bounds.config.AttentionConfig"),
        _stored("structure", "discovery.result.Structure"),
        _stored("paper_structure", "discovery.paper_result.PaperStructure"),
        _stored("paper_config", "discovery.paper_config.PaperConfig"),
        _stored("structural_config", "discovery.structural.config.StructuralConfig"),
        _stored("numeric_column", "data.numeric_survey.NumericColumn"),
        _stored("effect", "effects.result.Effect"),
        _stored("effect_config", "effects.config.EffectConfig"),
        _stored("outcome_surfaces", "effects.outcome.OutcomeSurfaces"),
        _stored("decoded_surfaces", "effects.paper.DecodedSurfaces"),
        _stored("outcome_units", "effects.study.OutcomeUnits"),
        _stored("basis", "effects.basis.Basis"),
        _stored("ramps", "effects.basis.Ramps"),
        _stored("jumps", "effects.jumps.Jumps"),
        _stored("attention_ncm", "models.attention_ncm.AttentionNCM"),
        _stored("feedforward_ncm", "models.feedforward.FeedForwardNCM", computes=True),
        _stored("dual_latent_vae", "models.dual_latent_vae.DualLatentVAE"),
    ]
)
_BY_LOCATION = {f"{_PACKAGE}.{stored.location}": stored for stored in TYPES.values()}


def find(kind: type) -> StoredType | None:
    return _BY_LOCATION.get(f"{kind.__module__}.{kind.__qualname__}")


def fields_of(kind: Any) -> list[str]:
    """What this release's constructor takes."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind) if field.init]
    return list(inspect.signature(kind).parameters)


def locate(location: str) -> Any:
    """Imported when a file needs it, since most of these belong to the layers above."""
    module, _, name = location.rpartition(".")
    return getattr(importlib.import_module(f"{_PACKAGE}.{module}"), name)
