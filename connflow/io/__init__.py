"""Files in and out: BIDS folders, manifests, images, tables and results.

The public names are in ``__init__.pyi``, and load on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
