"""The emulator catches the faults that it is there to catch."""

import pytest
import torch

from emulator.client import EmulatorFault, installed
from maskedncm_fast._native.cuda import launch


def reverse_blocks(fault):
    source, target = torch.arange(128.0), torch.empty(128)
    launch("faulty", 2, 64, 64 * 4, source, target, fault)
    return target


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_the_toy_kernel_is_clean_without_a_fault(emulators, sanitizer):
    with installed(emulators(sanitizer)):
        assert torch.equal(reverse_blocks(0), torch.arange(128.0).view(2, 64).flip(1).flatten())


@pytest.mark.parametrize(
    ("fault", "sanitizer", "report"),
    [
        pytest.param(1, "address", "heap-buffer-overflow", id="a read past an array"),
        pytest.param(2, "address", "heap-buffer-overflow", id="a read past shared memory"),
        pytest.param(3, "thread", "data race", id="no barrier between a write and a read"),
        pytest.param(4, "thread", "data race", id="no barrier between a read and a write"),
        pytest.param(5, "thread", "data race", id="two blocks write the same place"),
        pytest.param(6, "address", "only some threads", id="a thread skips a barrier"),
        pytest.param(7, "address", "never reached it", id="a lane skips a shuffle"),
    ],
)
def test_a_planted_fault_is_caught(emulators, fault, sanitizer, report):
    with installed(emulators(sanitizer)), pytest.raises(EmulatorFault, match=report):
        reverse_blocks(fault)
