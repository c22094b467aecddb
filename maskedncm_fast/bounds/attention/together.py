"""Runs several fits side by side, so that one launch on a GPU serves them all.

A fit is a generator. It yields what it needs from a kernel, and is sent the result.
"""

from collections.abc import Generator, Sequence
from typing import Any, TypeVar

import numpy as np

from ..._core.progress import progress_bar
from ..._core.run import Run
from ...kernels.attention import attention_probabilities, attention_steps
from ...kernels.attention_inputs import Prediction, Steps

T = TypeVar("T")
Task = Generator[Steps | Prediction, np.ndarray, T]


def run_together(tasks: Sequence[Task[T]], run: Run) -> list[T]:
    """What each task returns. It is the same as if the task had run alone."""
    results: dict[int, T] = {}
    replies: dict[int, Any] = dict.fromkeys(range(len(tasks)))
    steps: dict[int, Steps] = {}
    with progress_bar("Training", None, run.progress) as bar:
        while replies:
            predictions: dict[int, Prediction] = {}
            for number, reply in replies.items():
                try:
                    request = tasks[number].send(reply)
                except StopIteration as stop:
                    results[number] = stop.value
                    continue
                if isinstance(request, Steps):
                    steps[number] = request
                else:
                    predictions[number] = request
            # Steps take longest, so they wait until every unfinished task has some to take.
            if predictions:
                found = attention_probabilities(list(predictions.values()), run)
                replies = dict(zip(predictions, found, strict=True))
            else:
                found = attention_steps(list(steps.values()), run) if steps else []
                replies, steps = dict(zip(steps, found, strict=True)), {}
                bar.update(sum(map(len, found)))
    return [results[number] for number in range(len(tasks))]
