"""The public operators: native kernels that work with autograd and `torch.compile`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
