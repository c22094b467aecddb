import itertools
import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import maskedncm_fast as mf
import sweep
from maskedncm_fast.bounds import preparation
from maskedncm_fast.bounds.attention import method
from maskedncm_fast.data.discrete import counting, counts

pytestmark = pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
KITE = mf.simulate("kite", rows=3000, states=3)
QUERIES = [f"P({y}={s} | do({x}=0))" for y, x in itertools.permutations("WXYZ", 2) for s in (0, 2)]


def as_dicts(results):
    return [result.to_dict() for result in results]


def separately(data, queries=QUERIES, **options):
    return as_dicts(mf.bound(data, KITE.graph, query, **options) for query in queries)


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a: calls.append(1) or original(*a))
    return calls


def test_results_equal_separate_calls_from_one_count(monkeypatch):
    expected = separately(KITE.data)
    passes = count_calls(monkeypatch, preparation, "count_table")
    assert as_dicts(mf.bound_many(KITE.data, KITE.graph, iter(QUERIES))) == expected
    assert len(passes) == 1
    assert mf.bound_many(KITE.data, KITE.graph, []) == []


def test_one_network_serves_every_query(monkeypatch):
    fits = count_calls(monkeypatch, method, "converge")
    found = mf.bound_many(KITE.data, KITE.graph, QUERIES, method="attention")
    assert len(fits) == 1
    for result, exact in zip(found, separately(KITE.data), strict=True):
        assert result.method == "attention"
        assert (result.lower, result.upper) == pytest.approx(
            (exact["lower"], exact["upper"]), abs=0.005
        )


def test_bad_queries_raise_or_keep_their_place():
    graph = mf.Graph([*KITE.graph.nodes, "free"], undirected=KITE.graph.undirected)
    data = KITE.data.assign(free=np.linspace(0, 1, 3000))
    queries = [QUERIES[0], "P(", "P(Y=9 | do(X=0))", "P(free=1 | do(X=0))", QUERIES[1]]
    with pytest.raises(mf.QueryError, match="Query 2: Cannot read"):
        mf.bound_many(data, graph, queries)
    found = mf.bound_many(data, graph, queries, errors="return")
    assert [type(outcome) for outcome in found] == [
        mf.Bounds,
        mf.QueryError,
        mf.QueryError,
        mf.DataError,
        mf.Bounds,
    ]
    with pytest.raises(mf.InputError, match="Did you mean 'method'"):
        mf.bound_many(data, graph, queries, metod="exact")
    with pytest.raises(mf.InputError, match="`executor` cannot be"):
        mf.bound_many(data, graph, queries, executor=4)


def test_each_query_drops_only_the_rows_that_it_would_alone():
    graph = mf.Graph(list("WXYZ"), [("W", "Y"), ("X", "Y"), ("Y", "Z")])
    data = KITE.data.assign(Z=KITE.data.Z.where(KITE.data.Y > 0))
    queries = ["P(Y=1 | do(X=0))", "P(Z=1 | do(X=0))", "P(Y=0 | do(W=0))"]
    found = mf.bound_many(data, graph, queries, missing="drop")
    assert as_dicts(found) == as_dicts(mf.bound(data, graph, q, missing="drop") for q in queries)
    assert found[0].rows == 3000 > found[1].rows


@pytest.fixture
def folder(tmp_path):
    """Files that each show different states, one of them with gaps."""
    data = KITE.data.sort_values(["X", "Y"], ascending=False).astype({"W": float})
    data["X"] = data.X.map({0: "0", 1: "b", 2: "2"})
    data.iloc[:1000:7, data.columns.get_loc("W")] = np.nan
    for part in range(3):
        data.iloc[1000 * part : 1000 * (part + 1)].to_csv(tmp_path / f"{part}.csv", index=False)
    return tmp_path


