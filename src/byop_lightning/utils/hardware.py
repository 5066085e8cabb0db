"""Choices that depend on the machine."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from joblib import cpu_count

from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.machine import about_cpu, processor_name


def choose_device(accelerator: str = "auto") -> torch.device:
    """The device that trains: this rank's NVIDIA GPU, or else the CPU."""
    require(
        accelerator != "cuda" or torch.cuda.is_available(),
        "accelerator=cuda, but PyTorch sees no GPU. Use accelerator=cpu.",
    )
    require(
        accelerator != "mps" or torch.backends.mps.is_available(),
        "accelerator=mps, but PyTorch sees no Apple GPU. Use accelerator=cpu.",
    )
    if accelerator in ("cpu", "mps") or not torch.cuda.is_available():
        return torch.device("cpu")
    try:
        # With its index, since a new thread starts on GPU 0 whatever its process has chosen.
        device = torch.device("cuda", torch.cuda.current_device())
    except RuntimeError as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"PyTorch {torch.__version__} sees a GPU, but cannot start CUDA {torch.version.cuda} "
            f"on it: {reason} Update the driver, install a wheel for its CUDA version, or use "
            "accelerator=cpu."
        ) from error
    _check_kernels(device)
    return device


@contextmanager
def hiding_gpus(device: torch.device) -> Iterator[None]:
    """If `device` is the CPU, keep Lightning from touching a GPU within this block.

    It starts CUDA to save the random state whenever it sees a GPU, which fails under an old driver.
    CUDA_VISIBLE_DEVICES would hide the GPUs from the caller's process for good.
    """
    with ExitStack() as stack:
        if device.type == "cpu":
            stack.enter_context(patch.object(torch.cuda, "is_available", lambda: False))
            stack.enter_context(patch.object(torch.cuda, "device_count", lambda: 0))
            stack.enter_context(patch.object(torch.backends.mps, "is_available", lambda: False))
        yield


def choose_embedding_device(accelerator: str = "auto") -> torch.device:
    """The device that runs a frozen model. Unlike training, that may be an Apple GPU."""
    device = choose_device(accelerator)
    if device.type == "cpu" and accelerator != "cpu" and torch.backends.mps.is_available():
        return torch.device("mps")
    return device


def _check_kernels(device: torch.device) -> None:
    """Refuse a GPU that this build of PyTorch was not compiled for."""
    capability = torch.cuda.get_device_capability(device)
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    # Machine code (sm) runs within its major version, and portable code on all later ones.
    fits = [
        (int(major), int(minor)) <= capability and (kind != "sm" or int(major) == capability[0])
        for kind, major, minor in built
    ]
    wheel = "cu126" if capability < (10, 0) else "cu130"
    require(
        any(fits) or not built,
        f"PyTorch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(device)}. "
        f"Use accelerator=cpu, or install the {wheel} wheel: pip install --force-reinstall torch "
        f"torchvision --index-url https://download.pytorch.org/whl/{wheel}",
    )


def choose_precision(precision: str, device: torch.device) -> str:
    """Resolve `auto` to bfloat16 only where it is native: emulated, it is many times slower.

    With `int8`, all but a frozen model's pass is in float, which is chosen in the same way.
    """
    if precision not in ("auto", "int8"):
        return precision
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and "avx512_bf16" in about_cpu("flags").split()
    return "bfloat16" if native else "float32"


def worker_threads() -> int:
    """How many threads may decode and embed images in this process."""
    ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    # torchrun gives each of several ranks one thread, however many cores there are.
    if "TORCHELASTIC_RUN_ID" in os.environ and ranks_here > 1:
        return max(torch.get_num_threads(), cpu_count() // ranks_here)
    return torch.get_num_threads()


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name = processor_name()
    threads = torch.get_num_threads()
    capability = torch.backends.cpu.get_cpu_capability()
    return f"{name} ({capability}), {threads} {'thread' if threads == 1 else 'threads'}"
