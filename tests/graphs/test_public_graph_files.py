import numpy as np
import pytest

import maskedncm_fast as mf
from maskedncm_fast._core.errors import CyclicGraphError, GraphError
from maskedncm_fast.graphs.network import read_network

# nodes, directed, undirected, bidirected
COUNTS = {
    "graphs/tetrad_cpdag_20nodes.txt": (20, 23, 5, 0),
    "graphs/tetrad_bootstrap.txt": (5, 2, 0, 0),
    "graphs/causallearn_asia_pc_matrix.txt": (8, 2, 4, 0),
    "graphs/dagitty_diabetes_admg.txt": (22, 55, 0, 3),
    "graphs/dagitty_sachs.txt": (11, 20, 0, 0),
    "graphs/bnlearn_cpdag.dot": (6, 4, 1, 0),
    "graphs/lr91.dot": (12, 23, 0, 0),
    "graphs/dowhy_simple.dot": (3, 3, 0, 0),
    "graphs/dowhy_simple.gml": (3, 3, 0, 0),
    "graphs/dowhy_sachs.gml": (11, 19, 0, 0),
    "graphs/bnlearn_modelstring.txt": (20, 25, 0, 0),
    "graphs/asia_adjmat.csv": (8, 8, 0, 0),
    "graphs/pcalg_dag2cpdag_matrix.txt": (30, 295, 7, 0),
    "graphs/napkin.cg": (4, 3, 0, 2),
    "graphs/frontdoor.cg": (3, 2, 0, 1),
    "graphs/bow.cg": (2, 1, 0, 1),
    "graphs/asia_cpdag_bnlearn_arcs.csv": (8, 5, 3, 0),
    "graphs/asia_cpdag_bnlearn_amat.csv": (8, 5, 3, 0),
    "graphs/asia_cpdag_pcalg_style_amat.csv": (8, 5, 3, 0),
    "graphs/asia_cpdag_dagitty.txt": (8, 5, 3, 0),
    "sachs/sachs_consensus_17.adjmat.csv": (11, 17, 0, 0),
    "sachs/sachs_consensus_20.tetrad.txt": (11, 20, 0, 0),
    "networks/barley.bif.gz": (48, 84, 0, 0),
    "networks/child.bif.gz": (20, 25, 0, 0),
    "networks/hepar2.bif.gz": (70, 123, 0, 0),
    "networks/link.bif.gz": (724, 1125, 0, 0),
}
MATRICES = {name: "row_to_column" for name in COUNTS if "mat" in name} | {
    "graphs/causallearn_asia_pc_matrix.txt": "causal_learn",
    "graphs/asia_cpdag_pcalg_style_amat.csv": "column_to_row",
}


@pytest.fixture
def read(public_data):
    return lambda name, **more: mf.read_graph(
        public_data / name, convention=MATRICES.get(name), **more
    )


@pytest.mark.parametrize("name", COUNTS)
def test_a_file_has_its_published_counts(read, name):
    graph = read(name)
    parts = (graph.nodes, graph.directed, graph.undirected, graph.bidirected)
    assert tuple(map(len, parts)) == COUNTS[name]


def test_one_graph_is_the_same_in_every_format(read):
    asia = read("networks/asia.bif.gz")
    assert read("graphs/asia_adjmat.csv") == asia
    for name in COUNTS:
        if "asia_cpdag" in name:
            assert read(name) == asia.cpdag(), name
    assert read("graphs/dagitty_sachs.txt") == read("sachs/sachs_consensus_20.tetrad.txt")
    assert read("networks/sachs.bif.gz") == read("sachs/sachs_consensus_17.adjmat.csv")
    assert read("graphs/dowhy_simple.dot") == read("graphs/dowhy_simple.gml")
    learned = read("graphs/causallearn_asia_pc_matrix.txt", names=asia.nodes)
    assert learned.directed == (("lung", "either"), ("tub", "either"))


@pytest.mark.parametrize("name", MATRICES)
def test_no_matrix_is_guessed(public_data, name):
    with pytest.raises(GraphError, match="--convention"):
        mf.read_graph(public_data / name)


def test_the_pag_and_the_cycle_are_named(read):
    with pytest.raises(GraphError, match=r"PAG.*X3 o-> X4"):
        read("graphs/tetrad_pag_bidirected.txt")
    with pytest.raises(CyclicGraphError, match="PIP2 -> PIP3 -> plcg"):
        read("graphs/sachs_edgelist.csv")


def test_a_cycle_is_repaired_without_losing_an_edge(public_data):
    graph, changes = mf.repair_graph(public_data / "graphs/sachs_edgelist.csv")
    assert len(graph.member().edges) == 18
    assert len(changes) == 1


def test_barleys_tables(public_data):
    network = read_network(public_data / "networks/barley.bif.gz")
    assert len(network.states["sort"]) == 67
    for node, table in network.tables.items():
        family = (*network.parents[node], node)
        assert table.shape == tuple(len(network.states[name]) for name in family)
        np.testing.assert_allclose(table.sum(-1), 1)
