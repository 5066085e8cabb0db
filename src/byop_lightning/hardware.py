"""Choices that depend on the machine."""

import platform
from pathlib import Path

import torch

from byop_lightning.errors import require


def choose_device(accelerator: str = "auto") -> torch.device:
    require(
        accelerator != "cuda" or torch.cuda.is_available(),
        "accelerator=cuda, but PyTorch sees no GPU. Use accelerator=cpu.",
    )
    use_cuda = accelerator != "cpu" and torch.cuda.is_available()
    return torch.device("cuda" if use_cuda else "cpu")


def choose_precision(precision: str, device: torch.device) -> str:
    """Resolve `auto` to bfloat16 only where it is native: emulated, it is many times slower."""
    if precision != "auto":
        return precision
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native else "float32"


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    name = names[0] if names else platform.machine()
    threads = torch.get_num_threads()
    capability = torch.backends.cpu.get_cpu_capability()
    return f"{name} ({capability}), {threads} thread{'s' * (threads > 1)}"
