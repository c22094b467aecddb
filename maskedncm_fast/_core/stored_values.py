"""Values as JSON and arrays, and back, in the form that docs/save-and-report.md fixes."""

import base64
import datetime
import decimal
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from . import schema
from .errors import InputError
from .upgrades import UPGRADES

# Each kind of label: its type, and how it goes to text and back. Subclasses come first.
_LABELS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, repr, float),
    "timestamp": (datetime.datetime, lambda time: time.isoformat(), pd.Timestamp),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "duration": (datetime.timedelta, lambda span: str(pd.Timedelta(span)), pd.Timedelta),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "bytes": (bytes, lambda raw: base64.b64encode(raw).decode(), base64.b64decode),
}
_COLLECTIONS = {"tuple": tuple, "frozenset": frozenset, "set": set}


class UnknownContent(Exception):
    """Something that only a later release writes. The text continues "The file ..."."""


class Writer:
    """Objects go in a list, each after its parts, so that one held twice is stored once."""

    def __init__(self) -> None:
        self.objects: list[dict[str, Any]] = []
        self.arrays: list[np.ndarray] = []
        self._numbers: dict[int, tuple[int, Any]] = {}

    def value(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, float) and math.isfinite(value):
            return value
        if isinstance(value, list):
            return [self.value(item) for item in value]
        kind, content = self._tagged(value)
        return {kind: content}

    def _tagged(self, value: Any) -> tuple[str, Any]:
        if stored := schema.find(type(value)):
            return "object", self._object(value, stored)
        if value is pd.NA or value is pd.NaT:
            return "missing", str(value)
        for kind, (label_type, to_text, _) in _LABELS.items():
            if isinstance(value, label_type):
                return kind, to_text(value)
        for kind, collection in _COLLECTIONS.items():
            if isinstance(value, collection):
                return kind, self.value(list(value) if kind == "tuple" else sorted(value, key=repr))
        if isinstance(value, Mapping):
            return "dict", self.value([[key, item] for key, item in value.items()])
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self.arrays.append(value)
            return "array", len(self.arrays) - 1
        kind, parts = _parts_of(value)
        return kind, self.value(parts)

    def _object(self, value: Any, stored: schema.StoredType) -> int:
        if id(value) not in self._numbers:
            entry: dict[str, Any] = {"type": stored.tag}
            if hasattr(value, "state_dict"):
                fields = value.arguments()
                entry |= {"state": self.value(dict(value.state_dict())), "training": value.training}
            else:
                fields = {
                    name: getattr(value, stored.read_from.get(name, name))
                    for name in schema.fields_of(type(value))
                }
            entry["fields"] = {name: self.value(item) for name, item in fields.items()}
            self.objects.append(entry)
            self._numbers[id(value)] = len(self.objects) - 1, value  # held, so no id is reused
        return self._numbers[id(value)][0]


def _parts_of(value: Any) -> tuple[str, list[Any]]:
    """A value of another library, as the arguments of its entry in `_BUILDERS`."""
    if isinstance(value, np.ndarray):
        return "object_array", [list(value.shape), value.ravel().tolist()]
    if isinstance(value, pd.Interval):
        return "interval", [value.left, value.right, value.closed]
    if isinstance(value, pd.Period):
        return "period", [value.ordinal, value.freqstr]
    if isinstance(value, pd.RangeIndex):
        return "range_index", [value.start, value.stop, value.step, value.name]
    if isinstance(value, pd.MultiIndex):
        return "multi_index", [[value.get_level_values(level) for level in range(value.nlevels)]]
    if isinstance(value, pd.Index):
        return "index", [_column(value), value.name]
    if isinstance(value, pd.Series):
        return "series", [_column(value), value.index, value.name]
    if isinstance(value, pd.DataFrame):
        return "frame", [
            [_column(column) for _, column in value.items()],
            value.index,
            value.columns,
        ]
    if isinstance(value, pd.Categorical):
        return "categorical", [value.codes, value.categories, value.ordered]
    if isinstance(value, pd.api.extensions.ExtensionArray):
        return "column", [value.tolist(), str(value.dtype)]
    if _is_a(value, "networkx", "DiGraph"):
        return "digraph", [list(value.nodes(data=True)), list(value.edges(data=True))]
    if _is_a(value, "torch", "Tensor"):
        dtype = str(value.dtype).removeprefix("torch.")
        tensor = value.detach().cpu()
        return "tensor", [(tensor.float() if dtype == "bfloat16" else tensor).numpy(), dtype]
    raise InputError(
        f"A {type(value).__name__} cannot be saved. Results, models and graphs can, and labels "
        "that are text, numbers, dates or intervals. For a model class of your own, save its "
        "state_dict()."
    )


