"""Learn a graph with hidden confounders from a table."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from .._core.backend import Backend, choose_device
from .._core.config import Config
from .._core.errors import DataError, InputError, WarningLog, check_choice, check_seed, listing
from .._native import resolve_backend
from ..data.numeric.table import Missing, read_numeric
from ..data.options import TableOptions
from ..discovery.request import Request
from ..discovery.result import Callback, Structure
from ..discovery.structural.config import StructuralConfig
from ..discovery.structural.job import discover_structural
from ..graphs.knowledge import Knowledge, as_knowledge
from ..kernels.choice import choose_run


def discover(
    data: Any,
    *,
    method: str = "structural",
    config: Config | str | None = None,
    columns: Sequence[str] | None = None,
    categorical: Collection[str] = (),
    bow_free: bool = False,
    required: Iterable[tuple[str, str]] = (),
    forbidden: Iterable[tuple[str, str]] = (),
    knowledge: Any = None,
    resamples: int = 0,
    executor: Any = None,
    missing: Missing = "error",
    na_values: Any = None,
    names: Sequence[str] | None = None,
    weights: Any = None,
    callback: Callback | None = None,
    backend: Backend = "auto",
    device: Any = "auto",
    seed: int = 0,
    progress: bool | None = None,
) -> Structure:
    """Learn an acyclic graph of direct causes (`->`) and hidden common causes (`<->`).

    Args:
        data: A table or a path, with continuous, binary or categorical columns in any units.
        method: "structural", or "paper" for the VAE as published, whose graphs are at chance.
        config: A `StructuralConfig` or `PaperConfig` to match, or the name of a preset.
        columns: The columns to use. By default, all.
        categorical: Columns whose numbers are labels. Text is taken as labels anyway.
        bow_free: Never join a pair by both an arrow and a hidden cause.
        required: (cause, effect) pairs that must be arrows.
        forbidden: (cause, effect) pairs that must not be.
        knowledge: More of those, and tiers in time: a `Knowledge`, or a Tetrad knowledge file.
        resamples: Run again on this many random halves of the rows, for each edge's `recurrence`.
        executor: A `concurrent.futures` executor, or anything with its `submit`, for the resamples.
        missing: "drop" leaves out incomplete rows, which are otherwise an error.
        na_values: Further codes that mean missing, such as -9, for all columns or by column.
        names: The names of the columns, for an array or a file without a header.
        weights: How many times each row was seen, or the name of the column that says so.
        callback: Called with an `Epoch` after each epoch of training.
    """
    settings = config_class(method).resolve(config)
    if callback is not None and not callable(callback):
        raise InputError(f"`callback` must be a function of one Epoch, not {callback!r}.")
    known = _joined(as_knowledge(knowledge), Knowledge(required=required, forbidden=forbidden))
    if method == "paper" and (bow_free or resamples or executor or known != Knowledge()):
        raise InputError(
            "method='paper' has no `bow_free`, `required`, `forbidden`, `knowledge`, `resamples` "
            "or `executor`. Drop them, or use the default method."
        )
    job: Callable[[Request, Any], Structure]
    device, seed = choose_device(device), check_seed(seed)
    if method == "paper":
        from ..discovery.paper.job import discover_paper

        chosen = choose_run(backend, device, seed, progress, ["acyclicity"]).backend
        job = discover_paper
    else:
        chosen = resolve_backend(backend)
        job = partial(
            discover_structural,
            bow_free=bow_free,
            knowledge=known,
            resamples=resamples,
            executor=executor,
        )
        if chosen == "native" and device != "cpu":
            from ..ops._dispatch import backend_on

            chosen = backend_on(backend, device, "acyclicity")

    warnings = WarningLog()
    reading = TableOptions(names=names, weights=weights, missing=missing, na_values=na_values)
    table = read_numeric(data, warnings, reading, columns=columns, categorical=categorical)
    if len(table.columns) < 2:
        usable = f"only {listing(table.names)}" if table.names else "none"
        raise DataError(f"A graph needs two usable columns, and the data has {usable}. Add more.")
    return replace(
        job(Request(table, chosen, device, seed, progress, callback, warnings), settings),
        notes=table.notes,
    )


def _joined(knowledge: Knowledge | None, arcs: Knowledge) -> Knowledge:
    own, more = (knowledge or Knowledge()).to_dict(), arcs.to_dict()
    return Knowledge(**{name: own[name] + more[name] for name in own})


def config_class(method: str) -> Any:
    check_choice("method", method, ("structural", "paper"))
    if method == "structural":
        return StructuralConfig
    # It needs torch, whose import takes longer than a whole structural run.
    from ..models.dual_latent.config import PaperConfig

    return PaperConfig
