import argparse
import json

from ..._core.digits import readable
from ..learning_options import show_learned_graph
from ..outputs import keep
from .bound import add_bound_options, bound_arguments

HELP = "Rank the undirected edges by how far knowing their direction would narrow a query's range."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--query", required=True, metavar="TEXT", help="as in 'P(y=1 | do(x=0))'")
    add_bound_options(parser)


def run(options: argparse.Namespace) -> None:
    from ..._core.delimited import to_csv
    from ..._core.files import write_text
    from ..._core.plain import plain
    from ...api.bound import bound

    with bound_arguments(options) as (data, graph, own):
        result = bound(data, graph, options.query, **own)
    edges = result.rank_edges()
    show_learned_graph(result, options)
    if options.json:
        print(json.dumps({**result.to_dict(), "ranked_edges": plain(edges)}, allow_nan=False))
    else:
        table = edges.to_string(index=False, float_format=readable)
        print(f"{result}\n\n{table if len(edges) else 'The class has no undirected edge.'}")
    keep(result, options)
    if options.out:
        rows = [list(edges.columns), *edges.itertuples(index=False, name=None)]
        write_text(options.out / "ranked_edges.csv", to_csv(rows))
