import argparse

from ..inputs import (
    add_graph_options,
    add_table_options,
    add_vectors_option,
    data_from,
    graph_from,
    table_options,
    vectors_from,
)
from ..options import add_job_options, job_options
from ..outputs import add_output_options, deliver, prepare_outputs

HELP = "Test the independences that a graph implies against a table."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help="a table")
    parser.add_argument("--graph", metavar="FILE", required=True)
    parser.add_argument(
        "--significance",
        type=float,
        default=0.05,
        metavar="LEVEL",
        help="the most probability of rejecting a true graph (default: 0.05)",
    )
    parser.add_argument(
        "--sampling-weights", "--sampling_weights", metavar="COLUMN", help="a survey's weights"
    )
    parser.add_argument("--cluster", metavar="COLUMN", help="labels the rows drawn together")
    add_vectors_option(parser)
    add_job_options(parser)
    add_output_options(parser)
    add_graph_options(parser)
    add_table_options(parser, discrete=True)


def run(options: argparse.Namespace) -> None:
    from ...api.check import check

    prepare_outputs(options)
    result = check(
        data_from(options),
        graph_from(options),
        significance=options.significance,
        sampling_weights=options.sampling_weights,
        cluster=options.cluster,
        vectors=vectors_from(options),
        **table_options(options),
        **job_options(options),
    )
    deliver(result, options)
