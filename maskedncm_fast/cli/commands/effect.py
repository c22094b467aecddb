import argparse
from typing import Any

from ..inputs import add_graph_options, add_table_options, data_from, graph_from, table_options
from ..options import add_config_option, add_job_options, config_from, job_options
from ..outputs import add_output_options, deliver, prepare_outputs

HELP = "Estimate the effect of a binary treatment on an outcome."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names: dict[str, Any] = {"nargs": "*", "action": "extend", "metavar": "NAME"}
    parser.add_argument("data", help="a table")
    parser.add_argument("--treatment", required=True, metavar="NAME", help="a column of two values")
    parser.add_argument("--outcome", required=True, metavar="NAME")
    parser.add_argument("--covariates", **names, help="may be adjusted for (default: all the rest)")
    parser.add_argument("--graph", metavar="FILE", help="adjust for a set that is valid in it")
    parser.add_argument("--treated", metavar="LABEL", help="the value that means treated")
    parser.add_argument("--confidence", type=float, default=0.95)
    parser.add_argument("--categorical", **names, default=[], help="columns of numbered labels")
    parser.add_argument("--method", default="doubly_robust", help="doubly_robust or paper")
    add_config_option(parser)
    add_job_options(parser)
    add_output_options(parser)
    add_graph_options(parser, repair=False)
    add_table_options(parser, discrete=False)


def run(options: argparse.Namespace) -> None:
    from ...api.effect import config_class, effect

    if options.method == "paper" and all("=" in item for item in options.config):
        options.config = ["ihdp", *options.config]
    passed = ("covariates", "treated", "confidence", "categorical", "method")
    prepare_outputs(options)
    result = effect(
        data_from(options),
        options.treatment,
        options.outcome,
        graph=graph_from(options),
        **{name: getattr(options, name) for name in passed},
        config=config_from(options, lambda: config_class(options.method)),
        **table_options(options),
        **job_options(options),
    )
    deliver(result, options)
