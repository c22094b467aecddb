"""The types that a saved file can hold.

A file names a type only by its tag, so a class can move or be renamed. What users have saved must
open in every later release, so a tag never changes and no field ever leaves this list. A new field
is listed as `added`, and has a default or an upgrade step. A field that its class has lost is also
listed as `retired`, and its upgrade step carries the value over.
"""

import dataclasses
import importlib
import inspect
from typing import Any, NamedTuple

_PACKAGE = __name__.partition(".")[0]


class StoredType(NamedTuple):
    tag: str
    location: str  # in this release
    fields: tuple[str, ...]  # those that the first files had
    added: tuple[str, ...]
    retired: tuple[str, ...]
    computes: bool  # whether its `backend` and `device` say where to run, not where it ran
    read_from: dict[str, str]  # attributes to store in place of some fields


def _stored(
    tag: str,
    location: str,
    fields: str,
    *,
    added: str = "",
    retired: str = "",
    computes: bool = False,
    **read_from: str,
) -> StoredType:
    first, later, lost = (tuple(names.split()) for names in (fields, added, retired))
    return StoredType(tag, location, first, later, lost, computes, read_from)


_STORED = [
    _stored("graph", "graphs.graph.Graph", "nodes directed undirected bidirected latent"),
    _stored("repair", "graphs.graph.Repair", "graph changes"),
    _stored(
        "knowledge",
        "graphs.knowledge.Knowledge",
        "required forbidden tiers forbidden_within next_tier_only",
    ),
    _stored(
        "cpdag_config",
        "discovery.cpdag.config.CpdagConfig",
        "score penalty prior_rows most_parents kicks",
    ),
    _stored("simulation", "simulation.result.Simulation", "name data graph truth seed warnings"),
    _stored("truth", "simulation.result.Truth", "graph query lower upper value"),
    _stored(
        "bounds",
        "bounds.result.Bounds",
        "query lower upper complete unsupported_mass worst_case standard_error "
        "possible_effects lower_model upper_model graph rows method reason search config "
        "backend device seed history notes warnings interval fitted resamples learned "
        "knowledge",
        added="plausible",
    ),
    _stored(
        "response_type_bounds",
        "bounds.response_types.result.ResponseTypeBounds",
        "query lower upper complete unsupported_mass worst_case standard_error "
        "possible_effects lower_model upper_model graph rows method reason search config "
        "backend device seed history notes warnings interval fitted resamples learned "
        "knowledge plausible members tolerance assumptions counts experiments efficiency",
    ),
    _stored(
        "member_range",
        "bounds.response_types.result.MemberRange",
        "lower upper inner parent_sets fits unsupported_mass oversized notes",
    ),
    _stored(
        "district_fit", "bounds.response_types.result.DistrictFit", "variables deviance p_value"
    ),
    _stored("assumptions", "bounds.response_types.assumptions.Assumptions", "monotone confounding"),
    _stored(
        "response_types_config",
        "bounds.response_types.config.ResponseTypesConfig",
        "seconds most_cells most_members most_listed_types latent_states starts tolerance",
    ),
    _stored(
        "resamples",
        "bounds.intervals.resamples.Resamples",
        "confidence ranges clusters retrained edges signs",
        added="basis estimate",
    ),
    _stored(
        "screening",
        "bounds.screening.Screening",
        "outcome effects bounds graph learned warnings",
        added="confidence",
    ),
    _stored(
        "graph_check",
        "checking.result.GraphCheck",
        "tests graph rows significance backend notes warnings",
    ),
    _stored(
        "possible_effect",
        "bounds.result.PossibleEffect",
        "value parent_sets unsupported_mass standard_error",
    ),
    _stored(
        "causal_model",
        "inference.causal_model.CausalModel",
        "nodes parents states mechanisms unusable vectors",
        mechanisms="whole_mechanisms",
    ),
    _stored(
        "count_mechanisms", "inference.mechanisms.CountMechanisms", "counts backend", computes=True
    ),
    _stored(
        "attention_mechanisms",
        "bounds.attention.mechanisms.AttentionMechanisms",
        "counts config run networks",
    ),
    _stored(
        "trained_network",
        "bounds.attention.trained.TrainedNetwork",
        "module variables misfits losses",
        added="sizes weights table_noise prior_counts",
        retired="module",
    ),
    _stored(
        "feedforward_mechanisms",
        "bounds.feedforward.mechanisms.FeedForwardMechanisms",
        "evidence config run networks",
    ),
    _stored("named_network", "bounds.feedforward.network.NamedNetwork", "module variables"),
    _stored("evidence", "bounds.evidence.Evidence", "data_sets"),
    _stored("data_set", "bounds.evidence.DataSet", "do counts"),
    _stored(
        "feedforward_config",
        "bounds.feedforward.config.FeedForwardConfig",
        "loss hidden_width hidden_layers noise_width batch_size learning_rate tolerance "
        "warm_up_steps steps refinement_steps restarts query_samples mask_learning_rate "
        "query_weights acyclicity_weight collider_weight",
    ),
    _stored(
        "sampled_dags_config",
        "bounds.feedforward.config.SampledDagsConfig",
        "loss hidden_width hidden_layers noise_width batch_size learning_rate tolerance dags steps",
    ),
    _stored("run", "_core.run.Run", "backend device seed progress", computes=True),
    _stored("counts", "data.discrete.counts.Counts", "states bags unusable notes vectors"),
    _stored("joint_counts", "data.discrete.counts.JointCounts", "names codes counts"),
    _stored(
        "exact_config",
        "bounds.config.ExactConfig",
        "most_parent_sets samples orders policy_iterations orders_per_iteration "
        "policy_learning_rate baseline_decay entropy_weight query_weight fit_weight "
        "fit_allowance collider_weight finalists",
    ),
    _stored(
        "attention_config",
        "bounds.config.AttentionConfig",
        "most_parent_sets samples orders policy_iterations orders_per_iteration "
        "policy_learning_rate baseline_decay entropy_weight query_weight fit_weight "
        "fit_allowance collider_weight finalists width blocks heads hidden noise_size "
        "noise_width noise_draws table_draws steps most_steps steps_per_iteration batch_rows "
        "learning_rate weight_decay count_ceiling tolerance",
        added="held_out",
    ),
    _stored(
        "structure",
        "discovery.result.Structure",
        "graph directed_weights bidirected_weights edges history rows dropped_rows method "
        "config backend device warnings notes",
    ),
    _stored(
        "paper_structure",
        "discovery.paper.result.PaperStructure",
        "graph directed_weights bidirected_weights edges history rows dropped_rows method "
        "config backend device warnings notes model columns reconstruction directed_threshold "
        "bidirected_threshold",
    ),
    _stored(
        "paper_config",
        "models.dual_latent.config.PaperConfig",
        "epochs batch_size latent_size dropout learning_rate decay decay_steps decay_rate "
        "minimum_learning_rate kl_weight kl_end_epoch annealing transition_epoch "
        "linear_start_epoch cycle bow directed_entropy bidirected_entropy asymmetry symmetry "
        "directed_sparsity bidirected_sparsity spread_threshold threshold_scale threshold",
    ),
    _stored(
        "structural_config",
        "discovery.structural.config.StructuralConfig",
        "basis_functions epochs ordered_epochs learning_rate kl_annealing causal_annealing "
        "directed_sparsity bidirected_sparsity cycle bow asymmetry entropy order_search "
        "refine least_gain least_dependence false_edge_rate",
    ),
    _stored(
        "numeric_column",
        "data.numeric.survey.NumericColumn",
        "name kind levels mean scale low high",
    ),
    _stored(
        "effect",
        "effects.result.Effect",
        "ate interval confidence standard_error adjusted_for treatment treated control "
        "outcome event rows treated_rows dropped_rows row_effects propensity method config "
        "backend device warnings columns surfaces units notes",
        added="_missing_codes estimate target scale curve contrasts groups clusters _label_inputs "
        "_balance _sensitivity",
    ),
    _stored(
        "effect_range",
        "effects.range.EffectRange",
        "lower upper interval effects confidence target scale treatment treated control outcome "
        "event rows dropped_rows clusters config backend device notes warnings",
    ),
    _stored(
        "sensitivity",
        "effects.checks.sensitivity.Sensitivity",
        "difference interval bias_scale robustness interval_robustness benchmarks",
    ),
    _stored(
        "sensitivity_inputs",
        "effects.checks.sensitivity.SensitivityInputs",
        "difference bias_scale cohort owners label_owners treatment target config seed benchmark",
    ),
    _stored(
        "cohort",
        "effects.cohort.Cohort",
        "x labels arm dose y weight cluster group index arms indicators",
    ),
    _stored("treatment", "effects.treatment.Treatment", "name levels shown control treated doses"),
    _stored("label_inputs", "effects.inputs.LabelInputs", "name values mean_treatment indicator"),
    _stored(
        "effect_config",
        "effects.config.EffectConfig",
        "tuning_rows tuning_steps fitting_rows landmarks least_propensity",
    ),
    _stored(
        "outcome_surfaces",
        "effects.regression.outcome.OutcomeSurfaces",
        "basis weights",
        added="doses",
    ),
    _stored("decoded_surfaces", "effects.paper.DecodedSurfaces", "vae arm_codes history"),
    _stored("outcome_units", "effects.units.OutcomeUnits", "mean scale limits"),
    _stored(
        "basis", "effects.regression.basis.Basis", "ramps jumps scale landmarks", added="indicators"
    ),
    _stored("ramps", "effects.regression.basis.Ramps", "source start slope"),
    _stored("jumps", "effects.regression.jumps.Jumps", "source cut"),
    _stored(
        "attention_ncm",
        "models.attention.network.AttentionNCM",
        "states width blocks heads hidden noise_size noise_width",
    ),
    _stored(
        "feedforward_ncm",
        "models.feedforward.network.FeedForwardNCM",
        "states dimensions hidden noise_width gumbel activation backend",
        computes=True,
    ),
    _stored(
        "dual_latent_vae",
        "models.dual_latent.network.DualLatentVAE",
        "variables latent_size dropout withheld",
    ),
]
TYPES = {stored.tag: stored for stored in _STORED}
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
