"""Flags for background knowledge, for learning a graph and for sampling error."""

import argparse
from typing import Any

from .options import config_from


def add_knowledge_options(parser: Any) -> None:
    parser.add_argument("--knowledge", metavar="FILE", help="a Tetrad knowledge file")
    parser.add_argument(
        "--columns",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="the variables of a learned graph",
    )
    parser.add_argument(
        "--sampling-weights", "--sampling_weights", metavar="COLUMN", help="a survey's weights"
    )


def knowledge_options(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("knowledge", "columns", "sampling_weights")}


def add_learning_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("knowledge, learning and sampling error")
    add_knowledge_options(group)
    group.add_argument(
        "--learning",
        action="append",
        default=[],
        metavar="SCORE|NAME=VALUE",
        help="how to learn the graph, as --config of the learn command",
    )
    group.add_argument("--confidence", type=float, metavar="LEVEL", help="such as 0.95")
    group.add_argument("--resamples", type=int, metavar="N", help="200 at a confidence of 0.95")
    group.add_argument("--cluster", metavar="COLUMN", help="resample these, not the rows")
    group.add_argument("--relearn", action="store_true", help="learn each resample's own graph")
    group.add_argument("--retrain", action="store_true", help="train each resample's own network")


def learning_options(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `bound` that `add_learning_options` has flags for."""
    from ..discovery.cpdag.config import CpdagConfig

    names = ("confidence", "resamples", "cluster", "relearn", "retrain")
    learning = config_from(argparse.Namespace(config=options.learning), lambda: CpdagConfig)
    found = {name: getattr(options, name) for name in names}
    return {**found, **knowledge_options(options), "learning": learning}


def show_learned_graph(result: Any, options: argparse.Namespace) -> None:
    """JSON holds the graph already."""
    if result.learned and not options.json:
        print(f"Learned: {result.graph}\n")
