"""Draws each row's state of some variables from their conditional tables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import _native
from .._core.backend import ChosenBackend
from .._core.ragged import ragged
from ..reference.draw_states import draw_states as reference_draw_states


class Draw(NamedTuple):
    """One variable to draw. It and its parents are numbered as in the codes."""

    child: int
    stream: int
    parents: list[int]
    strides: list[int]
    cumulative: np.ndarray


def empty_codes(variables: int, rows: int, kind: type, backend: ChosenBackend) -> np.ndarray:
    codes: np.ndarray = np.empty((variables, rows), kind)
    if backend == "native":
        _native.call("claim_pages", codes.view(np.uint8))
    return codes


def draw_states(
    codes: np.ndarray,
    draws: Sequence[Draw],
    chosen: np.ndarray | None,
    seed: int,
    backend: ChosenBackend,
) -> None:
    """Fill in `codes`. For a single draw, `chosen` may give the row of its table for each row."""
    if backend == "reference":
        for child, stream, own, steps, table in draws:
            at = np.array(steps, np.int64) @ codes[own] if chosen is None else chosen
            codes[child] = reference_draw_states(table, at, seed, stream)
        return
    children, streams, parents, strides, tables = zip(*draws, strict=True)
    described = np.array([children, [table.shape[1] for table in tables], streams], np.int64)
    where = *ragged(parents), ragged(strides)[1], chosen
    offsets = np.cumsum([0, *(table.size for table in tables)], dtype=np.int64)
    cumulative = np.concatenate(tables, axis=None)
    _native.call(
        "draw_states", codes, codes.shape[1], *described, *where, offsets, cumulative, seed
    )
