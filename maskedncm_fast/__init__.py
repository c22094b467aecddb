"""Bounds on interventions over an equivalence class, and discovery with hidden confounders."""

import lazy_loader

__version__ = "0.1.0"

# The public names are listed in __init__.pyi, and imported on first use: torch takes seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
