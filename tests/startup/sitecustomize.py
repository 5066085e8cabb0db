"""Loaded by each process that a test starts.

The garbage collector takes a quarter of such a short life, as it walks through PyTorch's objects
again and again while they are imported, and once more at the exit.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
