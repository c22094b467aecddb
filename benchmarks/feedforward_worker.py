"""Runs feed-forward jobs in whichever release Python finds, for feedforward_targets.py."""

import json
import sys
import warnings
from contextlib import nullcontext
from unittest.mock import patch

import maskedncm_fast as mf
from attention_worker import BARLEY_QUERY, CLOCK


def without_the_fused_step():
    """The same search and tables, with the release's steps through autograd."""
    from maskedncm_fast.bounds.feedforward import training

    return patch.object(training, "FusedFeedForwardTrainer", training.TorchFeedForwardTrainer)


def run(network, rows, seed, fused=True):
    """`network` is a name, or the path of Barley's file."""
    own_states = {"tables": "network", "query": BARLEY_QUERY} if ".bif" in network else {}
    case = mf.simulate(network, rows=rows, seed=seed, **own_states)
    with nullcontext() if fused else without_the_fused_step():
        start = CLOCK()
        found = mf.bound(case.data, case.graph, case.truth.query, method="feedforward")
        seconds = CLOCK() - start
    return {
        "seconds": seconds,
        "steps": len(found.history["loss"]),
        "error": max(abs(found.lower - case.truth.lower), abs(found.upper - case.truth.upper)),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", mf.MaskedNCMWarning)
    for line in sys.stdin:
        print(json.dumps(run(**json.loads(line))), flush=True)
