"""`maskedncm bound --queries`: one JSON line for each query, in a run that can be resumed."""

import argparse
import hashlib
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from .._core.errors import InputError, QueryError

RESULTS, RUN = "results.jsonl", "run.json"
# The flags that do not change an answer.
_INCIDENTAL = {"run", "queries", "out", "json", "progress", "executor", "errors"}


def bound_query_file(
    options: argparse.Namespace, data: Any, graph: Any, own: dict[str, Any]
) -> None:
    from ..api.bound_many import each_bound, warn_of_doubts

    queries = _read_queries(options.queries)
    opened: Any = _journal(options, queries) if options.out else nullcontext((sys.stdout, []))
    with opened as (output, failures):
        first, doubts = len(failures), []
        outcomes = each_bound(data, graph, queries, own, options.errors == "raise", first)
        for index, outcome in enumerate(outcomes, first):
            record: dict[str, Any] = {"index": index, "query": queries[index]}
            if isinstance(outcome, InputError):
                record["error"] = str(outcome)
            else:
                record = {**record, **outcome.to_dict(), **record}
                doubts.append(outcome.warnings)
            output.write(json.dumps(record, allow_nan=False) + "\n")
            output.flush()
            failures.append(record.get("error"))
    warn_of_doubts(doubts)
    if options.out:
        print(f"{len(queries):,} results are in {Path(options.out, RESULTS)}", file=sys.stderr)
    if failed := [(index, error) for index, error in enumerate(failures) if error]:
        index, error = failed[0]
        raise QueryError(
            f"{len(failed):,} of {len(queries):,} queries failed, and the others were answered. "
            f"The first is {queries[index]!r}: {error}"
        )


def _read_queries(path: str) -> list[str]:
    from .._core.files import existing_path, guess_encoding

    content = existing_path(path, QueryError).read_bytes()
    text = content.decode(guess_encoding(content, whole=True), errors="replace")
    lines = (line.strip() for line in text.splitlines())
    # A spreadsheet puts quotes around a cell that has a comma.
    queries = [
        line[1:-1].replace('""', '"') if line[0] == line[-1] == '"' else line
        for line in lines
        if line and not line.startswith("#")
    ]
    if not queries:
        raise QueryError(f"{path} holds no query. Write one on each line.")
    return queries


@contextmanager
def _journal(
    options: argparse.Namespace, queries: list[str]
) -> Iterator[tuple[IO[str], list[str | None]]]:
    """The results file, ready to be added to, and the error (or None) of each line that it has."""
    from .._core.files import write_text

    folder = Path(options.out)
    folder.mkdir(parents=True, exist_ok=True)
    remedy = f"Choose another --out, or delete {folder / RESULTS} to start again."
    with open(folder / RESULTS, "a+", encoding="utf-8", errors="replace", newline="\n") as file:
        _lock(file, folder)
        file.seek(0)
        failures, whole_bytes = [], 0
        # A kill can cut the last line short. That query is answered again.
        for index, line in enumerate(line for line in file if line.endswith("\n")):
            record = _record(line)
            if index >= len(queries) or record.get("query") != queries[index]:
                raise InputError(
                    f"Line {index + 1} of {folder / RESULTS} is not the answer to query "
                    f"{index + 1} of {options.queries}. {remedy}"
                )
            failures.append(record.get("error"))
            whole_bytes += len(line.encode())
        run = json.dumps(_fingerprint(options), indent=1)
        if not failures:
            write_text(folder / RUN, run)
        elif not (folder / RUN).exists() or (folder / RUN).read_text() != run:
            raise InputError(
                f"{folder} holds results for other data, another graph or other options. {remedy}"
            )
        file.truncate(whole_bytes)
        yield file, failures


def _record(line: str) -> dict[str, Any]:
    try:
        return dict(json.loads(line))
    except (ValueError, TypeError):
        return {}


def _lock(file: IO[str], folder: Path) -> None:
    if os.name == "posix":
        import fcntl

        try:
            # Unlike flock, this lock is not passed on to worker processes that outlive a kill.
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise InputError(f"Another run is writing to {folder}. Wait, or stop it.") from None


def _fingerprint(options: argparse.Namespace) -> dict[str, Any]:
    """The options, with each input file replaced by a digest of it."""
    from ..data.streaming import table_files

    def described(name: str, value: Any) -> Any:
        if name == "data":
            return [_digest(path) for path in table_files(value)]
        if name == "experiments" and value:
            return [[described("data", path), *settings] for path, *settings in value]
        is_file = name in ("graph", "knowledge") and value and os.path.isfile(value)
        return _digest(Path(value)) if is_file else repr(value)

    settings = sorted(
        (name, value) for name, value in vars(options).items() if name not in _INCIDENTAL
    )
    return {name: described(name, value) for name, value in settings if value is not None}


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()
