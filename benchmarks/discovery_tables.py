"""Rebuilds Tables 1 to 4 and the Sachs result of the G-ADMG-CL paper, and prints them as Markdown.

MASKEDNCM_DATA=FOLDER python benchmarks/discovery_tables.py [--full] [--tables 1 2 ...]

Each run is appended to a file as it ends, so the command carries on where it was stopped. Delete
that file after changing a method. None of these seeds was used for tuning.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import discovery_methods as methods
import maskedncm_fast as mf

ROWS, FIRST_SEED = 4000, 100
# The arguments of `simulate`, and the paper's preset for that data.
DATA = {
    "FC": ({"name": "fc"}, "fc"),
    "ER(4,6,4), bump": ({"name": "er(4,6,4)"}, "er_4_6_4"),
    "ER(12,50,10), bump": ({"name": "er(12,50,10)"}, "er_12_50_10"),
    "ER(12,50,10), mix": ({"name": "er(12,50,10)", "variant": "mix"}, "er_12_50_10"),
    "Bow-free ER(12,15,5), mix": (
        {"name": "er(12,15,5)", "variant": "mix", "bow_free": True},
        "er_12_50_10",
    ),
    "ER(4,6,4), Equation 18": ({"name": "er(4,6,4)", "variant": "published"}, "er_4_6_4"),
    "ER(12,50,10), Equation 18": ({"name": "er(12,50,10)", "variant": "published"}, "er_12_50_10"),
}
PAPERS_DATA = list(DATA)[:3]
QUOTED = {
    "G-ADMG-CL": ("1.00 / .50", ".84 / .89", ".53 / .41"),
    "FCI": (".00 / .75", ".50 / .40", ".25 / .33"),
    "CAM-UV": (".80 / .67", ".30 / .25", ".38 / .36"),
    "RCD": (".00 / .54", ".35 / .35", ".45 / .20"),
    "DCD": (".00 / .67", ".25 / .20", ".32 / .18"),
    "N-DAG-G": (".50 / .00", ".60 / .00", ".55 / .00"),
    "N-ADMG-G": (".49 / .99", ".75 / .60", ".60 / .38"),
    "N-BF-ADMG-G": (".64 / .93", ".78 / .80", ".60 / .40"),
}
_NO_CAUSAL_LOSS = dict.fromkeys(("cycle", "bow", "asymmetry"), 0.0)
_PAPERS_OTHER_TERMS = ("symmetry", "directed_entropy", "bidirected_entropy", "directed_sparsity")
# Changes to the structural settings, to the VAE's, and the paper's figures for FC and ER(4,6,4).
LOSS_ABLATIONS = {
    "The whole loss": ({}, {}, ("1.00 / .50", ".92 / .89")),
    "No causal loss": (
        {**_NO_CAUSAL_LOSS, "entropy": 0.0},
        dict.fromkeys((*_NO_CAUSAL_LOSS, *_PAPERS_OTHER_TERMS, "bidirected_sparsity"), 0.0),
        (".50 / .31", ".86 / .78"),
    ),
    "No bow term": ({"bow": 0.0}, {"bow": 0.0}, (".44 / .50", ".86 / .88")),
    "No symmetry term": (None, {"symmetry": 0.0}, (".66 / .25", ".86 / .82")),
    "No asymmetry term": ({"asymmetry": 0.0}, {"asymmetry": 0.0}, (".66 / .50", ".92 / .89")),
    "Cycle weight 10": ({"cycle": 10.0}, {"cycle": 10.0}, (".57 / .40", ".92 / .89")),
}
STAGE_ABLATIONS = {
    "With causal annealing": LOSS_ABLATIONS["The whole loss"],
    "Causal loss from the start": (
        {"causal_annealing": 0.0},
        {"transition_epoch": 0},
        (".50 / .50", ".75 / .80"),
    ),
    "No KL annealing": ({"kl_annealing": 0.0}, {"kl_end_epoch": 0}, ("", "")),
    "No order search": ({"order_search": False}, None, ("", "")),
    "No refinement": ({"refine": False}, None, ("", "")),
}
# Appendix G's reference graph.
SACHS_ARCS = {
    "PKC": "P38 Jnk Raf Mek",
    "PKA": "Jnk Raf Mek Erk Akt",
    "Raf": "Mek",
    "Mek": "Erk",
    "Plcg": "PIP2",
    "PIP2": "PIP3",
    "PIP3": "Akt",
}
SACHS_LINKS = [("PKC", "Jnk"), ("PKC", "PIP3"), ("Raf", "Erk"), ("Mek", "Akt")]


def load(name, seed):
    """Standardised rows with shuffled and renamed columns, and the true matrices."""
    if name == "Sachs":
        data = pd.read_csv(Path(os.environ["MASKEDNCM_DATA"], "sachs", "sachs_observational.csv"))
        arcs = [(a, b) for a, effects in SACHS_ARCS.items() for b in effects.split()]
        graph = mf.Graph(data.columns, directed=arcs, bidirected=SACHS_LINKS)
    else:
        simulation = mf.simulate(**DATA[name][0], rows=ROWS, seed=seed)
        data, graph = simulation.data, simulation.truth.graph
    data = data.iloc[:, np.random.default_rng([seed, 1]).permutation(data.shape[1])]
    names = [f"v{place:02}" for place in range(data.shape[1])]
    standard = ((data - data.mean()) / data.std()).set_axis(names, axis=1)
    return standard, methods.matrices(graph, data.columns)


class Grid:
    def __init__(self, full, path):
        self.full, self._path = full, path
        self.seeds, self.slow_seeds = (20, 5) if full else (20, 3)
        self.peer_rows, self.peer_seconds = (ROWS, 3600) if full else (500, 20)
        lines = path.read_text().splitlines() if path.exists() else []
        self._done = dict(json.loads(line) for line in lines if line.endswith("]]"))
        self.seconds = {}

    def cached(self, key, work):
        if key not in self._done:
            started = time.process_time() + os.times().children_user
            self._done[key] = [work(), time.process_time() + os.times().children_user - started]
            with self._path.open("a") as file:
                file.write("\n" + json.dumps([key, self._done[key]]))
        value, self.seconds[key] = self._done[key]
        return value

    def cells(self, name, label, method, seeds, rows=None):
        """Mean F1 with its standard error, and then with thresholds tuned on the truth."""

        def run(seed):
            data, truth = load(name, seed)
            try:
                return methods.scores(method(data.iloc[:rows], seed), truth)
            except methods.OutOfTime:
                return None

        runs = []
        for seed in range(FIRST_SEED, FIRST_SEED + seeds):
            runs.append(self.cached(f"{name}|{label}|{rows}|{seed}", partial(run, seed)))
            if runs[-1] is None:
                return [f"over {self.peer_seconds} s", ""]
        table = pd.DataFrame(runs)
        own = [short(table[c].mean()) + f" ± {short(table[c].sem())}" * (seeds > 1) for c in (0, 1)]
        return [" / ".join(own), " / ".join(map(short, table.mean()[2:]))]

    def structural(self, name, changes=None, rows=None, seeds=None):
        method = partial(methods.by_discover, config=mf.StructuralConfig(**changes or {}))
        return self.cells(name, f"structural {changes or {}}", method, seeds or self.seeds, rows)

    def paper(self, name, changes=None):
        preset = DATA[name][1] if name in DATA else "sachs"
        short_run = {"epochs": 150, "kl_end_epoch": 50, "transition_epoch": 50}
        config = mf.PaperConfig.preset(preset, **({} if self.full else short_run) | (changes or {}))
        method = partial(methods.by_discover, method="paper", config=config)
        return self.cells(name, f"paper {changes or {}}", method, self.slow_seeds)

    def comparison(self, name, with_peers):
        yield "structural", self.structural(name)
        yield "paper", self.paper(name)
        yield "A random matrix", self.cells(name, "random", methods.by_random_matrix, self.seeds)
        yield "Every edge", self.cells(name, "every", methods.by_naming_every_edge, self.seeds)
        rows, seeds = (None, 1) if name == "Sachs" else (self.peer_rows, self.slow_seeds)
        note = f", {rows} rows" if rows and rows < ROWS else ""
        if with_peers and note:
            yield f"structural{note}", self.structural(name, rows=rows, seeds=seeds)
        for peer in ("FCI", "CAM-UV", "RCD") if with_peers else ():
            method = partial(methods.by_peer, name=peer, seconds=self.peer_seconds)
            try:
                yield peer + note, self.cells(name, peer, method, seeds, rows)
            except ImportError:
                yield peer, ["not installed", ""]


def short(value):
    return f"{value:.2f}".removeprefix("0")


def show(header, rows):
    for cells in (header, ["---"] * len(header)):
        print(f"| {' | '.join(cells)} |")
    for cells in rows:
        print(f"| {' | '.join(cells)} |", flush=True)
    print()


def table_1(grid):
    rows = (
        [name, label, *cells]
        for name in DATA
        for label, cells in grid.comparison(name, grid.full or name in PAPERS_DATA)
    )
    show(["Data", "Method", "F1", "Tuned on the truth"], rows)
    print("The paper's own figures. Its ER data come from another generator than bump and mix.\n")
    quoted = ([name, *figures] for name, figures in QUOTED.items())
    show(["Quoted from the paper", "FC", "ER(4,6,4)", "ER(12,50,10)"], quoted)


def ablations(changes, grid):
    rows = (
        [
            name,
            label,
            "" if structural is None else grid.structural(name, structural)[0],
            *(["", ""] if paper is None else grid.paper(name, paper)),
            quoted[place],
        ]
        for place, name in enumerate(PAPERS_DATA[:2])
        for label, (structural, paper, quoted) in changes.items()
    )
    header = ["structural", "paper", "paper, tuned on the truth", "Quoted (another ER generator)"]
    show(["Data", "Change", *header], rows)


def table_4(grid):
    command = [sys.executable, str(Path(__file__).with_name("effect_ihdp.py")), "--splits"]
    command += ["5", "--paper-splits", "5"] if grid.full else ["1", "--paper-splits", "1"]
    print(grid.cached("IHDP", partial(subprocess.check_output, command, text=True)))


def sachs(grid):
    rows = [[label, *cells] for label, cells in grid.comparison("Sachs", with_peers=True)]
    show(["Method", "F1", "Tuned on the truth"], [*rows, ["G-ADMG-CL, quoted", "", ".387 / .117"]])


def independent(grid):
    draws = {
        "Gaussian": lambda random, shape: random.normal(size=shape),
        "Log-normal": lambda random, shape: random.lognormal(size=shape),
        "Binary": lambda random, shape: random.random(shape) < 0.2,
    }

    def runs_with_an_edge(draw):
        tables = (pd.DataFrame(draw(np.random.default_rng(n), (ROWS, 12))) for n in range(50))
        return sum(len(mf.discover(table).edges) > 0 for table in tables)

    rows = (
        [name, f"{grid.cached(f'independent|{name}', partial(runs_with_an_edge, draw))} of 50"]
        for name, draw in draws.items()
    )
    show(["12 independent columns", "Runs with any edge"], rows)


TABLES = {
    "1": table_1,
    "2": partial(ablations, LOSS_ABLATIONS),
    "3": partial(ablations, STAGE_ABLATIONS),
    "4": table_4,
    "sachs": sachs,
    "independent": independent,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="the paper's epochs, and all the rows")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("results"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    grid = Grid(options.full, options.out / f"discovery{'_full' * options.full}.jsonl")
    warnings.simplefilter("ignore")
    for name in options.tables:
        print(f"## Table: {name}\n")
        if name in ("4", "sachs") and not os.environ.get("MASKEDNCM_DATA"):
            print("Skipped: set MASKEDNCM_DATA to the folder of public data.\n")
        else:
            TABLES[name](grid)
    print(f"These runs took {sum(grid.seconds.values()) / 60:.1f} minutes of processor time.")


if __name__ == "__main__":
    main()
