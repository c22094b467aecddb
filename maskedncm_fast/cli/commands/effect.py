import argparse
import json
from pathlib import Path
from typing import Any

from ..options import add_config_option, add_job_options, config_from, job_options, print_result

HELP = "Estimate the effect of a binary treatment on an outcome."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names: dict[str, Any] = {"nargs": "*", "action": "extend", "metavar": "NAME"}
    parser.add_argument("data", help="a table")
    parser.add_argument("--treatment", required=True, metavar="NAME", help="a column of two values")
    parser.add_argument("--outcome", required=True, metavar="NAME")
    parser.add_argument("--covariates", **names, help="may be adjusted for (default: all the rest)")
    parser.add_argument("--graph", metavar="FILE", help="adjust for a set that is valid in it")
    parser.add_argument("--treated", metavar="LABEL", help="the value that means treated")
    parser.add_argument("--confidence", type=float, default=0.95)
    parser.add_argument("--categorical", **names, default=[], help="columns of numbered labels")
    parser.add_argument("--missing", choices=("error", "drop"), default="error")
    parser.add_argument("--na-values", nargs="+", metavar="VALUE", help="values that mean missing")
    parser.add_argument("--names", **names, help="of the columns, for a file without a header")
    parser.add_argument("--method", default="doubly_robust", help="doubly_robust or paper")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write effect.json and rows.csv")
    add_config_option(parser)
    add_job_options(parser)


def run(options: argparse.Namespace) -> None:
    import pandas as pd

    from ...api.effect import config_class, effect

    if options.method == "paper" and all("=" in item for item in options.config):
        options.config = ["ihdp", *options.config]
    passed = ("covariates", "graph", "treated", "confidence", "categorical", "missing", "method")
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
    result = effect(
        options.data,
        options.treatment,
        options.outcome,
        **{name: getattr(options, name) for name in (*passed, "na_values", "names")},
        config=config_from(options, lambda: config_class(options.method)),
        **job_options(options),
    )
    if options.out:
        (options.out / "effect.json").write_text(json.dumps(result.to_dict(), indent=2) + "\n")
        rows = pd.DataFrame({"effect": result.row_effects, "propensity": result.propensity})
        rows.to_csv(options.out / "rows.csv", index=False)
    print_result(result, options)
