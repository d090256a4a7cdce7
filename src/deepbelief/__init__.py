"""From restricted Boltzmann machines to deep neural networks."""

import lazy_loader

__version__ = "0.2.0"

# The public names are in __init__.pyi. They load on first use, so that `deepbelief --help` does not
# import scikit-learn.
__getattr__, __dir__, _public_names = lazy_loader.attach_stub(__name__, __file__)
# `plot` requires an optional dependency, so `import *` excludes the submodules.
__all__ = [name for name in _public_names if name not in ("plot", "theory")]
