"""The regression gate's verdicts, on checkouts whose workloads report made-up times."""

import importlib
from contextlib import contextmanager
from pathlib import Path

import pytest


@pytest.fixture
def gate(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benchmarks" / "gate")
    return importlib.import_module("comparison")


@pytest.fixture
def compare(gate, monkeypatch):
    """Each checkout is a dict of its workloads' seconds, or of functions that give them."""

    def run(pins=lambda name: "pin", planted=None, unused=(), **checkouts):
        @contextmanager
        def worker_in(checkout):
            times = {n: own() if callable(own) else own for n, own in checkouts[checkout].items()}

            def ask(request, name=None, turn=0, slowdown=1):
                if request == "describe":
                    return {"processor": "any", "names": list(times), "unused": list(unused)}
                return times[name] * slowdown

            yield ask

        monkeypatch.setattr(gate, "worker_in", worker_in)
        return gate.Comparison("now", pins, planted=planted)

    return run


def test_a_slowdown_fails_and_is_named(compare):
    (fault,) = compare(pin={"a": 1, "b": 1}, now={"a": 1.1, "b": 1.5}).faults()
    assert "slower: b." in fault


def test_a_planted_slowdown_fails(compare):
    assert compare(pin={"a": 1}, now={"a": 1}, planted="a").above(1.25) == ["a"]


def test_one_slow_process_does_not_fail(compare):
    times = iter([1.6, 1, 1, 1, 1])
    assert list(compare(pin={"a": 1}, now={"a": lambda: next(times)}).faults()) == []


def test_a_workload_that_the_pin_lacks_is_new(compare):
    comparison = compare(pin={"a": 1}, now={"a": 1, "b": 9})
    assert list(comparison.faults()) == []
    assert str(comparison).splitlines()[-1].split() == ["b", "new"]


def test_comparing_nothing_fails(compare):
    (fault,) = compare(pin={"a": 1}, now={"b": 1}).faults()
    assert "Nothing was compared" in fault


def test_a_kernel_without_a_workload_fails(compare):
    (fault,) = compare(pin={"a": 1}, now={"a": 1}, unused=["mmd"]).faults()
    assert "No workload calls mmd" in fault


def test_one_workload_can_have_a_later_pin(compare):
    checkouts = {"pin": {"a": 1, "b": 1}, "later": {"a": 2, "b": 2}, "now": {"a": 2, "b": 2}}
    assert compare({"a": "pin", "b": "later"}.get, **checkouts).above(1.25) == ["a"]


def test_a_pin_that_cannot_be_built_is_an_error(gate, isa):
    with pytest.raises(gate.GateError, match="0000000 cannot be built"):
        importlib.import_module("pin").built_checkout("0000000")
