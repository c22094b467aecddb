from .operators.acyclicity import acyclicity as acyclicity
from .operators.masked_attention import masked_attention as masked_attention
from .operators.mmd import mmd as mmd
from .operators.synchronous_valuation import synchronous_valuation as synchronous_valuation
