"""The networks, as ordinary `torch.nn.Module`s."""

from typing import TYPE_CHECKING

from .._core.lazy import export_lazily

if TYPE_CHECKING:
    pass

__all__, __getattr__, __dir__ = export_lazily(__name__)
