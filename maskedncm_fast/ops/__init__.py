"""The public operators: native kernels that work with autograd and `torch.compile`."""

from typing import TYPE_CHECKING

from .._core.lazy import export_lazily

if TYPE_CHECKING:
    from .acyclicity import acyclicity as acyclicity
    from .masked_attention import masked_attention as masked_attention
    from .mmd import mmd as mmd
    from .synchronous_valuation import ValuationPlan as ValuationPlan
    from .synchronous_valuation import synchronous_valuation as synchronous_valuation

__all__, __getattr__, __dir__ = export_lazily(__name__)
