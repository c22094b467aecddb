import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import maskedncm_fast as mf
from maskedncm_fast._core.errors import GraphError


def test_a_chordless_square_is_named_and_gains_one_collider():
    square = mf.as_graph("a -- b -- c -- d -- a\nroot -> a\nroot -> b\nroot -> c\nroot -> d")
    with pytest.raises(GraphError, match=r"a -- b, a -- d, b -- c, c -- d makes.*repair"):
        square.member()
    graph, changes = square.repair()
    assert changes == ("a -- b became b -> a", "a -- d became d -> a")
    assert len(graph.member().edges) == 8


def test_clashing_colliders_change_one_edge():
    assert mf.repair_graph("a -> b -- c <- d").changes == ("b -- c became c -> b",)


def test_each_kind_of_fault_is_listed():
    repair = mf.repair_graph("a -> a\nb -> c -> b\nd <-> e\nf -> g\nf <-> g")
    assert repair.changes == (
        "a -> a was removed",
        "b -> c and c -> b became b -- c",
        "d <-> e became d -- e",
        "f -> g and f <-> g became f -> g",
    )


def is_valid(text):
    try:
        mf.as_graph(text).member()
    except GraphError:
        return False
    return True


@settings(max_examples=150)
@given(st.lists(st.sampled_from([None, "->", "<-", "--"]), min_size=15, max_size=15))
def test_a_repair_is_valid_keeps_the_skeleton_and_has_no_needless_change(marks):
    pairs = list(itertools.combinations("abcdef", 2))

    def text(marks):
        edges = [f"{a} {mark} {b}" for (a, b), mark in zip(pairs, marks, strict=True) if mark]
        return "\n".join([*"abcdef", *edges])

    graph, changes = mf.repair_graph(text(marks))
    signs = dict.fromkeys(graph.undirected, "--") | dict.fromkeys(graph.directed, "->")
    signs |= {(b, a): "<-" for a, b in graph.directed}
    after = [signs.get(pair) for pair in pairs]
    changed = [i for i in range(15) if after[i] != marks[i]]
    assert is_valid(text(after))
    assert [mark is None for mark in after] == [mark is None for mark in marks]
    assert len(changes) == len(changed)
    assert bool(changes) != is_valid(text(marks))
    for i in changed:
        assert not is_valid(text([*after[:i], marks[i], *after[i + 1 :]]))
    assert mf.repair_graph("\n".join(reversed(text(marks).split("\n")))).graph == graph
