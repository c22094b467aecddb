import argparse

from ..effect_options import add_effect_options, effect_options
from ..inputs import data_from
from ..options import config_from
from ..outputs import deliver, prepare_outputs

HELP = "Estimate a treatment's effect in each DAG of a class, and their range."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_effect_options(parser)
    parser.add_argument("--graph", required=True, metavar="FILE", help="the class, such as a CPDAG")


def run(options: argparse.Namespace) -> None:
    from ...api.effect_range import effect_range
    from ...effects.config import EffectConfig

    prepare_outputs(options)
    config = config_from(options, lambda: EffectConfig)
    deliver(effect_range(data_from(options), config=config, **effect_options(options)), options)
