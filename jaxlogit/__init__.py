"""Logistic regression on JAX: write the likelihood once, and autodiff supplies the rest."""

import lazy_loader

# Names are listed in __init__.pyi and load on first use: JAX alone takes half a second to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
