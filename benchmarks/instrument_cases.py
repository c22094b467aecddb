"""Binary instruments of several strengths, and their ranges by `linprog` on the 16 listed types."""

import numpy as np
import pandas as pd
from scipy.optimize import linprog

GRAPH, EFFECT = "z -> x -> y; x <-> y", "P(y=1 | do(x=1)) - P(y=1 | do(x=0))"
COMPLIERS = {"strong": 0.6, "weak": 0.05, "useless": 0.0}

# A type is x under z=0 and z=1, and then y under x=0 and x=1.
_TYPES = np.indices([2] * 4).reshape(4, -1)
_CELLS = np.array(
    [(_TYPES[z] == x) & (_TYPES[2 + x] == y) for z, x, y in np.ndindex(2, 2, 2)], float
)
_EFFECTS = _TYPES[3] - _TYPES[2]


def distribution(compliers):
    """Over the cells of (z, x, y)."""
    takers = np.array([0.55 * (1 - compliers), compliers, 0, 0.45 * (1 - compliers)])
    responses = [[0.5, 0.2, 0.1, 0.2], [0.3, 0.4, 0.1, 0.2], [0.25] * 4, [0.2, 0.3, 0.1, 0.4]]
    return _CELLS @ (takers[:, None] * responses).ravel() / 2


def table(counts):
    return pd.DataFrame(np.ndindex(2, 2, 2), columns=list("zxy")).assign(n=counts)


def linprog_range(counts):
    shares = counts.reshape(2, 4) / counts.reshape(2, 4).sum(axis=1, keepdims=True)
    solved = [linprog(sign * _EFFECTS, A_eq=_CELLS, b_eq=shares.ravel()) for sign in (1, -1)]
    return (solved[0].fun, -solved[1].fun) if solved[0].success else (np.nan, np.nan)
