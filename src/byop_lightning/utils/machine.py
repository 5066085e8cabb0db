"""The processor's name and the C library's allocator, without importing torch."""

import ctypes
import platform
from pathlib import Path


def processor_name() -> str:
    return about_cpu("model name") or platform.machine()


def about_cpu(key: str) -> str:
    """Return what Linux says about the processor, or nothing on other systems."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(key)), "")


def keep_freed_memory() -> None:
    """Make glibc reuse a step's large tensors, which it would return to the system and then fault
    in again, page by page. It affects the whole process, so only our commands call it."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold = -1
        mmap_max = -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)


def return_freed_memory() -> None:
    """Give back what a finished step has left. glibc would keep it for the threads that had it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
