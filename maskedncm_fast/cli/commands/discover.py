import argparse
from typing import Any

from ..executors import add_executor_option, executor_from
from ..inputs import add_table_options, data_from, table_options
from ..options import add_config_option, add_job_options, config_from, job_options
from ..outputs import add_output_options, deliver, prepare_outputs

HELP = "Learn a graph of direct causes and hidden common causes."

_KNOWN = ("hidden", "randomised", "bow_free", "required", "forbidden", "knowledge")
_PASSED = ("method", "columns", "categorical", "resamples", *_KNOWN)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "NAME"}
    arrow: dict[str, Any] = {"nargs": 2, "action": "append", "metavar": ("CAUSE", "EFFECT")}
    parser.add_argument("data", help="a table, or a folder of its parts")
    parser.add_argument("--method", default="structural", help="structural or paper")
    parser.add_argument("--columns", **names, help="to use (default: all)")
    parser.add_argument("--categorical", **names, default=[], help="columns of numbered labels")
    parser.add_argument(
        "--hidden",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="whether columns may share hidden causes",
    )
    parser.add_argument("--randomised", **names, default=[], help="columns set at random")
    parser.add_argument(
        "--bow-free", "--bow_free", action="store_true", help="no pair gets both kinds of edge"
    )
    parser.add_argument("--required", **arrow, default=[], help="an arrow; may be repeated")
    parser.add_argument("--forbidden", **arrow, default=[], help="an arrow; may be repeated")
    parser.add_argument("--knowledge", metavar="FILE", help="a Tetrad knowledge file")
    parser.add_argument(
        "--resamples", type=int, default=0, metavar="N", help="count how often each edge recurs"
    )
    add_executor_option(parser)
    add_config_option(parser)
    add_output_options(parser)
    add_job_options(parser)
    add_table_options(parser, discrete=False)


def run(options: argparse.Namespace) -> None:
    from ...api.discover import discover
    from ...discovery.methods import config_class

    config = config_from(options, lambda: config_class(options.method))
    prepare_outputs(options)
    with executor_from(options) as executor:
        result = discover(
            data_from(options),
            config=config,
            executor=executor,
            **{name: getattr(options, name) for name in _PASSED},
            **table_options(options),
            **job_options(options),
        )
    deliver(result, options)
