"""The host side of each CUDA kernel: its limits, scratch memory and launch geometry.

Scratch comes from torch's allocator, and nothing here waits for the device once a plan is made.
"""


def blocks_for(count: int, each: int) -> int:
    return -(-count // each)
