"""From a method's findings to the result, with what the counts say about their support."""

from .._core.config import Config
from .._core.digits import readable_range
from .binned_causes import check_bins
from .config import SearchConfig
from .result import Bounds, PossibleEffect
from .study import Problem, Solution
from .support import is_supported, judged_members, unsupported_share, worst_case

_MOST_SAMPLING_ERROR = 0.02  # as a share of the outcome's range


def _notes_on_conditions(problem: Problem) -> list[str]:
    return [
        f"{target!r} may cause {condition!r}, so the condition is on its value after the "
        "intervention. Different interventions then select different groups."
        for target, condition in problem.study.dag_class.caused_conditions(problem.query)
    ]


def conclude(problem: Problem, solution: Solution, config: Config) -> Bounds:
    study = problem.study
    member_values = sorted(
        solution.member_values, key=lambda found: (found.value, found.member.parent_sets)
    )
    lowest, highest = member_values[0], member_values[-1]
    members = judged_members(problem, solution)
    counted, worst = list(map(problem.counted, members)), worst_case(problem, members)
    if not is_supported(problem, members):
        share = unsupported_share(problem, members)
        is_counted = lowest.mechanisms is study.frequencies
        filling = "uniform guesses" if is_counted else "the network's guesses"
        if not is_counted:
            filling += ", which can leave confounding in place or shrink an effect"
        remedy = "Report `interval`" if study.resampler else "Pass confidence=0.95 for an interval"
        problem.warnings.add(
            f"Under the intervention, up to {share} of the probability passes through parent "
            f"values that the data never shows, and rests on {filling}. The data alone says only "
            f"{readable_range(worst)}. {remedy}. More rows or fewer states would help, "
            "unless those values cannot occur."
        )
    error = max(lowest.standard_error, highest.standard_error)
    span = max(estimate.span for estimate in counted)
    if isinstance(config, SearchConfig) and error > _MOST_SAMPLING_ERROR * span > 0:
        problem.warnings.add(
            f"The value was too costly to compute exactly, and sampling leaves a standard error of "
            f"{error:.2g}. Raise `samples` in the config, or use fewer conditions."
        )
    if misfit := study.misfits.get((problem.query.targets, problem.query.observed)):
        problem.warnings.add(misfit)
    notes = _notes_on_conditions(problem) + check_bins(problem, [lowest.member, highest.member])
    effects = tuple(
        PossibleEffect(
            found.value,
            found.member.parent_sets,
            problem.counted(found.member).unsupported_mass,
            found.standard_error,
        )
        for found in member_values
    )
    return Bounds(
        query=str(problem.query),
        lower=lowest.value,
        upper=highest.value,
        complete=solution.complete,
        unsupported_mass=max(e.unsupported_mass for e in counted),
        worst_case=worst,
        standard_error=error,
        possible_effects=effects,
        lower_model=study.model(lowest.member, lowest.mechanisms),
        upper_model=study.model(highest.member, highest.mechanisms),
        graph=study.dag_class.graph,
        rows=round(study.counts.total),
        method=solution.method,
        reason=solution.reason,
        search=solution.search,
        config=config,
        backend=study.run.backend,
        device=solution.device,
        seed=study.run.seed,
        history={name: tuple(curve) for name, curve in solution.history.items()},
        notes=(*study.counts.notes, *notes),
        warnings=tuple(problem.warnings),
        fitted=solution.fitted and not misfit,
        learned=study.learned,
        knowledge=study.knowledge,
    )
