"""The regression gate: fails when a kernel or job is slower than in a pinned earlier commit.

It builds that commit beside the checkout, and times the two turn by turn on one thread.
"""

import argparse
import functools
import sys

from comparison import Comparison
from pin import PIN, PIN_BY_WORKLOAD, ROOT, GateError, built_checkout


def passes(comparison):
    print(comparison, flush=True)
    return not any(comparison.faults())


def self_test(pins):
    """Runs the gate 20 times as it is, and 10 times with one workload slowed by half."""
    clean = [Comparison(ROOT, pins) for _ in range(20)]
    passed, names = sum(map(passes, clean)), sorted(clean[0].turns)
    slowed = [names[trial * len(names) // 10] for trial in range(10)]
    caught = sum(not passes(Comparison(ROOT, pins, [name], name)) for name in slowed)
    print(f"Passed {passed} of 20 clean runs, and caught {caught} of 10 planted slowdowns.")
    return passed == 20 and caught == 10


def main():
    parser = argparse.ArgumentParser(prog="python benchmarks/gate", description=__doc__)
    parser.add_argument("names", nargs="*", help="only these workloads")
    parser.add_argument("--against", metavar="COMMIT", help="compare with this, not the pin")
    parser.add_argument("--plant", metavar="NAME", help="make one workload take 1.5x its time")
    parser.add_argument("--self-test", action="store_true", help=self_test.__doc__)
    options = parser.parse_args()
    build = functools.cache(built_checkout)

    def pins(workload):
        return build(options.against or PIN_BY_WORKLOAD.get(workload, PIN))

    try:
        if options.self_test:
            return 0 if self_test(pins) else 1
        return 0 if passes(Comparison(ROOT, pins, options.names, options.plant)) else 1
    except GateError as error:
        return f"error: {error}"


sys.exit(main())
