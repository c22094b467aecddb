"""Flags and output that several commands share."""

import argparse
import json
from collections.abc import Callable
from typing import Any

from .._core.backend import BACKENDS
from .._core.errors import InputError


def add_job_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", choices=BACKENDS, default="auto")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show progress bars (default: on a terminal)",
    )
    add_json_option(parser)


def job_options(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("backend", "device", "seed", "progress")}


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_config_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        action="append",
        default=[],
        metavar="PRESET|NAME=VALUE",
        help="a preset of the method's settings, or one setting; may be repeated",
    )


def config_from(options: argparse.Namespace, config_class: Callable[[], Any]) -> Any:
    """The config that `--config` describes, or None. `config_class()` gives the method's class."""
    if not options.config:
        return None
    presets = [item for item in options.config if "=" not in item]
    if len(presets) > 1:
        raise InputError(f"--config names the presets {presets}. Give one.")
    pairs = (item.split("=", 1) for item in options.config if "=" in item)
    settings = {name.strip().replace("-", "_"): _literal(text) for name, text in pairs}
    return config_class().preset(presets[0] if presets else "default", **settings)


def print_result(result: Any, options: argparse.Namespace) -> None:
    print(json.dumps(result.to_dict(), allow_nan=False) if options.json else result)


def _literal(text: str) -> Any:
    try:
        return json.loads(text.lower())
    except ValueError:
        return text
