import argparse

from ..learning_options import show_learned_graph
from ..outputs import deliver
from .bound import add_bound_options, bound_arguments

HELP = "Rank the treatments of one outcome by the effect that holds in every member."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--outcome", required=True, metavar="TEXT", help="as in 'y=1', or a name for its mean"
    )
    parser.add_argument(
        "--treatments", nargs="+", action="extend", metavar="NAME", help="by default, all"
    )
    add_bound_options(parser, method="exact")


def run(options: argparse.Namespace) -> None:
    from ...api.screen import screen

    with bound_arguments(options) as (data, graph, own):
        result = screen(data, graph, options.outcome, treatments=options.treatments, **own)
    show_learned_graph(result, options)
    deliver(result, options)
