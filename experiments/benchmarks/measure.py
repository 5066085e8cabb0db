"""Clocks and memory gauges that the benchmarks share."""

import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

STATUS = Path("/proc/self/status")


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(work: Callable[[], object]) -> float:
    start = now()
    work()
    return now() - start


def take_peak_gigabytes() -> float:
    """The peak since the last call: of the GPU if there is one, else of the process, on Linux."""
    if torch.cuda.is_available():
        peak = torch.cuda.max_memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        return peak / 1e9
    if not STATUS.exists():
        return float("nan")
    kilobytes = int(STATUS.read_text().split("VmHWM:")[1].split()[0])
    STATUS.with_name("clear_refs").write_text("5")
    return kilobytes * 1024 / 1e9


def median_and_range(times: Sequence[float]) -> str:
    """In milliseconds."""
    median = 1000 * statistics.median(times)
    low = 1000 * min(times)
    high = 1000 * max(times)
    return f"{median:.1f} ({low:.1f} to {high:.1f})"


def median_ratio(times: Sequence[float], others: Sequence[float]) -> float:
    """Over neighbouring pairs, so that a drift in the machine's speed cancels."""
    return statistics.median(a / b for a, b in zip(times, others, strict=True))
