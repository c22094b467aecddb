import argparse

from ..inputs import add_table_options, data_from, table_options
from ..learning_options import add_knowledge_options, knowledge_options
from ..options import add_config_option, add_job_options, config_from, job_options
from ..outputs import add_output_options, deliver, prepare_outputs

HELP = "Learn an equivalence class from a table of discrete columns."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help="a table of discrete columns")
    parser.add_argument("--score", help="arc_bic (the default), bic or bdeu")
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
        config=config_from(options, lambda: CpdagConfig),
        **knowledge_options(options),
        **table_options(options),
        **job_options(options),
    )
    deliver(graph, options)
