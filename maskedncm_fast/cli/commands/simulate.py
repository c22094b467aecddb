import argparse
import json
import sys
from pathlib import Path
from typing import Any

from ..options import add_job_options, job_options, print_result
from ..outputs import input_files

HELP = "Write a simulated data set, with its graph and its truth."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name",
        help="barley, chain, clique, square, kite, bow, instrument, frontdoor, napkin, fc, "
        "'er(d,e,m)', or a graph file",
    )
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--query", metavar="TEXT", help="the query whose true bounds are wanted")
    parser.add_argument("--states", type=int, default=2, help="of each variable")
    parser.add_argument("--dimensions", type=int, default=1, help="of variables outside the query")
    parser.add_argument("--min-gap", type=float, default=0.1, help="between the true bounds")
    parser.add_argument("--tables", default="regional", help="'network' takes the file's own")
    parser.add_argument("--variant", default="bump", help="of ER: bump, mix or published")
    parser.add_argument("--bow-free", action="store_true", help="ER confounds no pair with an arc")
    add_job_options(parser)


def run(options: argparse.Namespace) -> None:
    from ...api.simulate import simulate
    from ...reports.report import prepare_folder

    names = ("rows", "query", "states", "dimensions", "min_gap", "tables", "variant", "bow_free")
    own = {name: getattr(options, name) for name in names}
    simulation = simulate(options.name, **own, **job_options(options))
    written = _write(simulation, prepare_folder(options.out), input_files(options))
    print_result(simulation, options)
    print(f"Wrote {', '.join(written)} in {options.out}", file=sys.stderr)


def _write(simulation: Any, folder: Path, inputs: list[Path]) -> list[str]:
    import pyarrow as pa
    from pyarrow import csv

    from ..._core.delimited import defuse
    from ..._core.files import atomic_write, write_text
    from ...graphs.convert import write_graph
    from ...reports.report import may_write

    rows = simulation.data.rename(columns=defuse)
    with atomic_write(folder / "data.csv") as file:
        csv.write_csv(pa.Table.from_pandas(rows, preserve_index=False), file)
    graphs = {"graph.txt": simulation.graph, "true_graph.txt": simulation.truth.graph}
    graphs = {n: g for n, g in graphs.items() if g is not None and may_write(folder / n, inputs)}
    for name, graph in graphs.items():
        write_graph(graph, folder / name)
    write_text(folder / "truth.json", json.dumps(simulation.to_dict()["truth"]) + "\n")
    return ["data.csv", *graphs, "truth.json"]
