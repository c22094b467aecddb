"""A result as a folder of files, as one self-contained HTML page, and in a notebook."""

import base64
import contextlib
import json
from collections.abc import Collection, Mapping
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from .. import __version__
from .._core.delimited import to_csv
from .._core.digits import readable_range
from .._core.errors import GraphError, InputError, warn
from .._core.files import PathLike, atomic_write, write_text
from ..bounds.result import Bounds
from ..graphs.graph import Graph
from .plots import picture_kinds, plot
from .plots.canvas import NoMatplotlibError

_ROWS_IN_REPORT, _ROWS_IN_NOTEBOOK = 500, 12
_LINES_IN_NOTEBOOK = 20
_TABLES = {"effects": "Possible effects", "edges": "Edges", "tests": "Tests"}
_CAPTIONS = {
    "effects": "The effects",
    "dags": "The DAGs that attain the bounds",
    "graph": "The graph",
    "p_values": "The p-values",
    "matrices": "The learned weights",
    "training": "Training",
    "curve": "The mean outcome at each level",
    "contrasts": "Each contrast",
    "groups": "The effect in each group",
    "balance": "Balance",
    "sensitivity": "Sensitivity to a hidden confounder",
}
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; }
main { max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.4rem; overflow-wrap: anywhere; }
h2 { font-size: 1.1rem; margin-top: 2rem; }
pre { background: #f2f4f7; padding: 0.8rem; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: 0.15rem 1.2rem 0.15rem 0; border-bottom: 1px solid #dde; }
footer { color: #666; margin-top: 2rem; }
"""
# Even a name that slipped past escaping could neither run nor fetch anything.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def write_report(result: Any, folder: PathLike, inputs: Collection[Path] = ()) -> list[Path]:
    """Write `result.json`, `report.html`, the pictures and the tables. Returns their paths.

    A file that is one of the job's `inputs` is left as it is.
    """
    if not hasattr(result, "to_dict") or isinstance(result, pd.DataFrame | pd.Series):
        raise InputError(f"A report is made of a result or a Graph, not a {type(result).__name__}.")
    target = prepare_folder(folder)
    content = json.dumps(result.to_dict(), indent=2, allow_nan=False)
    texts = {"result.json": content + "\n"}
    texts |= {f"{name}.csv": _csv(table) for name, table in _tables(result).items()}
    if hasattr(result, "row_effects"):
        rows = pd.DataFrame({"effect": result.row_effects, "propensity": result.propensity})
        texts["rows.csv"] = rows.to_csv(index=False, lineterminator="\n")
    for name in "directed_weights", "bidirected_weights":
        if isinstance(weights := getattr(result, name, None), pd.DataFrame):
            texts[f"{name}.csv"] = to_csv([["", *weights.columns], *weights.itertuples(name=None)])
    if isinstance(graph := getattr(result, "graph", result), Graph):
        with contextlib.suppress(GraphError):  # a name that text cannot hold is still in the JSON
            texts["graph.txt"] = graph.to_text()
    texts = {name: text for name, text in texts.items() if may_write(target / name, inputs)}
    # The numbers go first, so that they survive whatever happens while drawing.
    for name, text in texts.items():
        write_text(target / name, text)
    try:
        pictures = {kind: plot(result, kind)._repr_png_() for kind in picture_kinds(result)}
    except NoMatplotlibError as error:
        warn(f"The report has no pictures. {error}")
        pictures = {}
    for kind, image in pictures.items():
        with atomic_write(target / f"{kind}.png") as file:
            file.write(image)
    write_text(target / "report.html", _page(result, pictures, content))
    return [target / name for name in ("report.html", *texts, *(f"{k}.png" for k in pictures))]


def may_write(path: Path, inputs: Collection[Path]) -> bool:
    if path.exists() and any(map(path.samefile, inputs)):
        warn(f"{path} is an input, so nothing was written over it. Choose another --out.")
        return False
    return True


def prepare_folder(folder: PathLike) -> Path:
    try:
        target = Path(folder).expanduser()
        target.mkdir(parents=True, exist_ok=True)
    except (OSError, TypeError) as error:
        raise InputError(f"Cannot make the folder {folder}: {error}. Name another.") from None
    return target


def notebook_html(result: Any) -> str:
    """The summary, the first picture if matplotlib is there, and the top of each table."""
    try:
        images = [_image(k, plot(result, k)._repr_png_()) for k in picture_kinds(result)[:1]]
    except NoMatplotlibError:
        images = []
    tables = [_table(table, _ROWS_IN_NOTEBOOK) for table in _tables(result, False).values()]
    # The classes keep MathJax from reading dollar signs in names.
    parts = "\n".join([_summary(result, _LINES_IN_NOTEBOOK), *images, *tables])
    return f'<div class="tex2jax_ignore mathjax_ignore">{parts}</div>'


def _page(result: Any, pictures: Mapping[str, bytes], content: str) -> str:
    title = escape(str(getattr(result, "query", None) or repr(result).partition("\n")[0]))
    sections = [f"<h1>{title}</h1>", _summary(result, _ROWS_IN_REPORT), *_ranges(result)]
    sections += [f"<h2>{_CAPTIONS[k]}</h2>\n{_image(k, image)}" for k, image in pictures.items()]
    for name, table in _tables(result).items():
        sections.append(
            f"<h2>{_TABLES.get(name) or _CAPTIONS[name]}</h2>\n{_table(table, _ROWS_IN_REPORT)}"
        )
    body = "\n".join(sections)
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{_STYLE}</style>
</head>
<body><main>
{body}
<details><summary>The result as JSON</summary><pre>{escape(content)}</pre></details>
<footer>maskedncm_fast {__version__}</footer>
</main></body>
</html>
"""


def _ranges(result: Any) -> list[str]:
    """What each of a bound's ranges allows for, when it has several."""
    if not isinstance(result, Bounds):
        return []
    worst_case = result.worst_case if result.unsupported_mass else None
    ranges = [
        ("Range over the class", (result.lower, result.upper), "every model that the graph allows"),
        ("Plausible range", result.plausible, "also the graphs that fit the rows nearly as well"),
        ("Worst case", worst_case, "any outcome at parent values that the rows never show"),
        ("Interval", result.interval, "also sampling error: this is the one to report"),
    ]
    rows = [(name, readable_range(ends), meaning) for name, ends, meaning in ranges if ends]
    table = pd.DataFrame(rows, columns=["range", "ends", "allows for"])
    return [f"<h2>The ranges</h2>\n{_table(table, len(rows))}"] if len(rows) > 1 else []


def _summary(result: Any, most: int) -> str:
    warnings = getattr(result, "warnings", ())
    lines = [line for line in str(result).split("\n") if not line.strip().startswith("warning: ")]
    if len(lines) > most:
        lines[most:] = [f"  and {len(lines) - most:,} more lines"]
    text = escape("\n".join(lines))
    flagged = "".join(
        '<p style="border-left: 4px solid #e69f00; padding-left: 0.7em">'
        f"<b>Warning:</b> {escape(warning)}</p>"
        for warning in warnings
    )
    return f'<pre style="white-space: pre-wrap">{text}</pre>{flagged}'


def _image(kind: str, png: bytes) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img alt="{_CAPTIONS[kind]}" style="max-width: 100%" src="{source}">'


def _tables(result: Any, in_full: bool = True) -> dict[str, pd.DataFrame]:
    if hasattr(result, "report_tables"):
        return result.report_tables(in_full)
    found = {name: getattr(result, name, None) for name in _TABLES}
    return {name: table for name, table in found.items() if isinstance(table, pd.DataFrame)}


def _cell(value: Any) -> Any:
    if isinstance(value, Mapping):
        pairs = value.items()
        return "; ".join(f"{name} <- {', '.join(map(str, own)) or 'none'}" for name, own in pairs)
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    return value if isinstance(value, int | float) else str(value)


def _csv(table: pd.DataFrame) -> str:
    rows = ([_cell(value) for value in row] for row in table.itertuples(index=False))
    return to_csv([list(table.columns), *rows])


def _table(table: pd.DataFrame, most: int) -> str:
    def row(cells: Any, tag: str) -> str:
        texts = (f"{cell:.4g}" if isinstance(cell, float) else str(_cell(cell)) for cell in cells)
        return f"<tr>{''.join(f'<{tag}>{escape(text)}</{tag}>' for text in texts)}</tr>"

    rows = [row(cells, "td") for cells in table.head(most).itertuples(index=False)]
    rest = f"<p>and {len(table) - most:,} more rows</p>" if len(table) > most else ""
    return "\n".join(["<table>", row(table.columns, "th"), *rows, f"</table>{rest}"])
