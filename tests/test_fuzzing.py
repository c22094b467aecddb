"""Mangled text must be read or refused with an InputError, and nothing else.

MASKEDNCM_FUZZ_ROUNDS=100000 pytest tests/test_fuzzing.py looks harder.
"""

import io
import os
import random

import pytest

import maskedncm_fast as mf
from maskedncm_fast._core import limits
from maskedncm_fast.data.sources.frames import read_frame
from maskedncm_fast.data.sources.table_file import ReadLog
from maskedncm_fast.graphs.network import read_network
from maskedncm_fast.inference.query_text import as_query
from sample_texts import BIF, GRAPH_TEXTS

pytestmark = pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")

ROUNDS = int(os.environ.get("MASKEDNCM_FUZZ_ROUNDS", "1500"))
PIECES = [
    *"{}[]()<>=,;:|\"'\\#-@o.!\n\t 01\0é\u00b2\u0663\u2028\u201c\r",
    *("->", "<->", "--", "/*", "//", "1e999", "nan", "-1", "9" * 30, "NA", "do(", "in {", "Total"),
    *("subgraph", "node", "[latent]", "<NODES>", "Graph Edges:", "table", "from,to\n", "&#0;"),
]
QUERIES = [
    "P(y=1 | do(x=0))",
    "P(\"a b\"='c', d in {1, 2.5} | do(x=-1, z=é), w != 3)",
    "E[y | do(x=1)] - P(y >= 4 | do(x=0), v not in {a})",
]
TABLES = [
    'a,b,c\n1,x,0.5\n2,"y, z",1.5\n1,x,\n',
    'Title\n\n"";"a";"b"\n"1";1,5;TRUE\n"2";1.234,5;FALSE\n"3";NA;TRUE\n',
    "a b\nr1 0 1\nr2 1 1\nr3 0 0\n",
]


def mangled(seeds, rounds):
    chance = random.Random(0)
    for _ in range(rounds):
        text = chance.choice(seeds)
        for _ in range(chance.randint(1, 3)):
            start = chance.randint(0, len(text))
            end = start + chance.choice([0, 0, 1, 1, 3, 12, 1000])
            other = chance.choice(seeds)
            middle = [chance.choice(PIECES), "", text[start:end] * 2, other[start : start + 9]]
            text = text[:start] + chance.choices(middle, [4, 2, 1, 1])[0] + text[end:]
        yield text


def outcome(read, text):
    try:
        return read(text)
    except mf.InputError:
        return None
    except Exception as error:
        raise AssertionError(f"{error!r} from {text!r}") from error


def read_graph(text):
    return mf.read_graph(io.StringIO(text), convention="row_to_column")


def test_graph_text():
    seeds = [*GRAPH_TEXTS.values(), BIF, "[a][c|a:b][b]", "0 1 0\n0 0 1\n0 0 0"]
    graphs = [outcome(read_graph, text) for text in mangled(seeds, ROUNDS)]
    assert ROUNDS / 10 < graphs.count(None) < ROUNDS * 0.9
    for graph in filter(None, graphs):
        if text := outcome(mf.Graph.to_text, graph):
            assert read_graph(text) == graph, text


def test_bif_tables():
    for text in mangled([BIF], ROUNDS // 3):
        if network := outcome(read_network, io.StringIO(text)):
            assert all(abs(table.sum(-1) - 1).max() < 1e-12 for table in network.tables.values())


def test_a_query_that_is_read_prints_as_itself():
    for text in mangled(QUERIES, ROUNDS):
        if query := outcome(as_query, text):
            assert as_query(str(query)) == query, text


@pytest.mark.parametrize("state", ["\u201c", "\u22645", "O\u2019Neil"])
def test_typeset_signs_in_a_state_survive_printing(state):
    query = mf.Query({"y": state}, do={"x": 0})
    assert as_query(str(query)) == query


def test_the_kernel_and_pyarrow_agree_on_any_table(tmp_path):
    def read(backend):
        frame = read_frame(tmp_path / "t", log=ReadLog(backend=backend))
        return frame.astype(object).where(frame.notna(), None).to_dict("list")

    for text in mangled(TABLES, ROUNDS // 12):
        (tmp_path / "t").write_bytes(text.encode())
        found = [outcome(lambda _, k=k: read(k), text) for k in (ReadLog().backend, "reference")]
        assert found[0] == found[1], text


LONG = 50_000
# Each of these would take many seconds if a pattern went back over the text.
REPEATS = [
    *('"', '\\"', "<", "[", "{", "/*", " ", "\n", "-", "a", "a ", "1", ",", "(", "'", "#", "` "),
    *("property ", "a -> ", "1,", "Graph ", " dd", " \n", '"a'),
]
OPENINGS = [
    "",
    "digraph {",
    "graph [",
    "network n {",
    "a -> b\n",
    "Graph Nodes:\na;b\nGraph Edges:\na --> b",
]


@pytest.mark.parametrize("opening", OPENINGS)
def test_long_repeats_do_not_stall_a_reader(opening):
    for repeat in REPEATS:
        graph = outcome(read_graph, opening + repeat * (LONG // len(repeat)) + "\x01")
        assert graph is None or len(graph.nodes) <= 3


def test_long_repeats_do_not_stall_the_query_reader():
    for repeat in REPEATS:
        assert outcome(as_query, "P(y" + repeat * (LONG // len(repeat) - 9) + "!") is None


@pytest.mark.parametrize(
    "text",
    [
        "digraph " + "{" * 10**5,
        "graph [" + " a [" * 10**5,
        "a -> " + "b" * (limits.NAME_LENGTH + 1),
        "digraph { {N} -> {N} }".replace("N", " ".join(map(str, range(2000)))),
    ],
    ids=["dot nesting", "gml nesting", "name", "edges"],
)
def test_limits(text):
    with pytest.raises(mf.InputError, match=r"limit|1 to 1,000"):
        read_graph(text)


def test_limits_on_size(monkeypatch):
    monkeypatch.setattr(limits, "NODES", 2)
    with pytest.raises(mf.InputError, match="more than 2 nodes"):
        read_graph("a -> b -> c")
    monkeypatch.setattr(limits, "TEXT_FILE_BYTES", 3)
    with pytest.raises(mf.InputError, match="limit"):
        read_graph("a -> b")
