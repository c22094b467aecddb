import argparse
import json

from ..options import add_json_option

HELP = "Show which kernels this installation runs."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_option(parser)


def run(options: argparse.Namespace) -> None:
    import torch

    from ... import __version__, _native
    from ..._native import cuda

    obstacle = cuda.obstacle()
    facts = {
        "version": __version__,
        "torch": str(torch.__version__),
        "backend": "reference" if _native.obstacle() else "native",
        "native_absent_because": _native.obstacle(),
        "isa": _native.instruction_set(),
        "isas": _native.instruction_sets(),
        "threads": _native.thread_count(),
        "cuda_built": cuda.is_built(),
        "cuda_available": obstacle is None,
        "cuda_absent_because": obstacle,
        "cuda_devices": None if obstacle else cuda.device_names(),
    }
    if options.json:
        print(json.dumps(facts))
        return
    for name, value in facts.items():
        if value is not None:
            print(f"{name}: {', '.join(value) if isinstance(value, list) else value}")
