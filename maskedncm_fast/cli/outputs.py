"""The flags that keep a command's result on disk."""

import argparse
import sys
from pathlib import Path
from typing import Any

from .options import print_result


def add_output_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="write the JSON, pictures and an HTML report"
    )
    parser.add_argument("--save", type=Path, metavar="FILE", help="save the result, for mf.load")


def prepare_outputs(options: argparse.Namespace) -> None:
    """Make the folders now, so that a wrong path does not cost the whole run."""
    from ..api.report import prepare_folder

    for folder in options.out, options.save and options.save.parent:
        if folder:
            prepare_folder(folder)


def deliver(result: Any, options: argparse.Namespace) -> None:
    """Print the result, and write what the flags ask for."""
    print_result(result, options)
    keep(result, options)


def keep(result: Any, options: argparse.Namespace) -> None:
    if options.save:
        result.save(options.save)
    if options.out:
        written = ", ".join(path.name for path in result.report(options.out))
        print(f"Wrote {written} in {options.out}", file=sys.stderr)
