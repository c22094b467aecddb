"""Runs attention jobs in whichever release Python finds, for attention_targets.py.

Each line of input describes a job, and each line of output says how it went.
"""

import json
import sys
import time
import warnings

import maskedncm_fast as mf
from maskedncm_fast import _native

BARLEY_QUERY = "P(protein=x10_0_10_5 | do(sort=Abelone, saatid=x_26_3))"
CLOCK = getattr(time, sys.argv[1])


def run(network, rows, seed, method="attention", config=None):
    """`network` is a name, or the path of Barley's file."""
    own_states = {"tables": "network", "query": BARLEY_QUERY} if ".bif" in network else {}
    case = mf.simulate(network, rows=rows, seed=seed, **own_states)
    options = {"method": method, "config": config and mf.AttentionConfig(**config)}
    call, in_steps = _native.call, []

    def timed_call(kernel, *arguments):
        start, result = CLOCK(), call(kernel, *arguments)
        in_steps.append((CLOCK() - start) * (kernel == "attention_steps"))
        return result

    _native.call, start = timed_call, CLOCK()
    found = mf.bound(case.data, case.graph, case.truth.query, **options)
    _native.call, seconds = call, CLOCK() - start
    steps = len(found.history.get("loss", ()))
    return {
        "seconds": seconds,
        "steps": steps,
        "seconds_a_step": sum(in_steps) / max(steps, 1),
        "ends": [found.lower, found.upper],
        "error": max(abs(found.lower - case.truth.lower), abs(found.upper - case.truth.upper)),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", mf.MaskedNCMWarning)
    for line in sys.stdin:
        print(json.dumps(run(**json.loads(line))), flush=True)
