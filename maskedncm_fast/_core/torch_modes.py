"""Keeps a caller's torch modes out of a job."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def plain_torch(device: str | torch.device) -> Iterator[None]:
    """Inference mode would stop training, and autocast would change the answer."""
    with torch.inference_mode(False), torch.autocast(torch.device(device).type, enabled=False):
        yield
