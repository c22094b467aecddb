"""Draws rows from a DAG and its mechanisms."""

import zlib
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from .. import _native
from .._core.backend import ChosenBackend
from ..data.contingency import group_rows
from ..data.counts import strides_of
from ..reference.draw_states import draw_states
from .mechanisms import Dag, Family, Mechanisms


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
    codes = np.empty((len(order), rows), np.uint16 if is_wide else np.uint8)
    families = [(name, dag[name]) for name in order if name not in do]
    most_cells = min(mechanisms.most_cells, max(4096, 4 * rows))
    mechanisms.prepare(f for f in families if mechanisms.cells(f) <= most_cells)
    for name in do.keys() & line.keys():
        codes[line[name]] = do[name]
    for family in families if rows else ():
        child, parents = family
        parent_lines, parent_sizes = [line[p] for p in parents], [sizes[p] for p in parents]
        chosen, strides = None, strides_of(parent_sizes)
        if mechanisms.cells(family) <= most_cells:
            table, unseen = mechanisms.table(family), mechanisms.unseen(family)
            if mechanisms.backend == "reference" or (guessed is not None and unseen is not None):
                chosen = np.array(strides, np.int64) @ codes[parent_lines]
        else:
            chosen, examples = group_rows([codes[i] for i in parent_lines], parent_sizes, rows)
            table, unseen = mechanisms.look_up(family, codes[parent_lines][:, examples])
        if guessed is not None and unseen is not None:
            guessed |= unseen[chosen]
        where = (parent_lines, strides) if chosen is None else ([], [])
        _draw(codes, line[child], where, chosen, table, seed, _stream(family), mechanisms.backend)
    return dict(zip(order, codes, strict=True))


def _stream(family: Family) -> int:
    name = family[0].encode(errors="surrogatepass")
    return zlib.crc32(name) << 30 ^ zlib.adler32(name)


def _draw(
    codes: np.ndarray,
    child: int,
    where: tuple[list[int], list[int]],
    chosen: np.ndarray | None,
    table: np.ndarray,
    seed: int,
    stream: int,
    backend: ChosenBackend,
) -> None:
    totals = np.cumsum(table, axis=1)
    # Dividing makes the last possible state end at exactly 1, so an impossible one is never drawn.
    cumulative = np.ascontiguousarray(totals / totals[:, -1:], np.float32)
    if backend == "reference":
        assert chosen is not None
        codes[child] = draw_states(cumulative, chosen, seed, stream)
        return
    parents, strides = np.array(where, np.int64)
    table_arguments = (chosen, cumulative, table.shape[1], seed, stream)
    _native.call("draw_states", codes, codes.shape[1], child, parents, strides, *table_arguments)
