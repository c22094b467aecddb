from ._accelerate import accelerate as accelerate
from ._acyclicity import acyclicity as acyclicity
from ._acyclicity_and_gradient import acyclicity_and_gradient as acyclicity_and_gradient
from ._attention_mask import AttentionMask as AttentionMask
from ._masked_attention import masked_attention as masked_attention
from ._mmd import mmd as mmd
from ._scaled_dot_product_attention import (
    scaled_dot_product_attention as scaled_dot_product_attention,
)
from ._synchronous_valuation import ValuationPlan as ValuationPlan
from ._synchronous_valuation import synchronous_valuation as synchronous_valuation
