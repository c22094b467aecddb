import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ..._core.errors import InputError
from ..executors import add_executor_option, executor_from
from ..inputs import (
    add_graph_options,
    add_table_options,
    add_vectors_option,
    data_from,
    graph_from,
    table_options,
    vectors_from,
)
from ..learning_options import add_learning_options, learning_options, show_learned_graph
from ..options import add_config_option, add_job_options, config_from, job_options
from ..outputs import add_output_options, deliver, prepare_outputs
from ..query_file import bound_query_file

HELP = "Bound an intervention over an equivalence class."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    asked = parser.add_mutually_exclusive_group(required=True)
    asked.add_argument("--query", metavar="TEXT", help="as in 'P(y=1 | do(x=0))'")
    asked.add_argument(
        "--queries",
        metavar="FILE",
        help="one query on each line, each answered by a line of JSON. With --out the lines go to "
        "DIR/results.jsonl, and running the command again resumes it",
    )
    parser.add_argument(
        "--errors",
        choices=("return", "raise"),
        default="return",
        help="with --queries: record a bad query and carry on, or stop at it",
    )
    add_bound_options(parser)


def add_bound_options(parser: argparse.ArgumentParser, method: str = "auto") -> None:
    """All the flags but the question itself, which the commands built on `bound` share."""
    parser.add_argument("data", help="a table of discrete columns")
    parser.add_argument("--graph", metavar="FILE", help="without it, one is learned from the table")
    parser.add_argument("--cpdag", action="store_true", help="use the graph's equivalence class")
    parser.add_argument(
        "--method",
        default=method,
        help="auto, exact, attention, response_types, feedforward or sampled_dags",
    )
    parser.add_argument("--search", default="auto", help="auto, enumerate or policy")
    add_vectors_option(parser)
    parser.add_argument(
        "--experiments",
        action="append",
        nargs="+",
        metavar=("FILE", "NAME=STATE"),
        help="a table and the intervention that it was drawn under; may be repeated",
    )
    parser.add_argument(
        "--monotone",
        action="append",
        nargs="+",
        metavar=("CAUSE", "EFFECT"),
        help="raising the cause never lowers the effect, or with 'decreasing' after them, never "
        "raises it; may be repeated",
    )
    parser.add_argument(
        "--confounding",
        type=float,
        metavar="FACTOR",
        help="the most by which hidden causes can multiply or divide the odds of treatment",
    )
    add_config_option(parser)
    add_job_options(parser)
    add_executor_option(parser)
    add_output_options(parser)
    add_learning_options(parser)
    add_graph_options(parser)
    add_table_options(parser, discrete=True)


def run(options: argparse.Namespace) -> None:
    from ...api.bound import bound

    if options.queries and options.save:
        raise InputError("--save keeps one result. With --queries, use --out DIR instead.")
    with bound_arguments(options) as (data, graph, own):
        if options.queries:
            bound_query_file(options, data, graph, own)
        else:
            result = bound(data, graph, options.query, **own)
            show_learned_graph(result, options)
            deliver(result, options)


@contextmanager
def bound_arguments(options: argparse.Namespace) -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    """The table, the graph or None, and the keywords. The executor among them ends on leaving."""
    prepare_outputs(options)
    data, graph = data_from(options), graph_from(options)
    graph = graph.cpdag() if graph and options.cpdag else graph
    with executor_from(options) as executor:
        yield data, graph, {**_bound_options(options), "executor": executor}


def _bound_options(options: argparse.Namespace) -> dict[str, Any]:
    return {
        "method": options.method,
        "search": options.search,
        "config": config_from(options, lambda: _config_class(options.method)),
        "vectors": vectors_from(options),
        "experiments": options.experiments
        and [_experiment(data_from(options), *given) for given in options.experiments],
        "monotone": options.monotone,
        "confounding": options.confounding,
        **learning_options(options),
        **table_options(options),
        **job_options(options),
    }


def _experiment(data: Any, file: str, *settings: str) -> tuple[dict[str, str], Any]:
    """Its file is read as `data` is."""
    if not settings or not all("=" in setting for setting in settings):
        raise InputError("--experiments takes a file and what was set, as in: trial.csv x=0 z=1")
    return dict(setting.split("=", 1) for setting in settings), replace(data, path=file)


def _config_class(method: str) -> Any:
    from ...bounds.methods import Solver

    return type(Solver.of(method, "auto", None).config)
