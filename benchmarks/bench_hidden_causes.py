"""Bounds under hidden causes: resampling, the latent-class kernel, and Barley."""

import string
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch

import harness
import instrument_cases as instrument
import maskedncm_fast as mf
from maskedncm_fast.bounds.response_types.diagram import Diagram
from maskedncm_fast.bounds.response_types.district_tables import DistrictTable
from maskedncm_fast.bounds.response_types.latent_classes import LatentClasses
from maskedncm_fast.bounds.response_types.program import Rows
from maskedncm_fast.data.discrete.grouped_counts import GroupedCounts
from maskedncm_fast.kernels.fit_latent_classes import fit_latent_classes
from maskedncm_fast.simulation.networks import BARLEY_QUERY, barley

BARLEY_PAIRS = [("sort", "srtprot"), ("saatid", "dgv1059"), ("ksort", "protein")]


@pytest.mark.parametrize("strength", ["strong", "weak"])
def bench_resampled_instrument(compare, monkeypatch, strength):
    chances = instrument.distribution(instrument.COMPLIERS[strength])
    table = instrument.table(np.random.default_rng(0).multinomial(500, chances))

    def ours():
        return mf.bound(table, instrument.GRAPH, instrument.EFFECT, weights="n", confidence=0.95)

    # The baseline is handed the very resamples that the call draws.
    drawn, resample = [], GroupedCounts.resample
    with monkeypatch.context() as patch:
        patch.setattr(
            GroupedCounts, "resample", lambda *a: drawn.append((a[0], resample(*a))) or drawn[0][1]
        )
        ranges = ours().resamples.ranges
    grouped, (counts,) = drawn[0]
    order = np.lexsort([grouped.bags[0].codes[grouped.bags[0].names.index(n)] for n in "yxz"])

    def theirs():
        return np.array([instrument.linprog_range(own) for own in counts[order].T])

    assert len(ranges) == 200
    np.testing.assert_allclose(ranges, theirs(), atol=1e-7)
    measure = f"A whole call with 200 resamples of a {strength} instrument"
    compare(measure, ours, {"`linprog` on the resamples": theirs}, at_least=10, rounds=3)


@pytest.mark.parametrize("variables", [3, 5, 7])
def bench_latent_class_gradient(compare, variables):
    """A chain of binary variables, with a hidden cause of 8 states for each neighbouring pair."""
    names, rng = string.ascii_lowercase[:variables], np.random.default_rng(0)
    families = tuple((name, tuple(names[max(i - 1, 0) : i])) for i, name in enumerate(names))
    part = Diagram(families, tuple(frozenset(names[i : i + 2]) for i in range(variables - 1)))
    rows = Rows.of(DistrictTable.counted(part, rng.uniform(1, 9, (1, *[2] * variables))))
    circuit = LatentClasses(part, dict.fromkeys(names, 2), [rows], [], 8, "native").circuit
    terms, roots = rng.random((4, len(circuit.outputs))), rng.normal(size=circuit.rows[-1])
    terms[3] = 0

    latents = string.ascii_uppercase[: variables - 1]
    scopes = list(latents)
    scopes += [
        f"{''.join(p)}{latents[max(i - 1, 0) : i + 1]}{n}" for i, (n, p) in enumerate(families)
    ]
    shapes = [[8 if axis.isupper() else 2 for axis in scope] for scope in scopes]
    pieces = np.split(roots, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
    leaves = [
        torch.tensor(p.reshape(s), requires_grad=True) for p, s in zip(pieces, shapes, strict=True)
    ]
    linear, stiffness, target, _ = torch.tensor(terms)

    def by_einsum():
        tables = [(squares := own**2) / squares.sum(-1, keepdim=True) for own in leaves]
        joint, axes = tables[variables - 1], scopes[variables - 1]
        for i, latent in enumerate(latents):  # one hidden cause at a time, which is the best order
            kept = names[: i + 2] + latents[i + 1 : i + 2]
            equation = f"{axes},{scopes[variables + i]}->{kept}"
            joint, axes = (
                torch.einsum(
                    equation,
                    joint * tables[i].reshape([-1 if a == latent else 1 for a in axes]),
                    tables[variables + i],
                ),
                kept,
            )
        values = joint.reshape(-1)
        loss = (linear * values + stiffness * (values - target) ** 2 / 2).sum()
        return loss, torch.autograd.grad(loss, leaves)

    def run(backend):
        return fit_latent_classes(circuit, terms, roots, 0, 0.0, backend)

    loss, gradients = by_einsum()
    assert run("native").loss == pytest.approx(loss.item())
    flat = torch.cat([own.reshape(-1) for own in gradients])
    np.testing.assert_allclose(run("native").gradient, flat, atol=1e-12)
    baselines = {"autograd on einsums": by_einsum, "on the same list": lambda: run("reference")}
    measure = (
        f"Latent-class value and gradient, {variables} variables ({len(circuit.steps):,} steps)"
    )
    with harness.threads(1):  # which is the fastest for torch at these sizes
        compare(measure, lambda: run("native"), baselines, at_least=30, repeats=30)


@pytest.mark.parametrize(("form", "most"), [("DAG", 5), ("class", 20)])
def bench_barley(benchmark, form, most):
    warnings.simplefilter("ignore", mf.MaskedNCMWarning)  # "exact" is given a graph that is wrong
    case = mf.simulate(replace(barley(), bidirected=BARLEY_PAIRS), rows=10**5, query=BARLEY_QUERY)
    plain = barley() if form == "DAG" else barley().cpdag()
    confounded = replace(plain, bidirected=BARLEY_PAIRS)

    def ours():
        return mf.bound(case.data, confounded, BARLEY_QUERY)

    def exact():
        return mf.bound(case.data, plain, BARLEY_QUERY, method="exact")

    result = ours()
    assert result.sharp and result.fitted and result.lower < case.truth.value < result.upper
    if form == "DAG":
        truth = case.truth.lower, case.truth.upper
        assert (result.lower, result.upper) == pytest.approx(truth, abs=0.01)
    own, others = harness.interleave(benchmark, ours, {"exact": exact}, rounds=9)
    harness.report(
        f'Barley\'s {form} with three hidden causes, 10^5 rows, over `"exact"` with none',
        own / others["exact"],
        at_most=most,
        unit="x",
        detail=f"{harness.duration(own)}; exact {harness.duration(others['exact'])}",
    )
