"""Describes the public interface of whichever release Python imports.

`interface.json` is this script's output for the latest release. After a release, run
`python tests/released/interface.py` to pin the names that it added.
"""

import argparse
import dataclasses
import inspect
import json
from pathlib import Path

import maskedncm_fast as mf
from maskedncm_fast.cli.main import build_parser

SNAPSHOT = Path(__file__).with_name("interface.json")
PROTOCOLS = {"__call__", "__contains__", "__getitem__", "__iter__", "__len__", "__sub__"}


def parameters(function):
    """Each as [name, kind, default], where None stands for no default."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in constructor
        return []
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in found
        if not each.name.startswith("_")
    ]


def is_ours(kind):
    return kind.__module__.startswith("maskedncm_fast")


def describe_class(name, kind, public):
    members = {member for base in filter(is_ours, kind.__mro__) for member in vars(base)}
    members |= (
        {f.name for f in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    )
    yield name, parameters(kind)
    for member in sorted(members):
        if not member.startswith("_") or member in PROTOCOLS:
            value = getattr(kind, member, None)
            yield f"{name}.{member}", parameters(value) if callable(value) else []
    for base in kind.__mro__[1:]:
        if base in public or not is_ours(base):
            yield f"{name} is a {base.__name__}", []
    for preset in getattr(kind, "PRESETS", ()):
        yield f"{name} preset {preset}", []


def names():
    packages = {"mf": mf, "mf.ops": mf.ops, "mf.models": mf.models, "mf.reference": mf.reference}
    public = {
        f"{prefix}.{name}": getattr(package, name)
        for prefix, package in packages.items()
        for name in package.__all__
    }
    for name, value in public.items():
        if inspect.isclass(value):
            yield from describe_class(name, value, list(public.values()))
        else:
            yield name, parameters(value) if callable(value) else []


def flags():
    (commands,) = [a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction)]
    for command, parser in commands.choices.items():
        places = iter(range(len(parser._actions)))
        for action in parser._actions:
            described = {
                "values": action.nargs,
                "default": repr(action.default),
                "required": action.required,
                "choices": action.choices and list(action.choices),
            }
            for flag in action.option_strings or [f"argument {next(places)}"]:
                yield f"{command} {flag}", described


def describe():
    return {"names": dict(names()), "flags": dict(flags())}


if __name__ == "__main__":
    parts = [
        f'"{part}": {{\n' + ",\n".join(json.dumps({k: v})[1:-1] for k, v in own.items()) + "\n}"
        for part, own in describe().items()
    ]
    SNAPSHOT.write_text("{" + ", ".join(parts) + "}\n")
