"""The vertices of a program's polytope, in the few directions that a query can tell apart."""

import numpy as np

from .config import Deadline, TooLargeError
from .program import Program

_FLAT = 1e-9
_MOST_DIMENSIONS = 6
_MOST_FACETS = 3000


def row_space(matrix: np.ndarray) -> np.ndarray:
    """An orthonormal basis, in rows."""
    if not matrix.any():
        return matrix[:0]
    _, sizes, directions = np.linalg.svd(matrix, full_matrices=False)
    return directions[sizes > 1e-11 * sizes[0]]


def projected_vertices(program: Program, directions: np.ndarray, deadline: Deadline) -> np.ndarray:
    """Points whose hull is the program's whole projection onto the orthonormal `directions`."""

    def furthest(direction: np.ndarray) -> np.ndarray:
        deadline.check()
        optimum = program.minimise(-direction, deadline)
        if optimum.point is None or not optimum.is_attained:
            raise TooLargeError
        return optimum.point

    # A hull needs full dimension, so first find the projection's affine span. What has no width
    # along a random direction has none at all.
    rng = np.random.default_rng(0)
    points, span = [furthest(np.zeros(directions.shape[1]))], directions[:0]
    while len(span) < len(directions):
        probe = rng.normal(size=len(directions)) @ directions
        probe -= (span @ probe) @ span
        ends = [furthest(probe), furthest(-probe)]
        if (ends[0] - ends[1]) @ probe < _FLAT * np.linalg.norm(probe):
            break
        if len(span) == _MOST_DIMENSIONS:
            raise TooLargeError
        points = points + ends if len(span) else ends
        across = (directions @ (ends[0] - ends[1])) @ directions
        across -= (span @ across) @ span
        span = np.vstack([span, across / np.linalg.norm(across)])
    if len(span) <= 1:
        return np.array(points)

    from scipy.spatial import ConvexHull, QhullError  # only now, as it is slow to import

    confirmed = set[bytes]()
    while True:
        try:
            hull = ConvexHull(np.array(points) @ span.T)
        except QhullError:
            raise TooLargeError from None
        points = [points[vertex] for vertex in hull.vertices]
        count = len(points)
        for facet in hull.equations:
            if (key := (facet.round(9) + 0.0).tobytes()) in confirmed:
                continue
            normal = facet[:-1] @ span
            # A point that was found in this round may already show that this is no true facet.
            if any(normal @ point + facet[-1] > 10 * _FLAT for point in points[count:]):
                continue
            point = furthest(normal)
            if normal @ point + facet[-1] > 10 * _FLAT:
                points.append(point)
            else:
                confirmed.add(key)
        if len(points) == count:
            return np.array(points)
        if len(hull.equations) > _MOST_FACETS:
            raise TooLargeError
