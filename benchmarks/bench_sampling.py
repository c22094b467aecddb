import numpy as np

import maskedncm_fast as mf
from maskedncm_fast.inference.sampling import ancestral_order


def bench_sampling_against_numpy(compare):
    case = mf.simulate("barley", rows=10**6, min_gap=0)
    model = mf.bound(case.data, case.graph, case.truth.query, method="exact").upper_model
    order, rng = ancestral_order(model.parents, model.nodes), np.random.default_rng(0)
    ones = {
        n: model.mechanisms.table((n, model.parents[n]))[:, 1].astype(np.float32) for n in order
    }

    def in_numpy():
        # In blocks of rows, so that every temporary stays in cache and needs no new pages.
        codes, block = np.empty((len(order), 10**6), np.uint8), 25_000
        for first in range(0, 10**6, block):
            columns = dict(zip(order, codes[:, first : first + block], strict=True))
            for name in order:
                row = np.zeros(block, np.uint8)
                for parent in model.parents[name]:
                    row += row
                    row += columns[parent]
                chances = ones[name].take(row, mode="clip")
                np.less(rng.random(block, np.float32), chances, out=columns[name].view(bool))
        return dict(zip(order, codes, strict=True))

    ours = model.sample(10**6)
    assert all(
        abs(ours[name].mean() - column.mean()) < 0.004 for name, column in in_numpy().items()
    )
    compare(
        "Sampling 10^6 Barley rows from count tables, against vectorised NumPy",
        lambda: model.sample(10**6),
        {"NumPy": in_numpy},
        at_least=10,
    )
