"""Draws rows from a DAG and its mechanisms."""

import zlib
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from ..data.discrete.contingency import group_rows
from ..data.discrete.counts import strides_of
from ..kernels.draw_states import Draw, draw_states, empty_codes
from .mechanisms import Dag, Mechanisms

# Bounds a native call's memory and the wait for Ctrl-C. Sixteen comparisons count as one cell.
_MOST_WAITING_CELLS = 2**23


def ancestral_order(dag: Dag, nodes: Iterable[str], cut: Collection[str] = ()) -> list[str]:
    """`nodes` and their ancestors, parents first, once the arrows into `cut` are removed."""
    order: list[str] = []
    entered = set()
    stack = [(node, False) for node in sorted(nodes, reverse=True)]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            order.append(node)
        elif node not in entered:
            entered.add(node)
            stack.append((node, True))
            if node not in cut:
                stack += [(parent, False) for parent in dag[node] if parent not in entered]
    return order


def sample_codes(
    mechanisms: Mechanisms,
    dag: Dag,
    order: list[str],
    do: Mapping[str, int],
    rows: int,
    seed: int,
    guessed: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Codes for the variables in `order`. Marks in `guessed` the rows that rest on a guess.

    A variable's noise depends on its name and the seed alone, so interventions share it.
    """
    sizes = mechanisms.sizes
    line = {name: position for position, name in enumerate(order)}
    is_wide = any(sizes[name] > 256 for name in order)
    codes = empty_codes(len(order), rows, np.uint16 if is_wide else np.uint8, mechanisms.backend)
    families = [(name, dag[name]) for name in order if name not in do]
    most_cells = min(mechanisms.most_cells, max(4096, 4 * rows))
    mechanisms.prepare(f for f in families if mechanisms.cells(f) <= most_cells)
    for name in do.keys() & line.keys():
        codes[line[name]] = do[name]
    waiting: list[Draw] = []
    waiting_cells = 0

    def draw_waiting(chosen: np.ndarray | None = None) -> None:
        nonlocal waiting_cells
        if waiting:
            draw_states(codes, waiting, chosen, seed, mechanisms.backend)
        waiting.clear()
        waiting_cells = 0

    for family in families if rows else ():
        child, parents = family
        parent_lines, parent_sizes = [line[p] for p in parents], [sizes[p] for p in parents]
        chosen, strides = None, strides_of(parent_sizes)
        if mechanisms.cells(family) <= most_cells:
            table, unseen = mechanisms.table(family), mechanisms.unseen(family)
            if guessed is not None and unseen is not None:
                draw_waiting()
                chosen = np.array(strides, np.int64) @ codes[parent_lines]
        else:
            draw_waiting()
            chosen, examples = group_rows([codes[i] for i in parent_lines], parent_sizes, rows)
            table, unseen = mechanisms.look_up(family, codes[parent_lines][:, examples])
        if guessed is not None and unseen is not None:
            guessed |= unseen[chosen]
        where = (parent_lines, strides) if chosen is None else ([], [])
        waiting.append(Draw(line[child], _stream(child), *where, _cumulative(table)))
        waiting_cells += table.size + rows * table.shape[1] // 16
        if chosen is not None or waiting_cells > _MOST_WAITING_CELLS:
            draw_waiting(chosen)
    draw_waiting()
    return dict(zip(order, codes, strict=True))


def _stream(name: str) -> int:
    encoded = name.encode(errors="surrogatepass")
    return zlib.crc32(encoded) << 30 ^ zlib.adler32(encoded)


def _cumulative(table: np.ndarray) -> np.ndarray:
    totals = table.cumsum(axis=1)
    # Dividing makes the last possible state end at exactly 1, so an impossible one is never drawn.
    return (totals / totals[:, -1:]).astype(np.float32)
