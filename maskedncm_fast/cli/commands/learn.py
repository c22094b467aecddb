import argparse
from dataclasses import replace
from typing import Any

from ..._core.errors import InputError
from ..inputs import add_table_options, data_from, table_options
from ..learning_options import add_knowledge_options, knowledge_options
from ..options import add_config_option, add_job_options, config_from, job_options
from ..outputs import add_output_options, deliver, prepare_outputs

HELP = "Learn an equivalence class from a table of discrete columns."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help="a table of discrete columns")
    parser.add_argument("--score", help="arc_bic (the default), bic or bdeu")
    parser.add_argument(
        "--experiments",
        action="append",
        nargs="+",
        metavar=("FILE", "NAME"),
        help="a table and the variables that were set in it; may be repeated",
    )
    add_knowledge_options(parser)
    add_config_option(parser)
    add_job_options(parser)
    add_output_options(parser)
    add_table_options(parser, discrete=True)


def run(options: argparse.Namespace) -> None:
    from ...api.learn_cpdag import learn_cpdag
    from ...discovery.cpdag.config import CpdagConfig

    prepare_outputs(options)
    graph = learn_cpdag(
        data_from(options),
        score=options.score,
        experiments=_experiments(options),
        config=config_from(options, lambda: CpdagConfig),
        **knowledge_options(options),
        **table_options(options),
        **job_options(options),
    )
    deliver(graph, options)


def _experiments(options: argparse.Namespace) -> list[tuple[list[str], Any]] | None:
    """Their files are read as `data` is."""
    if options.experiments is None:
        return None
    if any(len(given) < 2 for given in options.experiments):
        raise InputError("--experiments takes a file and what was set in it, as in: trial.csv x z")
    data = data_from(options)
    return [(names, replace(data, path=file)) for file, *names in options.experiments]
