"""The only importer of the compiled modules."""

from .cpu import call, instruction_set, instruction_sets, obstacle, resolve_backend, thread_count

__all__ = [
    "call",
    "instruction_set",
    "instruction_sets",
    "obstacle",
    "resolve_backend",
    "thread_count",
]
