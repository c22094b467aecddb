"""The flags that `effect` and `effect-range` share."""

import argparse
from typing import Any

from .inputs import add_graph_options, add_table_options, graph_from, table_options
from .options import add_config_option, add_job_options, job_options
from .outputs import add_output_options

NAMES: dict[str, Any] = {"nargs": "*", "action": "extend", "metavar": "NAME"}


def add_effect_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help="a table")
    parser.add_argument("--treatment", required=True, metavar="NAME", help="of labels or doses")
    parser.add_argument("--outcome", required=True, metavar="NAME")
    parser.add_argument("--covariates", **NAMES, help="may be adjusted for (default: all the rest)")
    parser.add_argument("--treated", metavar="LEVEL", help="the label or dose that means treated")
    parser.add_argument("--control", metavar="LEVEL", help="the one to compare it with")
    parser.add_argument(
        "--at", nargs="+", action="extend", metavar="LEVEL", help="doses or labels, control first"
    )
    parser.add_argument("--target", default="all", help="all, treated, control or overlap")
    parser.add_argument("--scale", default="difference", help="difference, ratio or odds_ratio")
    parser.add_argument("--confidence", type=float, default=0.95)
    parser.add_argument("--categorical", **NAMES, default=[], help="columns of numbered labels")
    parser.add_argument(
        "--sampling-weights", "--sampling_weights", metavar="COLUMN", help="a survey's weights"
    )
    parser.add_argument("--cluster", metavar="COLUMN", help="labels rows that were drawn together")
    add_config_option(parser)
    add_job_options(parser)
    add_output_options(parser)
    add_graph_options(parser, repair=False)
    add_table_options(parser, discrete=False)


def effect_options(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords that `add_effect_options` has flags for, apart from `config`."""
    names = (
        "treatment outcome covariates treated control at target scale confidence categorical "
        "sampling_weights cluster"
    )
    found = {name: getattr(options, name) for name in names.split()}
    return {**found, "graph": graph_from(options), **table_options(options), **job_options(options)}
