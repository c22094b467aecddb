import argparse
import json

from ..effect_options import NAMES, add_effect_options, effect_options
from ..inputs import data_from
from ..options import config_from
from ..outputs import keep, prepare_outputs

HELP = "Estimate the effect of a treatment on an outcome."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_effect_options(parser)
    parser.add_argument("--graph", metavar="FILE", help="adjust for a set that is valid in it")
    parser.add_argument("--by", metavar="NAME", help="give an effect for each of its groups")
    parser.add_argument("--method", default="doubly_robust", help="doubly_robust or paper")
    parser.add_argument("--balance", action="store_true", help="print the covariates' balance")
    parser.add_argument(
        "--sensitivity", action="store_true", help="say what hidden confounding would overturn it"
    )
    parser.add_argument("--benchmark", **NAMES, help="the same, beside these covariates")


def run(options: argparse.Namespace) -> None:
    from ..._core.plain import plain
    from ...api.effect import effect
    from ...effects.methods import method_named

    method = method_named(options.method)
    if all("=" in item for item in options.config):
        options.config = [method.preset, *options.config]
    prepare_outputs(options)
    result = effect(
        data_from(options),
        by=options.by,
        benchmark=options.benchmark,
        method=options.method,
        config=config_from(options, lambda: method.config_class),
        **effect_options(options),
    )
    content, text = result.to_dict(), str(result)
    if result.contrasts is not None and result.has_many_levels:
        text += "\n\n" + result.contrasts.to_string(index=False, float_format="{:.4g}".format)
    if options.balance:
        content["balance"] = plain(result.balance().reset_index())
        text += "\n\n" + result.balance().to_string(float_format="{:.3f}".format)
    if options.sensitivity or options.benchmark is not None:
        content["sensitivity"] = result.sensitivity().to_dict()
        text += f"\n\n{result.sensitivity()}"
    print(json.dumps(content, allow_nan=False) if options.json else text)
    keep(result, options)
