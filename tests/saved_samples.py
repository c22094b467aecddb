"""A small example of everything that can be saved, and what to observe about each.

`python tests/saved_samples.py` writes those that tests/saved lacks. It never replaces one: they
stand for what users have stored.
"""

import json
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import maskedncm_fast as mf
from maskedncm_fast._core.container import VERSION
from maskedncm_fast._core.plain import plain

FOLDER = Path(__file__).with_name("saved")
QUERY = "P(y=yes | do(x=1))"
NEW_ROWS = pd.DataFrame({"z": [-1.0, 0.5], "kind": ["a", "b"]})


def states():
    noise = np.random.default_rng(0).random((4, 300))
    z = noise[0] < 0.4
    x = noise[1] < 0.2 + 0.6 * z
    y = noise[2] < 0.1 + 0.3 * x + 0.5 * z
    grade = pd.Categorical(np.where(noise[3] < 0.5, "low", "high"), ["low", "high"], ordered=True)
    return pd.DataFrame({"z": z, "x": x * 1, "y": np.where(y, "yes", "no"), "grade": grade})


def measurements():
    z, kind, u, v = np.random.default_rng(0).normal(size=(4, 120))
    t = z + 2 * u > 0
    return pd.DataFrame({"z": z, "kind": np.where(kind > 0, "a", "b"), "t": t, "y": z + t + v / 3})


def dosed():
    return measurements().assign(t=lambda d: d["t"] + np.sin(d.index), w=lambda d: 1 + d.index % 3)


def wards():
    """z is a ward's number."""
    rng = np.random.default_rng(0)
    ward, u, v = rng.integers(40, size=600), *rng.normal(size=(2, 600))
    quality = rng.normal(size=40)[ward]
    return pd.DataFrame({"z": ward - 1, "t": quality + 2 * u > 0, "y": quality + v / 3})


def quick_effect(data=None, **options):
    data = measurements() if data is None else data
    return mf.effect(
        data, "t", "y", config=mf.EffectConfig(tuning_steps=2, landmarks=16), **options
    )


def bounds(method, config=None, **options):
    graph = "z -- x -- y -- z\ngrade"
    return mf.bound(states(), graph, QUERY, method=method, config=config, **options)


def model_of_sparse_counts():
    causes = pd.DataFrame(np.random.default_rng(0).integers(3, size=(200, 4)), columns=list("abcx"))
    data = causes.assign(y=np.where(causes.sum(axis=1) > 4, "yes", "no"))
    config = mf.AttentionConfig(width=16, hidden=16, blocks=1, most_steps=20)
    graph = [(name, "y") for name in causes]
    return mf.bound(data, graph, QUERY, method="attention", config=config).upper_model


def network(name, *arguments, **options):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return getattr(mf.models, name)(*arguments, **options).eval()


def small_vae():
    return mf.PaperConfig(epochs=2, latent_size=4)


FEEDFORWARD = {"hidden_width": 4, "hidden_layers": 1, "steps": 3}
MAKERS = {
    "graph": lambda: mf.as_graph('a -> "b c" -- d\na <-> d\nu [latent]'),
    "repair": lambda: mf.repair_graph("a -> b -- c <- d"),
    "simulation": lambda: mf.simulate("chain", rows=20),
    "exact_bounds": lambda: bounds("exact"),
    "attention_bounds": lambda: bounds(
        "attention", mf.AttentionConfig(width=16, hidden=16, blocks=1, steps=20, most_steps=20)
    ),
    "sparse_attention_model": model_of_sparse_counts,
    "feedforward_bounds": lambda: bounds(
        "feedforward",
        mf.FeedForwardConfig(**FEEDFORWARD, warm_up_steps=2, refinement_steps=5, restarts=1),
    ),
    "sampled_dags_bounds": lambda: bounds("sampled_dags", mf.SampledDagsConfig(**FEEDFORWARD)),
    "learned_bounds": lambda: mf.bound(
        states(),
        query=QUERY,
        method="exact",
        knowledge=mf.Knowledge(tiers=[["z"], ["x", "y"]]),
        confidence=0.8,
        resamples=20,
        relearn=True,
    ),
    "response_type_bounds": lambda: mf.bound(
        states(),
        "z -> x -> y; z -> y; x <-> y; grade",
        "P(y=yes | do(x=1)) - P(y=yes | do(x=0))",
        monotone=[("x", "y")],
        confounding=2,
        confidence=0.8,
        resamples=20,
    ),
    "screening": lambda: mf.screen(states(), "z -- x -- y -- z\ngrade", "y=yes"),
    "graph_check": lambda: mf.check(states(), "z -> x -> y; grade"),
    "cpdag_config": lambda: mf.CpdagConfig(),
    "structure": lambda: mf.discover(measurements()),
    "paper_structure": lambda: mf.discover(measurements(), method="paper", config=small_vae()),
    "effect": lambda: mf.effect(
        measurements(), "t", "y", config=mf.EffectConfig(tuning_steps=2, landmarks=16)
    ),
    "effect_with_missing_codes": lambda: mf.effect(
        measurements(), "t", "y", na_values=-9, config=mf.EffectConfig(tuning_steps=2, landmarks=16)
    ),
    "effect_by_group": lambda: quick_effect(target="treated", by="kind", benchmark=["z"]),
    "effect_of_a_dose": lambda: quick_effect(dosed(), at=[0, 1, 1.5], sampling_weights="w"),
    "effect_with_many_labels": lambda: quick_effect(wards()),
    "sensitivity": lambda: quick_effect().sensitivity(["z"]),
    "effect_range": lambda: mf.effect_range(measurements(), "t", "y", "z -- t -> y <- z"),
    "paper_effect": lambda: mf.effect(measurements(), "t", "y", method="paper", config=small_vae()),
    "attention_ncm": partial(network, "AttentionNCM", [2, 3], width=4, hidden=4, blocks=1),
    "feedforward_ncm": partial(network, "FeedForwardNCM", [2, 3], hidden=[4]),
}


def make(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mf.MaskedNCMWarning)  # they are barely trained
        return MAKERS[name]()


def observe(value):
    """What a user would see of `value` and get from using it, as plain values."""
    if isinstance(value, torch.nn.Module):
        sums = {name: float(tensor.sum()) for name, tensor in value.state_dict().items()}
        return plain({"arguments": value.arguments(), "sums": sums})
    if isinstance(value, mf.CausalModel):
        return {"probability": value.probability(QUERY)}
    seen = plain(value)
    if "history" in seen:
        seen["history"] = {name: curve[-3:] for name, curve in seen["history"].items()}
    if hasattr(value, "assumptions"):
        seen["tipping point"] = round(value.tipping_point(), 3)
    elif hasattr(value, "upper_model"):
        model = value.upper_model
        seen["probability"] = model.probability("P(y=yes, grade >= high | do(z=True))")
        seen["sampled types"] = [dtype.kind for dtype in model.sample(2).dtypes]
    if hasattr(value, "predict"):
        seen["predicted"] = value.predict(NEW_ROWS)
    if hasattr(value, "data"):
        seen["data"] = value.data
    return plain(seen)


if __name__ == "__main__":
    for name in MAKERS:
        path = FOLDER / f"{name}.v{VERSION}.mncm"
        if not path.exists():
            made = make(name)
            mf.save(made, path)
            path.with_suffix(".json").write_text(json.dumps(observe(made)) + "\n")
            print(f"Wrote {path.name}, {path.stat().st_size:,} bytes")
