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

    def resolve(self) -> type:
        module, _, name = self.location.rpartition(".")
        found: type = getattr(importlib.import_module(f"{_PACKAGE}.{module}"), name)
        return found


def _stored(tag: str, location: str, fields: str = "") -> tuple[str, StoredType]:
    return tag, StoredType(tag, location, tuple(fields.split()))


TYPES = dict(
    [
        _stored("graph", "graphs.graph.Graph", "nodes directed undirected bidirected latent"),
        _stored("repair", "graphs.repair.Repair", "graph changes"),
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
