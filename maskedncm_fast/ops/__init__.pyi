from ._acyclicity import acyclicity as acyclicity
from ._masked_attention import masked_attention as masked_attention
from ._mmd import mmd as mmd
from ._synchronous_valuation import ValuationPlan as ValuationPlan
from ._synchronous_valuation import synchronous_valuation as synchronous_valuation
