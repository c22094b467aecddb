"""Learn a graph with hidden confounders from a table."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from .._core.backend import Backend
from .._core.config import Config
from ..data.numeric.table import Missing
from ..data.options import TableOptions
from ..discovery.methods import CUDA_KERNELS, learn_structure
from ..discovery.options import DiscoveryOptions, joined_knowledge
from ..discovery.result import Callback, Structure
from ..kernels.choice import choose_run


def discover(
    data: Any,
    *,
    method: str = "structural",
    config: Config | str | None = None,
    columns: Sequence[str] | None = None,
    categorical: Collection[str] = (),
    hidden: bool = True,
    randomised: Collection[str] = (),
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
        hidden: False says that no two columns share a hidden cause, so none is drawn.
        randomised: Columns that were set at random. They get no cause, seen or hidden.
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
    options = DiscoveryOptions(
        hidden=hidden,
        randomised=randomised,
        bow_free=bow_free,
        knowledge=joined_knowledge(knowledge, required, forbidden),
        resamples=resamples,
        executor=executor,
        callback=callback,
    )
    reading = TableOptions(names=names, weights=weights, missing=missing, na_values=na_values)
    run = choose_run(backend, device, seed, progress, CUDA_KERNELS)
    return learn_structure(data, method, config, columns, categorical, reading, options, run)
