"""What a sweep's fork server imports, once for all jobs."""

import atexit
import os

import byop_lightning.runner.pipeline  # noqa: F401

# The server has nothing to save, and would outlive the command while torch unloads.
atexit.register(os._exit, 0)
