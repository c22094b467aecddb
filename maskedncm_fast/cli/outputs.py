"""The flags that keep a command's result on disk."""

import argparse
import os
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
    from ..reports.report import prepare_folder

    for folder in options.out, options.save and options.save.parent:
        if folder:
            prepare_folder(folder)


def deliver(result: Any, options: argparse.Namespace) -> None:
    """Print the result, and write what the flags ask for."""
    print_result(result, options)
    keep(result, options)


def keep(result: Any, options: argparse.Namespace) -> None:
    from ..reports.report import write_report

    if options.save:
        result.save(options.save)
    if options.out:
        paths = write_report(result, options.out, input_files(options))
        print(f"Wrote {', '.join(path.name for path in paths)} in {options.out}", file=sys.stderr)


def input_files(options: argparse.Namespace) -> list[Path]:
    given = [getattr(options, name, None) for name in ("data", "graph", "knowledge", "name")]
    given += [path for path, *_ in getattr(options, "experiments", None) or ()]
    paths = (os.path.expanduser(path) for path in given if path)
    return [Path(path) for path in paths if os.path.isfile(path)]
