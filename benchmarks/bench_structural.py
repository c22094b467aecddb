import subprocess
import sys
from pathlib import Path

import pytest

import harness
import maskedncm_fast as mf
from discovery_cases import CASES, distance
from discovery_methods import by_flop

# Run apart, so that the peak is this job's own. It prints seconds, and megabytes above the input.
_LARGE_RUN = """
import sys, time, warnings
import maskedncm_fast as mf

def megabytes(field):
    line = next(line for line in open("/proc/self/status") if line.startswith(field))
    return int(line.split()[1]) / 1000

warnings.simplefilter("ignore")
simulation = mf.simulate("er(30,45,12)", rows=int(sys.argv[1]), bow_free=True)
discover, before = mf.discover, megabytes("VmRSS")
start = time.perf_counter()
found = discover(simulation.data).graph
seconds = time.perf_counter() - start
assert len({*found.directed} ^ {*simulation.truth.graph.directed}) <= 9
print(seconds, megabytes("VmHWM") - before)
"""
_WIDE_RUN = """
import resource, time, warnings
import maskedncm_fast as mf
from discovery_cases import CASES, distance

warnings.simplefilter("ignore")
table, truth = CASES["300 columns"](500)
errors = distance(mf.discover(table).graph, truth)
print(errors, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000, time.process_time())
"""


def bench_discover_against_the_reference(compare):
    simulation = mf.simulate("er(12,50,10)", rows=4000, seed=100)
    truth = {*simulation.truth.graph.directed}

    def run(backend):
        assert len({*mf.discover(simulation.data, backend=backend).graph.directed} ^ truth) <= 10

    run("native")
    compare(
        '`discover` on ER(12,50,10), 4,000 rows, against `backend="reference"`',
        lambda: run("native"),
        {"reference": lambda: run("reference")},
        at_least=20,
        rounds=2,
        warm_up=False,
    )


def bench_discover_on_many_rows():
    (small, _), (large, memory) = (
        map(float, subprocess.check_output([sys.executable, "-c", _LARGE_RUN, str(rows)]).split())
        for rows in (10**5, 10**6)
    )
    times = f"{harness.duration(small)} and {harness.duration(large)}"
    measure = "`discover` on 30 variables: time for 10^6 rows over that for 10^5"
    harness.report(measure, large / small, at_most=12, unit="x", detail=times)
    measure = "`discover` on 10^6 rows of 30 variables: peak memory above the input"
    harness.report(measure, memory, at_most=300, unit=" MB")


def bench_discover_against_flop(compare):
    pytest.importorskip("flopsearch")
    table, truth = CASES["Linear Gaussian, 50 nodes"](500)
    assert distance(mf.discover(table).graph, truth) <= 3
    compare(
        "`discover` on a linear Gaussian graph of 50 nodes and 200 arcs, against FLOP",
        lambda: mf.discover(table),
        {"FLOP": lambda: by_flop(table, 0)},
        at_least=0.5,
        rounds=3,
        warm_up=False,
    )


def bench_discover_on_many_columns():
    folder = Path(__file__).parent
    output = subprocess.check_output([sys.executable, "-c", _WIDE_RUN], cwd=folder)
    errors, megabytes, seconds = map(float, output.split())
    measure = "`discover` on 300 columns, 5,000 rows and 300 arcs"
    harness.report(f"{measure}: SHD", errors, at_most=30, detail=harness.duration(seconds))
    harness.report(f"{measure}: peak memory", megabytes, at_most=1000, unit=" MB")
