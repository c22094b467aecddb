from functools import partial

import numpy as np
import pandas as pd
import torch

import maskedncm_fast as mf
from maskedncm_fast.models.dual_latent.training import NativeVaeTrainer


def _paper_epoch():
    data = torch.randn(4000, 5, generator=torch.Generator().manual_seed(0))

    def run():
        trainer = NativeVaeTrainer(mf.models.DualLatentVAE(5), data, mf.PaperConfig(), 0)
        return trainer.epoch(100, lambda steps: None)

    return run


def _table(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4, rows))
    t = x[0] + rng.logistic(size=rows) > 0
    y = np.sin(x[0] * x[1]) + t * x[2] + 0.3 * rng.normal(size=rows)
    return pd.DataFrame(x.T).assign(t=t, y=y)


def _effect():
    return partial(mf.effect, _table(200), "t", "y", config=mf.EffectConfig(tuning_steps=10))


def _predict():
    return partial(_effect()().predict, _table(20_000))


def _by_group():
    data = _table(200).assign(group=np.arange(200) % 3, site=np.arange(200) % 20)
    options = {"target": "treated", "by": "group", "cluster": "site"}
    return partial(mf.effect, data, "t", "y", **options, config=mf.EffectConfig(tuning_steps=10))


def _dose():
    data = _table(200).drop(columns="t")
    return partial(mf.effect, data, 0, "y", config=mf.EffectConfig(tuning_steps=10))


def _range():
    graph = "0 -- t -- 1 -- 0\n0 -> y <- 1\nt -> y"
    config = mf.EffectConfig(tuning_steps=5)
    return partial(mf.effect_range, _table(200), "t", "y", graph, config=config)


def _sensitivity():
    found = _effect()
    return lambda: found().sensitivity(["0"])


WORKLOADS = {
    "paper_epoch": _paper_epoch,
    "effect": _effect,
    "effect_predict": _predict,
    "effect_by_group": _by_group,
    "effect_of_a_dose": _dose,
    "effect_range": _range,
    "effect_sensitivity": _sensitivity,
}
