"""What can be said about the processor without importing torch."""

import platform
from pathlib import Path


def processor_name() -> str:
    return about_cpu("model name") or platform.machine()


def about_cpu(key: str) -> str:
    """Return what Linux says about the processor, or nothing on other systems."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(key)), "")
