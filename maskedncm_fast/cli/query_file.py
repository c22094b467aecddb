"""`maskedncm bound --queries`: one JSON line for each query, in a run that can be resumed."""

import argparse
import csv
import hashlib
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import takewhile
from pathlib import Path
from typing import IO, Any

from .._core.delimited import find_header, name_key, split_rows
from .._core.errors import InputError, QueryError, listing
from .._core.files import read_text, tidy, write_text

Verdict = tuple[str | None, list[str]]  # a query's error, or its warnings

RESULTS, RUN = "results.jsonl", "run.json"
# The flags that do not change an answer.
_INCIDENTAL = {"run", "default_of", "queries", "out", "json", "progress", "executor", "errors"}
_HEADINGS = ("query", "queries")
_TERM = re.compile(r"\b(E|P|Pr|p)\s*[(\[]")


def bound_query_file(
    options: argparse.Namespace, data: Any, graph: Any, own: dict[str, Any]
) -> None:
    from ..bounds.batch import each_bound, warn_once
    from ..bounds.options import BoundOptions

    queries = _read_queries(options.queries)
    opened: Any = (
        _journal(options, queries, graph) if options.out else nullcontext((sys.stdout, []))
    )
    with opened as (output, verdicts):
        first = len(verdicts)
        raises = options.errors == "raise"
        outcomes = each_bound(data, graph, queries, BoundOptions(**own), raises, first)
        for index, outcome in enumerate(outcomes, first):
            record: dict[str, Any] = {"index": index, "query": queries[index]}
            if isinstance(outcome, InputError):
                record["error"] = str(outcome)
            else:
                record = {**record, **outcome.to_dict(), **record}
            output.write(json.dumps(record, allow_nan=False) + "\n")
            output.flush()
            verdicts.append(_verdict(record))
    warn_once([warnings for error, warnings in verdicts if not error])
    if options.out:
        print(f"{len(queries):,} results are in {Path(options.out, RESULTS)}", file=sys.stderr)
    if failed := [(index, error) for index, (error, _) in enumerate(verdicts) if error]:
        index, error = failed[0]
        raise QueryError(
            f"{len(failed):,} of {len(queries):,} queries failed, and the others were answered. "
            f"The first is {queries[index]!r}: {error}"
        )


def _read_queries(path: str) -> list[str]:
    # A state in quotes may hold any kind of space.
    text = tidy(read_text(path, QueryError), keep_spaces=True)
    if "\0" in text:
        raise QueryError(f"{path} is not text. Save it as text or CSV, with one query on a line.")
    lines = [line for line in text.split("\n") if not line.lstrip().startswith("#")]
    cells = _query_column(lines, path)
    queries = list(filter(None, map(_only_cell, lines) if cells is None else cells))
    if not queries:
        raise QueryError(f"{path} holds no query. Write one on each line.")
    return queries


def _query_column(lines: list[str], path: str) -> list[str] | None:
    """The cells under the heading "query", or None when no header comes before the queries."""
    above = list(takewhile(lambda line: not _TERM.search(line), lines))
    if (place := find_header([[_only_cell(line)] for line in above], _HEADINGS)) is not None:
        return [_only_cell(line) for line in lines[place + 1 :]]
    # The commas and bars inside queries would mislead a guess, so the header tells the separator.
    for separator in "\t;,":
        rows = [[_only_cell(cell) for cell in line.split(separator)] for line in above]
        if (place := find_header(rows, _HEADINGS)) is not None:
            column = next(
                i for i, heading in enumerate(rows[place]) if name_key(heading) in _HEADINGS
            )
            try:
                rows = split_rows("\n".join(lines[place + 1 :]), separator)
            except csv.Error as error:
                raise QueryError(f"{path} cannot be split into columns: {error}.") from None
            return [row[column] if column < len(row) else separator.join(row) for row in rows]
    return None


def _only_cell(line: str) -> str:
    """A line without the quotes and the empty cells that a spreadsheet puts around its text."""
    cell = line.strip().strip(",;\t \ufeff\u200b")
    return cell[1:-1].replace('""', '"').strip() if re.fullmatch('".*"', cell) else cell


