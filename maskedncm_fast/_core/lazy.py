"""Public names that are imported on first use, since importing torch takes seconds."""

import ast
import importlib
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        # Importing `ops.mmd` the module would otherwise hide `ops.mmd` the function.
        if isinstance(value, ModuleType) and name in self.__dict__.get("__all__", ()):
            value = value.__dict__.get(name, value)
        super().__setattr__(name, value)


def export_lazily(
    package: str,
) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """`__all__`, `__getattr__` and `__dir__` for the imports under a package's `TYPE_CHECKING`.

    Type checkers and the running program then read one list of public names.
    """
    module = sys.modules[package]
    origins = {
        alias.name: line.module
        for block in ast.parse(inspect.getsource(module)).body
        if isinstance(block, ast.If)
        for line in block.body
        if isinstance(line, ast.ImportFrom)
        for alias in line.names
    }

    def find(name: str) -> Any:
        if name not in origins:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        source = importlib.import_module(f".{origins[name] or name}", package)
        value = getattr(source, name) if origins[name] else source
        setattr(module, name, value)
        return value

    module.__class__ = _Package
    return sorted(origins), find, lambda: sorted({*origins, *module.__dict__})
