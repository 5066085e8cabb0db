"""Novel class discovery on long-tailed data.

`__init__.pyi` lists the whole public interface. A name is imported on first use, so that nobody
waits for torch or Lightning who does not need them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
