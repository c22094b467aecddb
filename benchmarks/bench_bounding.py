"""The bounding jobs on binary Barley with 10^6 rows: their accuracy, speed and memory."""

import itertools
import warnings

import numpy as np
import pytest
import torch

import bounding_cases
import harness
import maskedncm_fast as mf
from maskedncm_fast.reference import attention_model

pytestmark = pytest.mark.filterwarnings("ignore::maskedncm_fast.MaskedNCMWarning")
DO = {"sort": 0, "saatid": 0}


@pytest.fixture(scope="module")
def barley():
    return mf.simulate("barley", rows=10**6)


def bound(case, **options):
    return mf.bound(case.data, case.graph, case.truth.query, **options)


def distance(first, second):
    return max(abs(first.lower - second.lower), abs(first.upper - second.upper))


@pytest.mark.parametrize(
    ("label", "names", "rows"),
    [
        ("Barley", ["barley"], 10**6),
        ("the four small graphs", ["chain", "clique", "square", "kite"], 10**4),
    ],
)
def bench_attention_accuracy(label, names, rows):
    errors = {"enumerate": [], "policy": []}
    for name, seed in itertools.product(names, range(5)):
        case = mf.simulate(name, rows=rows, seed=seed)
        exact = bound(case, method="exact")
        for search, own in errors.items():
            own.append(distance(bound(case, method="attention", search=search), exact))
    for search, own in errors.items():
        measure = f"Attention bounds against exact, {label}, `{search}`: largest error"
        harness.report(measure, max(own), at_most=0.005, detail=f"{len(own)} data sets")


def bench_many_confounders():
    errors = {"auto": [], "exact": []}
    for seed, (method, own) in itertools.product(range(5), errors.items()):
        data, dag, truth = bounding_cases.confounded(seed)
        own.append(abs(mf.bound(data, dag, "P(y=1 | do(x=1))", method=method).lower - truth))
    harness.report(
        '14 binary confounders, 10,000 rows, `"auto"` against the truth: largest error',
        max(errors["auto"]),
        at_most=0.02,
        detail=f"5 data sets; the count tables are off by up to {max(errors['exact']):.2f}",
    )


def bench_attention_job_against_the_reference(barley, compare):
    exact = bound(barley, method="exact")

    def job(backend):
        assert distance(bound(barley, method="attention", backend=backend), exact) < 0.005

    compare(
        'The attention job on Barley against `backend="reference"` (native code alone)',
        lambda: job("native"),
        {"reference": lambda: job("reference")},
        at_least=10,
        rounds=3,
    )


class DenseForm:
    """The paper's model in plain torch: 96 tokens a row, batches of 1,000, synchronous rounds."""

    def __init__(self, case):
        self.names = list(case.data.columns)
        self.network = mf.models.AttentionNCM([2] * 48)
        self.optimiser = torch.optim.AdamW(self.network.parameters(), 0.01, fused=True)
        self.rows = torch.from_numpy(case.data.to_numpy().copy())
        self.mask = torch.zeros(48, 48)
        for cause, effect in case.truth.graph.directed:
            self.mask[self.names.index(cause), self.names.index(effect)] = 1

    def logits(self, values, noise):
        weights = dict(self.network.named_parameters())
        return attention_model.dense_logits(
            self.network.architecture, weights, values, noise, self.mask
        )

    def step(self):
        values = self.rows[torch.randint(len(self.rows), (1000,))].long()
        logits = self.logits(values, torch.rand(1000, 48, 2))
        self.optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), values.flatten()).backward()
        self.optimiser.step()

    @torch.no_grad()
    def round(self):
        logits = self.logits(torch.zeros(1000, 48, dtype=torch.long), torch.rand(1000, 48, 2))
        return (logits - torch.rand(1000, 48, 2).log().neg().log()).argmax(-1)


