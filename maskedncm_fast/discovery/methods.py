"""The discovery methods, by name.

Each has a module with `CONFIG_CLASS` and `learn(table, config, options, run, warnings)`.
"""

import importlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

from .._core.errors import DataError, InputError, WarningLog, check_choice, listing
from .._core.run import Run
from ..data.numeric.table import read_numeric
from ..data.options import TableOptions
from .options import DiscoveryOptions
from .result import Structure

CUDA_KERNELS = ("acyclicity",)
_KEYWORDS = {"knowledge": "`required`, `forbidden` or `knowledge`"}


@dataclass(frozen=True)
class Method:
    module: str  # imported on first use, since torch takes longer to load than a structural run
    options: tuple[str, ...] | None = None  # the `DiscoveryOptions` that it takes, if not all


METHODS = {
    "structural": Method(".structural.job"),
    "paper": Method(".paper.job", options=("callback",)),
}


def config_class(method: str) -> Any:
    return _module(method).CONFIG_CLASS


def learn_structure(
    data: Any,
    method: str,
    config: Any,
    columns: Sequence[str] | None,
    categorical: Collection[str],
    reading: TableOptions,
    options: DiscoveryOptions,
    run: Run,
) -> Structure:
    settings, taken = config_class(method).resolve(config), METHODS[method].options
    if refused := [name for name in options.given if taken is not None and name not in taken]:
        keywords = " and no ".join(_KEYWORDS.get(name, f"`{name}`") for name in refused)
        raise InputError(
            f"method={method!r} has no {keywords}. Leave that out, or use the default method."
        )
    warnings = WarningLog()
    table = read_numeric(data, warnings, reading, columns=columns, categorical=categorical)
    if len(table.columns) < 2:
        usable = f"only {listing(table.names)}" if table.names else "none"
        raise DataError(f"A graph needs two usable columns, and the data has {usable}. Add more.")
    structure: Structure = _module(method).learn(table, settings, options, run, warnings)
    return replace(structure, notes=table.notes)


def _module(method: str) -> ModuleType:
    check_choice("method", method, METHODS)
    return importlib.import_module(METHODS[method].module, __package__)
