import argparse
import json
import time

from ..options import add_job_options, job_options

HELP = "Simulate Barley, and bound the paper's query with the attention model."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, default=10**6)
    add_job_options(parser)


def run(options: argparse.Namespace) -> None:
    from ...api.bound import bound
    from ...api.simulate import simulate

    shared = job_options(options)
    barley = simulate("barley", rows=options.rows, **shared)
    truth, results, seconds = barley.truth, {}, {}
    assert truth.query and barley.graph
    for method in ("attention", "exact"):
        start = time.perf_counter()
        results[method] = bound(barley.data, barley.graph, truth.query, method=method, **shared)
        seconds[method] = time.perf_counter() - start

    if options.json:
        found = {method: result.to_dict() for method, result in results.items()}
        known = {"lower": truth.lower, "upper": truth.upper}
        summary = {**found["attention"], "exact": found["exact"], "truth": known}
        print(json.dumps({**summary, "seconds": seconds}))
        return
    print(
        f"Barley: {len(barley.graph.nodes)} variables of two states, "
        f"{len(barley.graph.undirected)} edges of unknown direction, {options.rows:,} simulated "
        f"rows\n{truth.query}\n\n"
        f"{'':18}lower   upper\n{'true bounds':18}{truth.lower:.4f}  {truth.upper:.4f}"
    )
    for method, label in (("attention", "attention E-NCM"), ("exact", "count tables")):
        result = results[method]
        ran = f"{seconds[method]:.2f} s, {result.backend}"
        print(f"{label:18}{result.lower:.4f}  {result.upper:.4f}  ({ran})")
