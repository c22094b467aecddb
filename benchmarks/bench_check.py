"""`check` against pgmpy, on the same tests of a published network."""

import pytest

import maskedncm_fast as mf


@pytest.mark.parametrize(("name", "rows"), [("insurance", 5000), ("child", 10**5)])
def bench_check_against_pgmpy(public_data, compare, name, rows):
    ci_tests = pytest.importorskip("pgmpy.ci_tests")
    case = mf.simulate(public_data / f"networks/{name}.bif.gz", rows=rows, tables="network")
    tests = mf.check(case.data, case.graph).tests
    codes = case.data.apply(lambda column: column.factorize()[0])  # outside the timing

    def with_pgmpy(kind, data, chosen=tests):
        test = kind(data, use_cache=False)
        return [test.run_test(a, b, list(given)) for a, b, given, *_ in chosen.values]

    # Without strata there are no sparse cells to allow for, so the two must agree.
    plain = tests[(tests["given"] == ()) & (tests["p_value"] < 0.9)]
    for found, expected in zip(
        plain["p_value"], with_pgmpy(ci_tests.GSq, codes, plain), strict=True
    ):
        assert found == pytest.approx(expected[1], abs=0.1)
    compare(
        f"`check` on {rows:,} rows of {name.title()}, {len(tests)} tests",
        lambda: mf.check(case.data, case.graph),
        {
            "pgmpy's G test": lambda: with_pgmpy(ci_tests.GSq, codes),
            "its chi-squared test": lambda: with_pgmpy(ci_tests.ChiSquare, codes),
        },
        at_least=20,
        rounds=3,
        warm_up=False,
    )