def _is_a(value: Any, library: str, kind: str) -> bool:
    """isinstance, without importing a library that nothing has used."""
    return isinstance(value, getattr(sys.modules.get(library), kind, ()))


def _column(values: pd.Series | pd.Index) -> Any:
    return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array


def _object_array(shape: list[int], items: list[Any]) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _typed_column(items: list[Any], dtype: str) -> Any:
    # "str" is pandas 3's type for text, which an earlier pandas would fill with the word "nan".
    if dtype == "str":
        return pd.Series(items, dtype=None if items else object).array
    if dtype.startswith("datetime64"):
        return pd.to_datetime(items, utc=True).array.astype(dtype)
    return pd.array(items, dtype=dtype)


def _frame(columns: list[Any], index: pd.Index, names: pd.Index) -> pd.DataFrame:
    series = {i: _series(column, index, None) for i, column in enumerate(columns)}
    return pd.DataFrame(series, index, copy=False).set_axis(names, axis=1)


def _series(column: Any, index: pd.Index, name: Any) -> pd.Series:
    return pd.Series(column, index, object if column.dtype == object else None, name)


def _index(column: Any, name: Any) -> pd.Index:
    return pd.Index(column, object if column.dtype == object else None, False, name, False)


def _digraph(nodes: list[Any], edges: list[Any]) -> Any:
    import networkx as nx

    graph = nx.DiGraph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from(edges)
    return graph


def _tensor(array: np.ndarray, dtype: str) -> Any:
    import torch

    tensor = torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))
    return tensor.bfloat16() if dtype == "bfloat16" else tensor


_BUILDERS: dict[str, Callable[..., Any]] = {
    "object_array": _object_array,
    "interval": pd.Interval,
    "period": lambda ordinal, frequency: pd.Period(ordinal=ordinal, freq=frequency),
    "range_index": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "multi_index": pd.MultiIndex.from_arrays,
    "index": _index,
    "series": _series,
    "frame": _frame,
    "categorical": pd.Categorical.from_codes,
    "column": _typed_column,
    "digraph": _digraph,
    "tensor": _tensor,
}


class Reader:
    def __init__(self, objects: list[dict[str, Any]], array: Callable[[int], np.ndarray]) -> None:
        self._array = array
        self._objects: list[Any] = []
        for entry in objects:
            self._objects.append(self._object(entry))

    def value(self, stored: Any) -> Any:
        if isinstance(stored, list):
            return [self.value(item) for item in stored]
        if not isinstance(stored, dict):
            return stored
        ((kind, content),) = stored.items()
        if kind == "object":
            return self._objects[content]
        if kind == "array":
            return self._array(content)
        if kind == "missing":
            return pd.NaT if content == "NaT" else pd.NA
        if kind in _LABELS:
            return _LABELS[kind][2](content)
        if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](self.value(content))
        if kind == "dict":
            return dict(self.value(content))
        if kind in _BUILDERS:
            return _BUILDERS[kind](*self.value(content))
        raise UnknownContent(f"holds a value of the kind {kind!r:.60}")

    def _object(self, entry: dict[str, Any]) -> Any:
        if entry["type"] not in schema.TYPES:
            raise UnknownContent(f"holds an object of the type {entry['type']!r:.60}")
        stored = schema.TYPES[entry["type"]]
        built = schema.locate(stored.location)
        if unknown := entry["fields"].keys() - {*stored.fields, *stored.added}:
            raise UnknownContent(f"gives its {stored.tag} the field {min(unknown)!r:.60}")
        if lacking := set(stored.fields) - {*entry["fields"], *stored.retired}:
            raise KeyError(f"its {stored.tag} lacks the field {min(lacking)}")
        fields = {name: self.value(item) for name, item in entry["fields"].items()}
        state = self.value(entry.get("state"))
        if upgrade := UPGRADES.get(stored.tag):
            upgrade(fields, state or {})
        if stored.computes:
            fields |= _usable_here(fields)
        if "state" not in entry:
            return built(**fields)
        return _module(built, fields, state).train(bool(entry["training"]))


def _usable_here(fields: dict[str, Any]) -> dict[str, str]:
    """A backend and a device that this machine has, in place of those of the one that saved."""
    usable = {"device": "cpu"} if "device" in fields else {}
    if fields.get("backend") == "native" and schema.locate("_native.obstacle")():
        usable["backend"] = "reference"
    return usable


def _module(built: type, arguments: dict[str, Any], state: dict[str, Any]) -> Any:
    import torch

    with torch.random.fork_rng(devices=[]):  # a constructor draws its first weights
        module = built(**arguments)
    # Loading into the default float32 would round a float64 model.
    for name, tensor in module.state_dict(keep_vars=True).items():
        if tensor.is_floating_point() and name in state and state[name].dtype != tensor.dtype:
            module = module.to(state[name].dtype)
            break
    module.load_state_dict(state)
    return module
