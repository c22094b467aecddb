import subprocess
import sys

import harness
import maskedncm_fast as mf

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
