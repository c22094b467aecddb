"""`check` against pgmpy, on the same tests."""

from itertools import product

import pytest

import maskedncm_fast as mf


@pytest.mark.parametrize(
    ("name", "rows"),
    [*product(["binary Barley", "Alarm"], [5000, 10**5]), ("Alarm", 10**6)],
)
def bench_check_against_pgmpy(request, compare, name, rows):
    ci_tests = pytest.importorskip("pgmpy.ci_tests")
    if name == "Alarm":
        path = request.getfixturevalue("public_data") / "networks/alarm.bif.gz"
        case = mf.simulate(path, rows=rows, tables="network")
    else:
        case = mf.simulate("barley", rows=rows, min_gap=0)
    tests = mf.check(case.data, case.graph).tests

    def with_pgmpy(kind, chosen):
        test = kind(case.data, use_cache=False)
        return [test.run_test(a, b, list(given))[1] for a, b, given, *_ in chosen.values]

    # With nothing given, the two differ only by their corrections for small counts.
    plain = tests[tests["given"].map(len) == 0]
    gaps = abs(plain["p_value"] - with_pgmpy(ci_tests.GSq, plain))
    assert gaps.median() < 0.05
    compare(
        f"`check` on {rows:,} rows of {name}, {len(tests):,} tests",
        lambda: mf.check(case.data, case.graph),
        {"pgmpy": lambda: with_pgmpy(ci_tests.ChiSquare, tests)},  # its quickest test
        at_least=20,
        rounds=1 if rows > 10**5 else 3,
        warm_up=False,
    )
