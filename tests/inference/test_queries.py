import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import maskedncm_fast as mf
from maskedncm_fast.inference.query_text import as_query
from maskedncm_fast.inference.states import state_code


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("P(y=1 | do(x=0))", mf.Query({"y": 1}, do={"x": np.int64(0)})),
        ("P( y == 1|do(a=0),do(b=-1.5) )", mf.Query({"y": 1}, do={"a": 0, "b": -1.5})),
        ("P('my y'=\"1\" | do(x=low))", mf.Query({"my y": "1"}, do={"x": "low"})),
        ("P(\u201cmy y\u201d=1 \u2223 do(x=0))", mf.Query({"my y": 1}, do={"x": 0})),
        ("P(y in {4, 5} | do(x=0), z=1)", mf.Query({"y": {5, 4}}, do={"x": 0}, given={"z": 1})),
        ("P(y=1 | do=1, do(in=0))", mf.Query({"y": 1}, do={"in": 0}, given={"do": 1})),
        ("E[y|do(x=1)]-E[y|do(x=0)]", mf.Query("y", do={"x": 1}) - mf.Query("y", do={"x": 0})),
        ("P(y=a/b)/P(y=c)", mf.Query({"y": "a/b"}) / mf.Query({"y": "c"})),
    ],
)
def test_text_and_objects_state_the_same_queries(text, query):
    assert as_query(text) == query


@given(st.text(), st.text() | st.integers() | st.floats(allow_nan=False, allow_infinity=False))
def test_any_name_and_state_survive_printing(name, state):
    query = mf.Query({name: state}, do={name + "x": state})
    assert as_query(str(query)) == query


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected P"),
        ("P(y | do(x=0))", "'=' and a state after 'y'"),
        ("P(y=1 | do(x=0)", "expected '\\)'"),
        ("P(y=1 | do(x=0, x=1))", "'x' twice"),
        ("P(y=1 | do(y=0))", "'y' is both an outcome and intervened on"),
        ("P(y=1 | do(x=0), x=1)", "'x' is both a condition"),
        ("P(y=1) - P(y=0) - P(y=2)", "difference of two"),
        ("P(y=1) / P(y=0) - P(y=2)", "ratio of two"),
        ("P(y=1) / 2", "expected P"),
    ],
)
def test_bad_queries_name_their_fault(text, message):
    with pytest.raises(mf.QueryError, match=message):
        as_query(text)


@pytest.mark.parametrize("states", [[0, 1], [0.0, 1.0], ["0", "1"], ["0.0", "1.0"], [False, True]])
@pytest.mark.parametrize("wanted", [1, 1.0, "1", True])
def test_a_state_matches_by_value(states, wanted):
    assert state_code("y", wanted, pd.Index(states)) == 1


def test_states_that_share_a_value_are_told_apart_or_refused():
    assert [state_code("y", s, pd.Index([1, "1"])) for s in (1, "1")] == [0, 1]
    assert [state_code("y", s, pd.Index(["01", "1", "1.0"])) for s in ("01", 1, 1.0)] == [0, 1, 2]
    assert state_code("y", 0.1, pd.Index(np.float32([0, 0.1]))) == 1
    assert state_code("y", 2**60 + 1, pd.Index([2**60, 2**60 + 1])) == 1
    with pytest.raises(mf.QueryError, match="could be any of"):
        state_code("y", 1, pd.Index(["01", "1.0"]))


def test_states_and_names_may_come_straight_from_a_table():
    assert mf.Query({"y": np.float32(0.1)}) == as_query("P(y=0.1)")
    assert mf.Query({"y": pd.Series([1, 0])}) == as_query("P(y in {0, 1})")
    assert mf.Query(2, do={0: np.array(1)}) == as_query("E[2 | do(0=1)]")
    with pytest.raises(mf.QueryError, match="cannot be a state"):
        mf.Query({"y": [[0]]})
