"""Rearranges a valuation's schedule for a GPU: into waves of steps that can run at once."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._valuation.plan import EVALUATE


class Waves:
    """Tables for csrc/cuda/synchronous_valuation.cu, made from the fields of a `Schedule`.

    A task is a variable in a wave. It has one step at most under each mask, so the blocks of one
    launch never add to the same variable's gradients.

    spans           For each wave, its first task and how many it has.
    task_variables  [tasks]
    task_steps      [G, tasks]: the step under each mask, or -1.
    inputs          [inputs, 3], cut by `input_offsets` [n + 1]: what each first layer reads, as
                    (its column in the weights, the parent or -1 for noise, the parent's place).
    edge_rows       Beside `sources`: the rows in which a step leaves each parent's gradient. There
                    are `edge_row_count`, since a row is used again once it has been gathered.
    readers         [edges, 2], cut by `reader_offsets` [steps + 1]: who reads each step, as (the
                    edge row, the reader's variable).
    """

    def __init__(self, schedule: Any, noise_width: int) -> None:
        self._device = schedule.steps.device
        self._steps = schedule.steps.tolist()
        self._sources = schedule.sources.tolist()
        columns, parents = schedule.columns.tolist(), schedule.parents.tolist()
        self._widths = [end - begin for begin, end in pairwise(columns)]
        self._parents = [parents[a:b] for a, b in pairwise(schedule.parent_offsets.tolist())]
        self.widest = max(self._widths)
        self._describe_inputs(columns, noise_width)

        self._edge_rows = [-1] * len(self._sources)
        self._readers: list[list[tuple[int, int]]] = [[] for _ in self._steps]
        self.edge_row_count = 0
        worlds = [self._arrange(range(*span)) for span in pairwise(schedule.step_offsets.tolist())]
        tasks = sorted({task for world in worlds for task in world})
        sizes = np.bincount(np.array([wave for wave, _ in tasks], np.int64)).tolist()
        self.spans = list(zip([0, *accumulate(sizes)], sizes, strict=False))
        self.task_variables = self._table([variable for _, variable in tasks])
        self.task_steps = self._table([[world.get(task, -1) for task in tasks] for world in worlds])
        self.edge_rows = self._table(self._edge_rows)
        self.reader_offsets = self._table([0, *accumulate(map(len, self._readers))])
        self.readers = self._table(list(chain.from_iterable(self._readers)))
        del self._steps, self._sources, self._edge_rows, self._readers

    def _table(self, values: Any) -> Tensor:
        return torch.from_numpy(np.array(values, np.int32)).to(self._device)

    def _describe_inputs(self, columns: list[int], noise_width: int) -> None:
        noise = [(columns[-1] + i, -1, 0) for i in range(noise_width)]
        inputs = [
            [(c, p, place) for place, p in enumerate(parents) for c in range(*columns[p : p + 2])]
            + noise
            for parents in self._parents
        ]
        self.input_offsets = self._table([0, *accumulate(map(len, inputs))])
        self.inputs = self._table(list(chain.from_iterable(inputs))).view(-1, 3)
        # The variable that each column, input and parent in the plan belongs to.
        variables = np.arange(len(inputs))
        self.column_owners = self._table(variables.repeat(self._widths))
        self.input_owners = self._table(variables.repeat([len(own) for own in inputs]))
        self.children = self._table(variables.repeat([len(own) for own in self._parents]))

    def _edges_into(self, step: int) -> Iterator[tuple[int, int]]:
        """(place in `sources`, trace row) for each parent that a step reads."""
        variable, action, _, first = self._steps[step]
        for place in range(first, first + len(self._parents[variable]) * (action == EVALUATE)):
            if self._sources[place] >= 0:
                yield place, self._sources[place]

    def _arrange(self, steps: range) -> dict[tuple[int, int], int]:
        """One mask's step for each (wave, variable), each as early as it can be."""
        step_at_row = {self._steps[step][2]: step for step in steps}
        wave_of: dict[int, int] = {}
        latest: dict[int, int] = {}
        members = defaultdict(list)
        for step in steps:
            variable = self._steps[step][0]
            before = [wave_of[step_at_row[row]] for _, row in self._edges_into(step)]
            wave = wave_of[step] = latest[variable] = 1 + max([latest.get(variable, -1), *before])
            members[wave].append(step)

        free: dict[int, list[int]] = defaultdict(list)  # by width
        used = 0
        for wave in sorted(members, reverse=True):
            for step in members[wave]:
                for place, row in self._edges_into(step):
                    parent = step_at_row[row]
                    width = self._widths[self._steps[parent][0]]
                    if not free[width]:
                        free[width].append(used)
                        used += width
                    self._edge_rows[place] = free[width].pop()
                    self._readers[parent].append((self._edge_rows[place], self._steps[step][0]))
            for step in members[wave]:
                free[self._widths[self._steps[step][0]]] += [row for row, _ in self._readers[step]]
        self.edge_row_count = max(self.edge_row_count, used)
        return {(wave, self._steps[step][0]): step for step, wave in wave_of.items()}