@pytest.mark.parametrize("search", ["enumerate", "policy"])
def bench_attention_job_against_the_dense_form(barley, benchmark, search):
    dense, found = DenseForm(barley), bound(barley, method="attention", search=search)
    assert distance(found, bound(barley, method="exact")) < 0.005
    own, times = harness.interleave(
        benchmark,
        lambda: bound(barley, method="attention", search=search),
        {"step": dense.step, "round": dense.round},
        rounds=5,
    )
    # The dense form is granted our own step count, though its steps see a thousandth of the rows,
    # and one query estimate for each parent set or, when searching, for each iteration and bound.
    steps = len(found.history["loss"])
    estimates = len(found.effects) if search == "enumerate" else 2 * found.config.policy_iterations
    scaled = steps * times["step"] + estimates * 48 * times["round"]
    detail = (
        f"{harness.duration(own)}; dense {harness.duration(scaled)}, scaled up from timed parts: "
        f"{steps} steps of {harness.duration(times['step'])} and {estimates} estimates of 48 "
        f"rounds of {harness.duration(times['round'])}"
    )
    measure = (
        f"The attention job, `{search}`, against the paper's dense form (algorithm and native code)"
    )
    harness.report(measure, scaled / own, at_least=1000, unit="x", detail=detail)


def pgmpy_values(data, dags):
    """The query in each DAG, from tables that are fitted once and shared."""
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.inference import VariableElimination
    from pgmpy.models import DiscreteBayesianNetwork
    from pgmpy.utils import get_state_counts

    states, tables, values = {name: [0, 1] for name in data}, {}, []
    for dag in dags:
        model = DiscreteBayesianNetwork([(p, c) for c, parents in dag.items() for p in parents])
        for child, parents in dag.items():
            if (child, parents) not in tables:
                counts = get_state_counts(data, states, child, list(parents)).to_numpy(
                    float, copy=True
                )
                counts[:, counts.sum(axis=0) == 0] = 1
                table = TabularCPD(
                    child, 2, counts, list(parents) or None, [2] * len(parents) or None
                )
                tables[child, parents] = table.normalize(inplace=False)
            model.add_cpds(tables[child, parents])
        # The intervened variables have no parents here, so conditioning on them intervenes.
        evidence = {name: state for name, state in DO.items() if name in dag}
        values.append(
            VariableElimination(model).query(["protein"], evidence, show_progress=False).values[1]
        )
    return values


def bench_exact_against_pgmpy(barley, compare):
    from maskedncm_fast.inference.members import DagClass
    from maskedncm_fast.inference.query_text import as_query
    from maskedncm_fast.inference.sampling import ancestral_order

    dags = [
        {n: () if n in DO else member.dag[n] for n in ancestral_order(member.dag, ["protein"], DO)}
        for member in DagClass(barley.graph).members(as_query(barley.truth.query), 12)
    ]
    categories = barley.data.astype(
        "category"
    )  # pgmpy counts these fastest; made outside the timing
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = sorted(pgmpy_values(categories, dags))
        np.testing.assert_allclose(bound(barley, method="exact").effects.value, expected, atol=1e-9)
        compare(
            '`"exact"` against pgmpy, given the same 12 parent sets and only the ancestors',
            lambda: bound(barley, method="exact"),
            {"pgmpy": lambda: pgmpy_values(categories, dags)},
            at_least=20,
            rounds=3,
        )


def bench_peak_memory():
    peak = harness.peak_megabytes(
        "import maskedncm_fast.bounds.attention; case = mf.simulate('barley', rows=10**6)",
        "mf.bound(case.data, case.graph, case.truth.query, method='attention', search='policy')",
    )
    measure = "The attention job's peak memory, above the imports and the table"
    harness.report(measure, peak, at_most=300, unit=" MB")


@pytest.mark.parametrize("method", ["exact", "attention"])
def bench_whole_runs(method):
    seeds = iter(range(100))

    def run():
        bound(mf.simulate("barley", rows=10**5, seed=next(seeds)), method=method)

    run()
    measure = f'Whole Barley runs a minute (simulate 10^5 rows, then bound), `"{method}"`'
    harness.report(measure, 60 / harness.seconds_of(run, 20), detail="20 seeds")
