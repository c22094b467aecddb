import argparse
from typing import Any

from ..inputs import add_graph_options, add_table_options, data_from, graph_from, table_options
from ..options import add_config_option, add_job_options, config_from, job_options, print_result

HELP = "Bound an intervention over an equivalence class."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help="a table of discrete columns")
    parser.add_argument("--graph", required=True, metavar="FILE")
    parser.add_argument("--query", required=True, metavar="TEXT", help="as in 'P(y=1 | do(x=0))'")
    parser.add_argument("--cpdag", action="store_true", help="use the graph's equivalence class")
    parser.add_argument("--method", default="auto", help="auto, exact or attention")
    parser.add_argument("--search", default="auto", help="auto, enumerate or policy")
    add_config_option(parser)
    add_job_options(parser)
    add_graph_options(parser)
    add_table_options(parser, discrete=True)


def run(options: argparse.Namespace) -> None:
    from ...api.bound import bound

    graph = graph_from(options)
    result = bound(
        data_from(options),
        graph.cpdag() if options.cpdag else graph,
        options.query,
        method=options.method,
        search=options.search,
        config=config_from(options, lambda: _config_class(options.method)),
        **table_options(options),
        **job_options(options),
    )
    print_result(result, options)


def _config_class(method: str) -> Any:
    from ...bounds.methods import Approach

    return type(Approach.of(method, "auto", None).config)
