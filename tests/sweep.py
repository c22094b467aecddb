"""What a user might map over a process pool. A spawned worker has to be able to import it."""

import maskedncm_fast as mf
from threads import two_threads


def simulate_and_bound(seed):
    case = mf.simulate("square", rows=300_000, seed=seed)
    with two_threads():
        return mf.bound(case.data, case.graph, case.truth.query, method="attention", seed=seed)
