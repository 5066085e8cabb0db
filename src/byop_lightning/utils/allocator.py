"""Tuning of the C library's allocator."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """Make glibc reuse a step's large tensors, which it would return to the system and then fault
    in again, page by page. It affects the whole process, so only our commands call it."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold = -1
        mmap_max = -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)
