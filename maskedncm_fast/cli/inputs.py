"""Flags for reading a table and a graph, which several commands share."""

import argparse
import csv
from collections.abc import Callable
from typing import Any

from .._core.errors import InputError, warn

_FILE_OPTIONS = ("separator", "decimal", "encoding", "sheet", "header", "keep")


def add_table_options(parser: argparse.ArgumentParser, *, discrete: bool) -> None:
    group = parser.add_argument_group("the table")
    add_names_option(group)
    group.add_argument("--weights", metavar="COLUMN", help="how many times each row was seen")
    group.add_argument(
        "--missing",
        choices=("error", "drop", "state") if discrete else ("error", "drop"),
        default="error",
        help="what to do about missing values",
    )
    group.add_argument(
        "--na-values",
        "--na_values",
        nargs="+",
        action="extend",
        metavar="CODE",
        help="codes that mean missing, such as -9, or COLUMN=CODE",
    )
    if discrete:
        group.add_argument(
            "--bins",
            nargs="+",
            action="extend",
            metavar="N",
            help="bins for the continuous columns, or COLUMN=N, or COLUMN=EDGE,EDGE,EDGE",
        )
    group = parser.add_argument_group("the table's file, where its content leaves a doubt")
    group.add_argument("--separator", metavar="CHARACTER", help="or tab, or space")
    group.add_argument("--decimal", metavar="MARK", help="a point or a comma")
    group.add_argument("--encoding")
    group.add_argument("--sheet", metavar="NAME", help="of an Excel workbook")
    group.add_argument("--header", type=int, metavar="ROW", help="counted from 1; 0 for none")
    group.add_argument(
        "--keep", nargs="+", default=(), metavar="WORD", help="words such as NA that are states"
    )


def add_names_option(parser: Any) -> None:
    parser.add_argument(
        "--names",
        nargs="+",
        metavar="A,B",
        help="in column order, for a table with no header or a graph with only numbered nodes",
    )


def add_vectors_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vectors",
        action="append",
        nargs="+",
        metavar=("NODE", "COLUMN"),
        help="a node and the columns that it owns; may be repeated",
    )


def vectors_from(options: argparse.Namespace) -> dict[str, list[str]]:
    return {node: columns for node, *columns in options.vectors or ()}


def add_graph_options(parser: argparse.ArgumentParser, *, repair: bool = True) -> None:
    group = parser.add_argument_group("the graph")
    group.add_argument(
        "--convention",
        choices=("row_to_column", "column_to_row", "causal_learn"),
        help="which way the edges of an adjacency matrix point",
    )
    group.add_argument("--threshold", type=float, help="weights up to this size are not edges")
    if repair:
        group.add_argument(
            "--repair", action="store_true", help="make the graph a valid class, and say how"
        )


def data_from(options: argparse.Namespace) -> Any:
    from ..data.sources.table_file import TableFile

    return TableFile(options.data, **{name: getattr(options, name) for name in _FILE_OPTIONS})


def table_options(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords of a job that `add_table_options` has flags for."""
    found = {
        "weights": options.weights,
        "missing": options.missing,
        "na_values": _by_column("--na-values", options.na_values, _cells),
    }
    if "bins" in options:
        found["bins"] = _by_column("--bins", options.bins, _numbers)
        if isinstance(found["bins"], dict):
            found["bins"] = {name: _alone(numbers) for name, numbers in found["bins"].items()}
        elif found["bins"]:
            found["bins"] = _alone(found["bins"])
    return {**found, "names": names_from(options)}


def names_from(options: argparse.Namespace) -> list[str] | None:
    return options.names and (
        _cells(options.names[0]) if len(options.names) == 1 else options.names
    )


def graph_from(options: argparse.Namespace) -> Any:
    """The Graph that `--graph` names, or None. Each change that `--repair` makes is a warning."""
    from ..graphs.convert import repair_graph
    from ..graphs.formats import blaming
    from ..graphs.graph import graph_of
    from ..graphs.job_input import draft_for

    if options.graph is None:
        return None
    data = getattr(options, "data", None)
    draft = draft_for(
        data, options.graph, names_from(options), options.convention, options.threshold
    )
    if not getattr(options, "repair", False):
        with blaming(options.graph):
            return graph_of(draft)
    graph, changes = repair_graph(draft)
    for change in changes:
        warn(f"To repair the graph, {change}.")
    return graph


def _by_column(flag: str, items: list[str] | None, parse: Callable[[str], list[Any]]) -> Any:
    if not items:
        return None
    if not any("=" in item for item in items):
        return [value for item in items for value in parse(item)]
    found: dict[str, list[Any]] = {}
    for item in items:
        name, equals, text = item.rpartition("=")
        if not equals:
            raise InputError(f"{flag} names a column for some values but not for {item!r}. Add it.")
        found.setdefault(name, []).extend(parse(text))
    return found


def _cells(text: str) -> list[str]:
    return [
        cell.strip() for row in csv.reader(text.splitlines(), skipinitialspace=True) for cell in row
    ]


def _numbers(text: str) -> list[Any]:
    try:
        return [int(cell) if cell.isdecimal() else float(cell) for cell in _cells(text)]
    except ValueError:
        raise InputError(f"--bins takes numbers, not {text!r}.") from None


def _alone(numbers: list[Any]) -> Any:
    return numbers[0] if len(numbers) == 1 else numbers
