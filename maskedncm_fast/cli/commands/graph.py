import argparse
import json

from ..inputs import add_graph_options, add_names_option, graph_from
from ..options import add_json_option

HELP = "Show how a graph file is read, or write it in another format."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("graph", metavar="FILE")
    parser.add_argument("--cpdag", action="store_true", help="take the graph's equivalence class")
    parser.add_argument(
        "--format",
        choices=("edges", "tetrad", "dagitty", "dot", "gml", "matrix"),
        help="print it in this format; a matrix follows --convention",
    )
    add_names_option(parser)
    add_graph_options(parser)
    add_json_option(parser)


def run(options: argparse.Namespace) -> None:
    graph = graph_from(options)
    graph = graph.cpdag() if options.cpdag else graph
    if options.json:
        print(json.dumps(graph.to_dict()))
    elif options.format:
        print(graph.to_text(options.format, convention=options.convention), end="")
    else:
        print(graph)
