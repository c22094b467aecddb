import math
from collections.abc import Sequence

import numpy as np
from scipy.special import gammaln

from .count_cells import count_cells


def score_subsets(
    codes: np.ndarray,
    sizes: Sequence[int],
    weights: np.ndarray,
    base: Sequence[int],
    extras: Sequence[int],
    costs: tuple[float, float, float],
) -> np.ndarray:
    """[1 + extras, 2^base]: the score of each subset of `base`, alone and then with each extra.

    Bit i of a subset says whether it keeps base[i]. A family's score is that of its variables, less
    that of its parents. `costs` is the prior's weight, and the prices of a cell and of an
    occupied one.
    """
    prior, cell_cost, occupied_cost = costs
    scores = np.empty((1 + len(extras), 2 ** len(base)))
    for line, extra in enumerate([[], *([column] for column in extras)]):
        group = [*base, *extra]
        table = count_cells(codes, sizes, [group], weights)[0].reshape([sizes[c] for c in group])
        for kept in range(2 ** len(base)):
            counts = np.ravel(table.sum(tuple(i for i in range(len(base)) if not kept >> i & 1)))
            seen, share = counts[counts > 0], prior / counts.size
            terms = gammaln(seen + share) - math.lgamma(share) if prior else seen * np.log(seen)
            scores[line, kept] = terms.sum() - cell_cost * counts.size - occupied_cost * seen.size
    return scores
