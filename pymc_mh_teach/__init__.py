"""Metropolis-Hastings step methods for PyMC that are meant to be read.

Start with `kernel.transition`: it is the whole algorithm, and every sampler here runs it.
"""

import lazy_loader

# Names load on first use, so that the import costs nothing. __init__.pyi lists them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
