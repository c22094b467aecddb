import io
import itertools
import pickle

import numpy as np
import pytest

import brute_force
import maskedncm_fast as mf

CHAIN = mf.Graph(["a", "b", "c", "d"], undirected=[("a", "b"), ("b", "c"), ("c", "d")])
TETRAD = """/knowledge
// what came first
addtemporal

1* age sex
2- "blood pressure" x*
4 y

forbiddirect
x1 x2
requiredirect
age x1
forbiddengroup
age sex
y x2
"""


def test_exactly_the_agreeing_members_are_left():
    rng, contradictions = np.random.default_rng(0), 0
    for _ in range(200):
        graph = brute_force.random_class(rng, 5)
        required, forbidden, tiers = brute_force.random_knowledge(rng, graph)
        want = brute_force.agreeing(brute_force.members(graph), required, forbidden, tiers)
        try:
            got = mf.Knowledge(required=required, forbidden=forbidden, tiers=tiers).apply(graph)
        except mf.KnowledgeError:
            contradictions += 1
            assert not want
        else:
            arcs = [{frozenset(d.edges) for d in own} for own in (brute_force.members(got), want)]
            assert arcs[0] == arcs[1]
    assert 20 < contradictions < 150


@pytest.mark.parametrize(
    ("knowledge", "message"),
    [
        (
            {"required": [("a", "b"), ("d", "c")]},
            "d -> c is required, but every member in which a -> b is required has c -> d",
        ),
        ({"required": [("a", "c")]}, "no edge between them"),
        ({"forbidden": [("a", "b"), ("b", "a")]}, "joins a and b"),
        ({"required": [("b", "a")], "tiers": [["a"], ["b"]]}, "a is in an earlier tier than b"),
        ({"required": [("a", "b")], "forbidden": [("a", "b")]}, "contradicts itself"),
        ({"required": [("a", "b"), ("b", "c"), ("c", "a")]}, "cycle a -> b -> c -> a"),
        ({"tiers": [["a"], ["*"]]}, "'a' in two tiers"),
        ({"tiers": [["a", "b"]], "forbidden_within": [0]}, "within the tier"),
        ({"tiers": [["a"], [], ["b"]], "next_tier_only": [0]}, "only the next tier"),
        ({"tiers": [["A"]]}, "Did you mean 'a'"),
        ({"tiers": ["a", "b"]}, "Each tier is a list"),
        ({"required": ("a", "b")}, "Each arc in `required` is a list"),
        ({"required": [("a", "a")]}, "two variables"),
        ({"tiers": [["a"]], "forbidden_within": [1]}, "Count them from 0"),
    ],
)
def test_a_contradiction_is_named(knowledge, message):
    with pytest.raises(mf.KnowledgeError, match=message):
        mf.Knowledge(**knowledge).apply(CHAIN)


def test_a_star_matches_any_text():
    known = mf.Knowledge(forbidden=[("*", "b")]).apply(CHAIN)
    assert known.directed == (("b", "a"), ("b", "c"), ("c", "d"))


@pytest.mark.parametrize(
    "resaved",
    [
        str.encode,
        lambda text: text.replace("\n", " \r\n").encode("utf-16"),
        lambda text: text.replace("age sex", "age,\tsex").replace("x1 x2", "x1 --> x2").encode(),
        lambda text: text.replace("/knowledge", "").replace("addtemporal", "AddTemporal").encode(),
    ],
)
def test_a_tetrad_file(resaved):
    assert mf.read_knowledge(io.BytesIO(resaved(TETRAD))) == mf.Knowledge(
        required=[("age", "x1")],
        forbidden=[("x1", "x2"), *itertools.product(["age", "sex"], ["y", "x2"])],
        tiers=[["age", "sex"], ["blood pressure", "x*"], [], ["y"]],
        forbidden_within=[0],
        next_tier_only=[1],
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a -> b", "Line 1, 'a -> b', is in no section"),
        ("/knowledge\naddtemporal\nage sex", "Line 3.* not a tier"),
        ("/knowledge\nrequiredirect\na b c", "Line 3.* not an arc"),
        ("requiredirect\na b\nforbiddirekt\nb c", "Line 3.* not an arc"),
        ("requiredgroup\na b\nforbiddirect\nb c", "needs a second line"),
    ],
)
def test_a_bad_file(tmp_path, text, message):
    (tmp_path / "known.txt").write_text(text)
    with pytest.raises(mf.KnowledgeError, match=f"known.txt: .*{message}"):
        mf.read_knowledge(tmp_path / "known.txt")


def test_knowledge_can_be_kept(tmp_path):
    knowledge = mf.read_knowledge(io.StringIO(TETRAD))
    knowledge.save(tmp_path / "known.mf")
    assert mf.load(tmp_path / "known.mf") == knowledge == pickle.loads(pickle.dumps(knowledge))
    assert mf.Knowledge(**knowledge.to_dict()) == knowledge