@contextmanager
def _journal(
    options: argparse.Namespace, queries: list[str], graph: Any
) -> Iterator[tuple[IO[str], list[Verdict]]]:
    """The results file, ready to be added to, and the verdict of each line that it has."""
    folder = options.out.expanduser()
    remedy = f"Choose another --out, or delete {folder / RESULTS} to start again."
    with open(folder / RESULTS, "a+", encoding="utf-8", errors="replace", newline="\n") as file:
        _lock(file, folder)
        file.seek(0)
        verdicts, whole_bytes = [], 0
        # A kill can cut the last line short. That query is answered again.
        for index, line in enumerate(line for line in file if line.endswith("\n")):
            record = _record(line)
            if index >= len(queries) or record.get("query") != queries[index]:
                raise InputError(
                    f"Line {index + 1} of {folder / RESULTS} is not the answer to query "
                    f"{index + 1} of {options.queries}. {remedy}"
                )
            verdicts.append(_verdict(record))
            whole_bytes += len(line.encode())
        run = _fingerprint(options, graph)
        if not verdicts:
            write_text(folder / RUN, json.dumps(run, indent=1))
        elif changed := _changes(run, folder / RUN, options):
            raise InputError(
                f"{folder} holds results for other inputs or options ({listing(changed)}). {remedy}"
            )
        file.truncate(whole_bytes)
        yield file, verdicts


def _record(line: str) -> dict[str, Any]:
    try:
        return dict(json.loads(line))
    except (ValueError, TypeError):
        return {}


def _verdict(record: dict[str, Any]) -> Verdict:
    return record.get("error"), record.get("warnings", [])


def _changes(run: dict[str, Any], saved: Path, options: argparse.Namespace) -> list[str]:
    if not saved.exists():
        return [f"{RUN} is gone"]
    # A flag that the run's release lacked had its default, and the first recorded no partitions.
    defaults = {name: repr(own) for name in run if (own := options.default_of(name)) is not None}
    recorded = _record(saved.read_text(errors="replace"))
    before = {**defaults, "partitions": run["partitions"], **recorded}
    return sorted(name for name in run.keys() | before.keys() if run.get(name) != before.get(name))


def _lock(file: IO[str], folder: Path) -> None:
    if os.name == "posix":
        import fcntl

        try:
            # Unlike flock, this lock is not passed on to worker processes that outlive a kill.
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise InputError(f"Another run is writing to {folder}. Wait, or stop it.") from None


def _fingerprint(options: argparse.Namespace, graph: Any) -> dict[str, Any]:
    """The options, with each input file replaced by a digest of it."""
    from ..data.sources.folders import table_files

    def described(name: str, value: Any) -> Any:
        if name == "data":
            return [_digest(path) for path in table_files(value)]
        if name == "experiments" and value:
            return [[described("data", path), *settings] for path, *settings in value]
        if name in ("graph", "knowledge") and os.path.exists(path := os.path.expanduser(value)):
            # The graph has been read already, which leaves nothing in a pipe.
            is_spent = name == "graph" and not os.path.isfile(path)
            return graph.to_dict() if is_spent else _digest(Path(path))
        return repr(value)

    settings = sorted(
        (name, value) for name, value in vars(options).items() if name not in _INCIDENTAL
    )
    run = {name: described(name, value) for name, value in settings if value is not None}
    # A folder's name such as year=2020 is a column of the table.
    run["partitions"] = [
        name
        for table in [options.data, *(path for path, *_ in options.experiments or ())]
        for path in table_files(table)
        for name in path.relative_to(os.path.expanduser(table)).parts[:-1]
        if "=" in name
    ]
    return run


def _digest(path: Path) -> str:
    if not path.is_file():
        raise InputError(
            f"{path} can be read only once, so a resumed run could not tell whether it has "
            "changed. Save it as a file, or leave --out out."
        )
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()
