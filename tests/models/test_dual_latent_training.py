import numpy as np
import pytest
import torch

import maskedncm_fast as mf
from maskedncm_fast._core.run import Run
from maskedncm_fast.models.dual_latent.training import AdamSteps, NativeVaeTrainer, train_vae


@pytest.fixture(params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


def rows(count, variables):
    return torch.randn(count, variables, generator=torch.Generator().manual_seed(count))


@pytest.mark.parametrize(("variables", "latent", "count"), [(5, 24, 128), (17, 19, 97), (1, 1, 1)])
def test_the_kernels_gradient_matches_autograd(isa, threads, variables, latent, count):
    config = mf.PaperConfig(directed_entropy=3.0, bidirected_entropy=2.0, cycle=0.01)
    model = mf.models.DualLatentVAE(variables, latent, dropout=0, withheld=[0])
    model.directed.data *= 0.3
    data, noise = rows(count, variables), rows(count, 2 * latent)
    trainer = NativeVaeTrainer(model, data, config, 0)
    trainer.take_steps(AdamSteps(torch.arange(count), noise, [0.0], 0.7, 0.4))

    model.double()
    x = data.double()
    output = model(x, noise=noise.double())
    weights = config.graph_weights()
    mf.models.dual_latent_loss(
        model, x, output, kl_weight=0.7, causal_weight=0.4, weights=weights, backend="reference"
    )["loss"].backward()
    layers = [part.grad for part in (*model.encoder.parameters(), *model.decoder.parameters())]
    want = [*layers, model.directed.grad.T, model.bidirected.grad.T]
    # After one step, Adam's first moment is a tenth of the gradient.
    got = (10 * trainer._moments[0]).split([part.numel() for part in want])
    for own, expected in zip(got, want, strict=True):
        scale = expected.abs().max().item()
        torch.testing.assert_close(own.double(), expected.flatten(), rtol=0, atol=2e-5 * scale)


def test_both_backends_follow_the_same_loss_curve(isa):
    config = mf.PaperConfig(
        epochs=4, kl_end_epoch=3, annealing="linear", linear_start_epoch=1, transition_epoch=3
    )
    trained, histories = [mf.models.DualLatentVAE(5, 7) for _ in range(2)], []
    for model, backend in zip(trained, ("native", "reference"), strict=True):
        histories.append(train_vae(model, rows(300, 5), config, Run(backend, seed=3)))
    np.testing.assert_allclose(*histories, rtol=2e-4)
    assert histories[0]["causal_weight"].tolist() == [0, 0.5, 1, 1]
    torch.testing.assert_close(trained[0].directed, trained[1].directed, rtol=0, atol=1e-4)


def test_the_kernel_checks_its_rows():
    trainer = NativeVaeTrainer(mf.models.DualLatentVAE(2, 2), rows(4, 2), mf.PaperConfig(), 0)
    with pytest.raises(ValueError, match="out of range"):
        trainer.take_steps(AdamSteps(torch.tensor([4]), rows(1, 4), [0.1], 1, 1))
