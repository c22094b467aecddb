import itertools
import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import brute_force
import maskedncm_fast as mf
from maskedncm_fast.cli import main

CHAIN = [("a", "b"), ("b", "c"), ("c", "d")]


def rows_of(arcs, seed, targets=(), rows=4000):
    rng, dag, columns = np.random.default_rng(seed), nx.DiGraph(arcs), {}
    for name in nx.topological_sort(dag):
        causes = [columns[parent] for parent in dag.pred[name]]
        risk = 0.15 + 0.7 * np.mean(causes, axis=0) if causes else 0.5
        columns[name] = 1 * (rng.random(rows) < (0.8 if name in targets else risk))
    return pd.DataFrame(columns)


@pytest.mark.parametrize("targets", [["a"], ["d"], ["c"], ["b", "c"], ["c", "d"], []])
@pytest.mark.parametrize("arcs", [CHAIN, [*CHAIN, ("a", "c")]])
def test_the_class_is_every_dag_that_no_table_tells_from_the_truth(arcs, targets):
    """Two DAGs are told apart when the experiment leaves them different skeletons or colliders."""

    def cut(edges):
        return mf.Graph(list("abcd"), [(a, b) for a, b in edges if b not in targets]).cpdag()

    members = brute_force.members(mf.Graph(list("abcd"), arcs).cpdag())
    expected = {frozenset(dag.edges) for dag in members if cut(dag.edges) == cut(arcs)}
    graph = mf.learn_cpdag(rows_of(arcs, 0), experiments=[(targets, rows_of(arcs, 1, targets))])
    assert {frozenset(dag.edges) for dag in brute_force.members(graph)} == expected


def test_sachs(public_data):
    table = pd.read_csv(public_data / "sachs/sachs.interventional.txt", sep="\t")
    parts = dict(list(table.groupby(table.pop("INT"))))
    observed = parts.pop(0)
    experiments = [([table.columns[number - 1]], rows) for number, rows in parts.items()]
    graph = mf.learn_cpdag(observed, experiments=experiments)
    path = public_data / "sachs/sachs_consensus_17.adjmat.csv"
    consensus = mf.read_graph(path, convention="row_to_column")
    assert len(set(consensus.directed) & set(graph.directed)) >= 16
    assert len(graph.directed) + len(graph.undirected) <= 28


def test_the_tables_share_states_bins_and_options():
    data, trial = rows_of(CHAIN, 0), rows_of(CHAIN, 1, ["a"])
    trial, chain = trial[trial["a"] == 1], mf.Graph(list("abcd"), CHAIN)
    assert mf.learn_cpdag(data, experiments=[("a", trial.iloc[:, ::-1].assign(id=3))]) == chain
    assert mf.learn_cpdag(data, experiments=[(["a"], trial)], backend="reference") == chain
    words = [own.map({0: "no", 1: "yes"}.get) for own in (data, trial)]
    assert mf.learn_cpdag(words[0].astype("category"), experiments=[(["a"], words[1])]) == chain
    counted = data.value_counts().reset_index()
    assert mf.learn_cpdag(counted, experiments=[(["a"], trial)], weights="count") == chain
    rng = np.random.default_rng(2)
    blurred = [own.assign(d=own["d"] + rng.random(len(own))) for own in (data, trial)]
    assert mf.learn_cpdag(blurred[0], experiments=[(["a"], blurred[1])], bins={"d": 2}) == chain
    experiments = [(["a"], trial.assign(b=trial["b"].where(trial.index > 100)))]
    with pytest.warns(mf.MaskedNCMWarning, match="dropped"):
        assert mf.learn_cpdag(data, experiments=experiments, missing="drop") == chain
    assert mf.learn_cpdag(data, experiments=[]) == mf.learn_cpdag(data)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("trial_weight", [{}, {"w": 1}, {"w": 1e9}])
def test_each_table_has_its_own_scale_of_sampling_weights(seed, trial_weight):
    arcs = [(b, a) for a, b in CHAIN] if seed % 2 else CHAIN
    weights = np.random.default_rng(10 + seed).uniform(1e4, 3e4, 4000)
    survey, trial = rows_of(arcs, seed).assign(w=weights), rows_of(arcs, 9, ["b"])
    experiments = [(["b"], trial.assign(**trial_weight))]
    graph = mf.learn_cpdag(survey, experiments=experiments, sampling_weights="w")
    assert graph == mf.learn_cpdag(survey.drop(columns="w"), experiments=[(["b"], trial)])