@pytest.mark.parametrize("missing", ["drop", "state"])
def test_streamed_and_shared_counting_equal_reading_whole(folder, monkeypatch, missing):
    options = {"queries": QUERIES[:4], "missing": missing, "method": "exact"}
    expected = separately(folder, **options)
    with ThreadPoolExecutor(2) as executor:
        assert separately(folder, executor=executor, **options) == expected
    monkeypatch.setattr(counting, "_MOST_BYTES_READ_WHOLE", 0)
    monkeypatch.setattr(counting, "_MOST_UNMERGED", 1)
    assert separately(folder, **options) == expected


def test_a_stream_survives_late_states_and_late_gaps(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    parts = [
        pd.DataFrame(rng.integers(0, top, (4000, 4)), columns=list("abcd")) for top in (3, 300)
    ]
    parts[1]["d"] = parts[1].d.where(parts[1].a > 0)
    for number, part in enumerate(parts):
        part.to_parquet(tmp_path / f"{number}.parquet")
    graph = mf.Graph(list("abcd"), [("a", "c"), ("b", "c"), ("c", "d")])
    expected = mf.bound(pd.concat(parts), graph, "E[c | do(a=1)]", method="exact")
    monkeypatch.setattr(counting, "_MOST_BYTES_READ_WHOLE", 0)
    monkeypatch.setattr(counts, "_MOST_DENSE_CELLS", 100)
    found = mf.bound(tmp_path, graph, "E[c | do(a=1)]", method="exact")
    assert found.to_dict() == expected.to_dict() and list(found.lower_model.unusable) == ["d"]


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_process_pools_work_after_a_native_call(folder, start):
    here = sweep.simulate_and_bound(1)
    expected = as_dicts(mf.bound_many(folder, KITE.graph, QUERIES, missing="drop"))
    with ProcessPoolExecutor(1, multiprocessing.get_context(start)) as pool:
        assert (
            as_dicts(mf.bound_many(folder, KITE.graph, QUERIES, missing="drop", executor=pool))
            == expected
        )
        assert pool.submit(sweep.simulate_and_bound, 1).result(120).to_dict() == here.to_dict()


def test_dask_gives_the_local_results_though_a_worker_is_killed(folder):
    distributed = pytest.importorskip("distributed")
    queries = QUERIES * 6

    class KillsAWorker:
        """Passes tasks to the client, and kills a worker that holds some of them."""

        def __init__(self, client):
            self.client, self.scheduler_info, self.submitted = client, client.scheduler_info, 0
            self.victim = next(iter(client.run(os.getpid).values()))

        def submit(self, *arguments, **options):
            future = self.client.submit(*arguments, **options)
            self.submitted += 1
            if self.submitted == 14:
                os.kill(self.victim, signal.SIGKILL)
            return future

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "silence_logs": 50}
    cluster = distributed.LocalCluster(dashboard_address="127.0.0.1:0", **options)
    with cluster, distributed.Client(cluster) as client:
        executor = KillsAWorker(client)
        found = mf.bound_many(folder, KITE.graph, queries, missing="state", executor=executor)
        assert executor.submitted > 14
        neural = mf.bound_many(
            KITE.data, KITE.graph, QUERIES[:3], method="attention", executor=client
        )
    assert as_dicts(found) == as_dicts(mf.bound_many(folder, KITE.graph, queries, missing="state"))
    assert as_dicts(neural) == as_dicts(
        mf.bound_many(KITE.data, KITE.graph, QUERIES[:3], method="attention")
    )


@pytest.mark.parametrize("missing", ["error", "drop"])
def test_a_doubt_about_labels_reaches_just_the_queries_that_use_them(missing):
    graph = mf.Graph(list("WXYZ"), [("W", "Y"), ("X", "Y"), ("Y", "Z")])
    data = pd.DataFrame(itertools.product([0, 1], [0, 1], [0, 1], ["no", "yes", "Yes"]))
    data = data.set_axis(graph.nodes, axis=1)
    with pytest.warns(mf.MaskedNCMWarning, match="1 of 2 results"):
        found = mf.bound_many(
            data, graph, ["P(Y=1 | do(X=0))", "P(Z=no | do(X=0))"], missing=missing
        )
    assert found[0].warnings == () and "differ only in case" in found[1].warnings[0]
