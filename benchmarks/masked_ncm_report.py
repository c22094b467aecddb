"""The tables and plots of masked_ncm_figures.py."""

import numpy as np
from matplotlib.figure import Figure

SMALL = ["chain", "clique", "square", "kite"]
GRAPHS = [*SMALL, "barley"]
METHODS = ["exact", "attention", "feedforward", "sampled_dags"]
DO_PFN = (
    'Do-PFN was not run. Quoted from the paper: it is "consistently the least performant", with '
    'estimates "significantly outside the true bounds".'
)


def write_report(runs, folder):
    """Writes figure_N.png for each figure that has runs, and tables.md, whose text is returned."""
    for gold in "exact", "true":
        errors = [(runs[end] - runs[f"{gold}_{end}"]).abs() for end in ("lower", "upper")]
        runs[f"{gold}_error"] = sum(errors) / 2
    small = runs[runs.graph != "barley"]
    narrow, wide = small[small.dimensions == 1], small[small.dimensions > 1]
    figures = [
        (
            "Error against the exact bounds, 1-d",
            narrow[narrow.method != "exact"],
            errors_against("exact"),
        ),
        ("Error against the true bounds, 8-d", wide, errors_against("true")),
        ("The chain's masks at each bound", narrow[narrow.graph == "chain"], masks),
        ("Barley", runs[runs.graph == "barley"], details),
        *(
            (f"The {graph} in detail, 1-d", narrow[narrow.graph == graph], details)
            for graph in SMALL
        ),
    ]
    sections = []
    for number, (title, own, draw) in enumerate(figures, 1):
        if len(own):
            figure = Figure(figsize=(9, 4), layout="constrained")
            sections.append(f"## Figure {number}. {title}\n\n{draw(own, figure)}")
            figure.suptitle(title)
            figure.savefig(folder / f"figure_{number}.png", dpi=120)
    total = f"{len(runs)} runs took {runs.seconds.sum() / 60:.1f} CPU-minutes."
    text = "\n\n".join([*sections, DO_PFN, total]) + "\n"
    (folder / "tables.md").write_text(text)
    return text


def table(header, rows):
    return "\n".join(
        f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows]
    )


def by_method(runs):
    return [
        (method, runs[runs.method == method]) for method in METHODS if method in set(runs.method)
    ]


def colour(method):
    return f"C{METHODS.index(method)}"


def errors_against(gold):
    def draw(runs, figure):
        axes, rows, groups = figure.subplots(), [], by_method(runs)
        graphs = [graph for graph in GRAPHS if graph in set(runs.graph)]
        for place, (method, own) in enumerate(groups):
            every = own[f"{gold}_error"]
            errors = every.groupby(own.graph)
            means, spreads = errors.mean()[graphs], errors.std(ddof=0)[graphs]
            spots = np.arange(len(graphs)) + (place + 0.5) * 0.8 / len(groups) - 0.4
            style = {"label": method, "color": colour(method), "capsize": 2}
            axes.bar(spots, means, 0.8 / len(groups), yerr=spreads, **style)
            cells = [
                f"{mean:.4f} ± {spread:.4f}" for mean, spread in zip(means, spreads, strict=True)
            ]
            summary = (
                f"{every.mean():.4f}",
                f"{every.max():.4f}",
                f"{own.warned.sum()} of {len(own)}",
            )
            rows.append([method, *cells, *summary])
        axes.set_xticks(range(len(graphs)), graphs)
        axes.set(ylabel="mean absolute error of the two bounds", ylim=(0, None))
        axes.legend()
        return table(["Method", *graphs, "Mean", "Worst", "Warned"], rows)

    return draw


def masks(runs, figure):
    groups, rows, nodes = by_method(runs), [], ["X", "Z", "Y"]
    grid = figure.subplots(2, len(groups), squeeze=False)
    for column, (method, own) in zip(grid.T, groups, strict=True):
        first = own.iloc[0]
        arcs = {end: first[f"{end}_dag"] for end in ("lower", "upper")}
        for axes, (end, dag) in zip(column, arcs.items(), strict=True):
            mask = [[[a, b] in dag for b in nodes] for a in nodes]
            axes.imshow(mask, cmap="Blues", vmin=0, vmax=1)
            axes.set_xticks(range(3), nodes)
            axes.set_yticks(range(3), nodes)
            axes.set(title=f"{method}, {end}", xlabel="effect", ylabel="cause")
        rows.append([method, *(", ".join(f"{a} → {b}" for a, b in dag) for dag in arcs.values())])
    return table(["Method (first data set and start)", "Lower", "Upper"], rows)


def details(runs, figure):
    axes, groups, rows = figure.subplots(), by_method(runs), []
    exact = runs.groupby("data_set")[["exact_lower", "exact_upper"]].first()
    heights = exact.exact_upper - exact.exact_lower
    axes.bar(exact.index, heights, 0.9, exact.exact_lower, color="0.9", label="exact bounds")
    for place, (method, own) in enumerate(groups):
        within = (own.start + 1) / (runs.start.max() + 2)
        spots = own.data_set + (place + within) * 0.8 / len(groups) - 0.4
        axes.vlines(spots, own.lower, own.upper, color=colour(method), label=method)
        axes.plot([*spots, *spots], [*own.lower, *own.upper], "_", color=colour(method))
        means = own.groupby("data_set")[["lower", "upper"]].mean()
        cells = [f"{lower:.3f} to {upper:.3f}" for lower, upper in means.to_numpy()]
        errors = f"{own.exact_error.mean():.4f}", f"{own.exact_error.max():.4f}"
        rows.append([method, *cells, *errors, f"{own.warned.sum()} of {len(own)}"])
    axes.set(xticks=exact.index, xlabel="data set", ylabel="the query's value")
    axes.use_sticky_edges = False
    figure.legend(loc="outside right")
    header = [f"Data set {number}" for number in exact.index]
    return table(["Method", *header, "Mean error", "Worst", "Warned"], rows)