def test_experiments_orient_a_wide_table():
    arcs = [(f"{a}{n}", f"{b}{n}") for n, (a, b) in itertools.product(range(20), CHAIN)]
    experiments = [([name], rows_of(arcs, seed, [name])) for seed, name in [(1, "a0"), (2, "b1")]]
    graph = mf.learn_cpdag(rows_of(arcs, 0), experiments=experiments)
    assert set(arcs[:6]) <= set(graph.directed)
    assert len(set(arcs[6:]) & set(graph.undirected)) > 40


def test_labels_that_differ_between_the_tables_draw_a_warning():
    trial = rows_of(CHAIN, 1, ["a"]).assign(c=lambda rows: rows["c"] + 5)
    with pytest.warns(mf.MaskedNCMWarning, match="experiment 1, 'c' has none of the states"):
        mf.learn_cpdag(rows_of(CHAIN, 0), experiments=[(["a"], trial)])


ROWS = rows_of(CHAIN, 0, rows=50)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"experiments": [(["a"], ROWS), (["dose"], ROWS)]}, "experiment 2: It sets 'dose'"),
        ({"experiments": [(["a"], ROWS.drop(columns="a"))]}, "sets 'a', but its table has no"),
        ({"experiments": [(["a"], ROWS.drop(columns="c"))]}, "experiment 1: .*'c'"),
        ({"experiments": [(["a"], ROWS)], "columns": ["b", "c"]}, "sets 'a'"),
        ({"experiments": [(["a"], ROWS)], "columns": ["a", "z"]}, "'z'"),
        ({"experiments": [(["a"], ROWS[:0])]}, "experiment 1: .*empty"),
        ({"experiments": [(["a"], ROWS)], "weights": np.ones(50)}, "must name a column"),
        ({"experiments": (["a"], ROWS)}, "list of pairs"),
        ({"experiments": [({"a": 1}, ROWS)]}, "list of pairs"),
        ({"experiments": [(ROWS, ["a"])]}, "list of pairs"),
        ({"experiments": ROWS}, "list of pairs"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(mf.InputError, match=message):
        mf.learn_cpdag(ROWS, **options)


@pytest.mark.filterwarnings("ignore:.*dropped")
@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"b": np.nan}, {"missing": "drop"}, "experiment 1: No row is left.*'b'"),
        ({"w": 0}, {"weights": "w"}, "experiment 1: No row is left"),
        ({"w": 0}, {"sampling_weights": "w"}, "experiment 1: No row is left"),
        ({"b": ROWS["b"].where(ROWS.index != 2)}, {}, r"experiment 1: .* row 3\b"),
        ({"w": -1}, {"weights": "w"}, r"experiment 1: .* row 1\b"),
        ({}, {"bins": {"z": 2}}, "^`bins` names 'z'(?!.*table)"),
    ],
)
def test_an_error_names_its_own_table_and_row(change, options, message):
    data = ROWS.assign(w=1)
    with pytest.raises(mf.DataError, match=message):
        mf.learn_cpdag(data, experiments=[(["a"], data.assign(**change))], **options)


def test_the_flag(tmp_path, capsys):
    data, trial = str(tmp_path / "data.csv"), str(tmp_path / "trial.csv")
    rows_of(CHAIN, 0).to_csv(data, index=False)
    rows_of(CHAIN, 1, ["a"]).to_csv(trial, index=False)
    assert main(["learn", data, "--experiments", trial, "a", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == mf.Graph(list("abcd"), CHAIN).to_dict()
    assert main(["learn", data, "--experiments", trial]) == 2
    assert "what was set" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["learn", "bound"])
def test_the_flags_for_a_file_apply_to_its_experiments(command, tmp_path, capsys):
    data, trial, graph = (str(tmp_path / name) for name in ("data.csv", "trial.csv", "graph.txt"))
    mf.Graph(["a", "b"], [("a", "b")], bidirected=[("a", "b")]).write(graph)
    observed, tried = rows_of(CHAIN[:1], 0), rows_of(CHAIN[:1], 1, ["a"]).query("a == 1")
    words = [command, data, "--json", "--experiments", trial]
    asked = ["a=1", "--graph", graph, "--query", "P(b=1 | do(a=1))"]
    words += asked if command == "bound" else ["a"]
    answers = []
    for separator, encoding in [(",", "utf-8"), ("!", "cp037")]:
        observed.to_csv(data, index=False, sep=separator, encoding=encoding)
        tried.to_csv(trial, index=False, sep=separator, encoding=encoding)
        assert main([*words, "--separator", separator, "--encoding", encoding]) == 0
        answer = json.loads(capsys.readouterr().out)
        answers.append((answer["lower"], answer["upper"]) if command == "bound" else answer)
    assert answers[0] == answers[1]
