"""Many queries, many nodes and many rows."""

import itertools
import statistics
from functools import partial

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import bounding_cases
import harness
import maskedncm_fast as mf

pytestmark = pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")


@pytest.fixture(scope="module")
def barley():
    return mf.simulate("barley", rows=10**6)


def barley_queries(case, count):
    """Distinct queries, each about a variable and one of its possible causes."""
    drawn = case.graph.to_networkx()
    varied = {name for name in drawn if case.data[name].nunique() == 2}
    pairs = [(x, y) for y in sorted(varied) for x in sorted(nx.ancestors(drawn, y) & varied)]
    settings = list(itertools.product(pairs, (0, 1)))
    chosen = np.random.default_rng(0).permutation(len(settings))[:count]
    return [f"P({y}=1 | do({x}={state}))" for (x, y), state in map(settings.__getitem__, chosen)]


def bench_bound_many_against_separate_calls(barley, compare):
    queries, arguments = barley_queries(barley, 500), (barley.data, barley.graph)
    found = {}

    def together():
        found["together"] = [
            (b.lower, b.upper) for b in mf.bound_many(*arguments, queries, method="exact")
        ]

    def apart():
        results = (mf.bound(*arguments, query, method="exact") for query in queries)
        found["apart"] = [(b.lower, b.upper) for b in results]

    measure = "500 exact Barley queries through `bound_many` against separate calls, 10^6 rows"
    compare(measure, together, {"separate": apart}, at_least=10, rounds=2, warm_up=False)
    assert found["together"] == found["apart"]


@pytest.mark.parametrize("what", ["rows", "nodes", "queries"])
def bench_ten_times_the_work(barley, benchmark, what):
    def job(scale):
        if what == "queries":
            queries = barley_queries(barley, 100 * scale)
            return lambda: mf.bound_many(barley.data, barley.graph, queries, method="exact")
        if what == "rows":
            data, query = mf.simulate("barley", rows=10**6 * scale).data, barley.truth.query
            return lambda: mf.bound(data, barley.graph, query, method="exact")
        data, chain = bounding_cases.chain(500 * scale, 10_000)
        return lambda: mf.bound(data, chain, f"P(v{500 * scale - 1}=1 | do(v1=0))", method="exact")

    # Equal work in each round, and means rather than medians, so that each side pays its share of
    # Python's rare full collections.
    baseline = {"ten": partial(harness.seconds_of, job(1), 10)}
    harness.interleave(benchmark, job(10), baseline, 9)
    own = benchmark.stats.stats.mean
    small = statistics.mean(benchmark.extra_info["baseline_seconds"]["ten"]) / 10
    start = {"rows": "10^6", "nodes": "a chain of 500", "queries": "100"}[what]
    harness.report(
        f"Ten times the {what}, from {start}: the time",
        own / small,
        at_most=12,
        unit="x",
        detail=f"{harness.duration(small)} to {harness.duration(own)}",
    )


@pytest.mark.parametrize("method", ["exact", "attention"])
def bench_policy_on_a_long_chain(method):
    data, chain = bounding_cases.chain(1000, 20_000)
    errors, seconds = [], []
    for x, y in ((500, 503), (0, 2), (990, 986)):
        arguments = (data, chain, f"P(v{y}=1 | do(v{x}=1))")
        found, took = harness.timed(mf.bound, *arguments, method=method, search="policy")
        exact = mf.bound(*arguments, method="exact")
        errors += [abs(found.lower - exact.lower), abs(found.upper - exact.upper)]
        seconds.append(took)
    measure = (
        f'Policy search on a 1,000-node chain, `"{method}"`, against enumeration: largest error'
    )
    detail = f"3 queries, up to {harness.duration(max(seconds))} each"
    harness.report(measure, max(errors), at_most=0.01, detail=detail)


def report_large_graph(label, data, graph, query):
    exact, counted = harness.timed(mf.bound, data, graph, query, method="exact")
    network, trained = harness.timed(mf.bound, data, graph, query, method="attention")
    gap = max(abs(exact.lower - network.lower), abs(exact.upper - network.upper))
    detail = f'{exact.search}; `"attention"` takes {harness.duration(trained)}, {gap:.4f} apart'
    harness.report(f'{label}, {len(data):,} rows: `"exact"`', counted, unit=" s", detail=detail)


def deepest_query(case):
    """About the variable with most ancestors, and a near one, with uncertain parents if any has."""
    dag = case.truth.graph.to_networkx()
    outcome = max(dag, key=lambda node: len(nx.ancestors(dag, node)))
    uncertain = set(itertools.chain(*case.graph.undirected))
    steps = nx.shortest_path_length(dag.reverse(), outcome)
    target = max(nx.ancestors(dag, outcome), key=lambda n: (n in uncertain, -steps[n], n))
    return mf.Query(
        {outcome: case.data[outcome].mode()[0]}, do={target: case.data[target].mode()[0]}
    )


@pytest.mark.parametrize("name", ["barley", "andes", "pigs", "link"])
def bench_published_networks(public_data, name):
    case = mf.simulate(public_data / f"networks/{name}.bif.gz", rows=10**5, tables="network")
    query = "P(protein=x_12_0 | do(sort=Brewster))" if name == "barley" else deepest_query(case)
    label = f"{name.title()} with its own states ({len(case.graph.nodes)} nodes)"
    report_large_graph(label, case.data, case.graph, query)


def bench_sparse_class():
    case = mf.simulate(bounding_cases.sparse_class(5000), rows=10_000)
    cause, effect = case.graph.undirected[0]
    report_large_graph(
        "A sparse class of 5,000 nodes", case.data, case.graph, f"P({effect}=1 | do({cause}=1))"
    )


def bench_clique():
    report_large_graph("A 25-clique", *bounding_cases.clique(25, 10_000), "P(v20=1 | do(v10=1))")


def bench_streamed_parquet(barley, tmp_path):
    path, table = tmp_path / "barley.parquet", pa.Table.from_pandas(barley.data.astype(np.int64))
    with parquet.ParquetWriter(path, table.schema) as writer:
        for _ in range(10):
            writer.write_table(table)
    arguments = (barley.graph, barley.truth.query)
    streamed, seconds = harness.timed(mf.bound, path, *arguments)
    assert streamed.upper == pytest.approx(mf.bound(barley.data, *arguments).upper, abs=1e-12)
    peak = harness.peak_megabytes(
        "import pyarrow.parquet; case = mf.simulate('barley', rows=1); mf.bound",
        f"mf.bound({str(path)!r}, case.graph, case.truth.query)",
    )
    measure = "10^7 rows of 48 columns from Parquet: peak memory above the imports"
    harness.report(measure, peak, at_most=400, unit=" MB", detail=f"in {harness.duration(seconds)}")
