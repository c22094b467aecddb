"""The networks, as ordinary `torch.nn.Module`s."""

from typing import TYPE_CHECKING

from .._core.lazy import export_lazily

if TYPE_CHECKING:
    from .attention_ncm import AttentionNCM as AttentionNCM
    from .dual_latent_loss import MixedGraphWeights as MixedGraphWeights
    from .dual_latent_loss import dual_latent_loss as dual_latent_loss
    from .dual_latent_loss import mixed_graph_loss as mixed_graph_loss
    from .dual_latent_vae import DualLatentVAE as DualLatentVAE
    from .dual_latent_vae import VAEOutput as VAEOutput
    from .feedforward import FeedForwardNCM as FeedForwardNCM
    from .schedules import causal_annealing as causal_annealing
    from .schedules import cosine_decay as cosine_decay
    from .schedules import exponential_decay as exponential_decay
    from .schedules import kl_annealing as kl_annealing

__all__, __getattr__, __dir__ = export_lazily(__name__)
