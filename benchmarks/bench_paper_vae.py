"""One epoch of the published VAE, native against the torch reference."""

from functools import partial

import pytest
import torch

import maskedncm_fast as mf
from maskedncm_fast.models.dual_latent.training import NativeVaeTrainer, TorchVaeTrainer


@pytest.mark.parametrize(("preset", "variables"), [("fc", 5), ("er_12_50_10", 12)])
def bench_paper_epoch(compare, preset, variables):
    config = mf.PaperConfig.preset(preset)
    data = torch.randn(4000, variables, generator=torch.Generator().manual_seed(0))
    model = partial(mf.models.DualLatentVAE, variables, config.latent_size or 24)
    trainers = (
        NativeVaeTrainer(model(), data, config, 0),
        TorchVaeTrainer(model(), data, config, 0, "reference"),
    )
    ours, theirs = (partial(t.epoch, config.transition_epoch, lambda steps: None) for t in trainers)
    assert ours()["loss"] == pytest.approx(theirs()["loss"], rel=1e-3)
    compare(
        f'One `"paper"` epoch, 4,000 rows of {variables} variables, against the reference',
        ours,
        {"reference": theirs},
        at_least=3,
    )
