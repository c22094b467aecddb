"""A program written against the latest release still runs."""

import json

import pytest

from released.interface import SNAPSHOT, describe

THEN = json.loads(SNAPSHOT.read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(scope="module")
def now():
    return describe()


def broken_calls(then, now, may_retune=False):
    """What a call that suited the parameters `then` could trip over `now`."""
    current = {name: (place, kind, default) for place, (name, kind, default) in enumerate(now)}
    for place, (name, kind, default) in enumerate(then):
        if name not in current:
            yield f"{name} is gone"
            continue
        new_place, new_kind, new_default = current.pop(name)
        if kind in POSITIONAL and (new_place != place or new_kind != kind):
            yield f"{name} has moved"
        if default not in (None, new_default) and not (may_retune and new_default):
            yield f"{name} has another default"
    for name, (_, kind, default) in current.items():
        if default is None and not kind.startswith("VAR_"):
            yield f"{name} is new and has no default"


def test_every_name_is_still_there(now):
    assert sorted(THEN["names"].keys() - now["names"].keys()) == []


def test_every_call_still_fits(now):
    broken = [
        f"{name}: {fault}"
        for name, then in THEN["names"].items()
        for fault in broken_calls(then, now["names"].get(name, then), name.endswith("Config"))
    ]
    assert broken == []


def test_every_flag_still_works(now):
    for flag, then in THEN["flags"].items():
        current = now["flags"][flag]
        assert (current["values"], current["default"]) == (then["values"], then["default"]), flag
        assert current["required"] <= then["required"], flag
        if current["choices"]:
            assert set(then["choices"] or ["any"]) <= set(current["choices"]), flag


def test_no_released_command_needs_a_new_flag(now):
    commands = {flag.split()[0] for flag in THEN["flags"]}
    added = {flag: own for flag, own in now["flags"].items() if flag not in THEN["flags"]}
    assert [f for f, own in added.items() if own["required"] and f.split()[0] in commands] == []


@pytest.mark.parametrize(
    ("changed", "fault"),
    [
        ([["a", POSITIONAL[1], None]], "b is gone"),
        ([["b", POSITIONAL[1], "1"], ["a", POSITIONAL[1], None]], "a has moved"),
        ([["a", POSITIONAL[1], None], ["b", POSITIONAL[1], "2"]], "b has another default"),
        ([["a", POSITIONAL[1], None], ["c", "KEYWORD_ONLY", None]], "c is new and has no default"),
    ],
)
def test_a_break_is_noticed(changed, fault):
    assert fault in broken_calls([["a", POSITIONAL[1], None], ["b", POSITIONAL[1], "1"]], changed)
