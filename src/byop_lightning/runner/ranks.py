"""The processes of a job on several devices.

Lightning's own launcher starts each rank with the whole command line, which would replay a sweep.
So ranks start here or by torchrun, and Lightning finds their process group ready.
"""

import contextlib
import os
import socket
import sys
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import torch
from torch import distributed as dist
from torch import multiprocessing

from byop_lightning.utils.allocator import keep_freed_memory
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.hardware import choose_device
from byop_lightning.utils.interrupts import Interrupted, interruptible
from byop_lightning.utils.logs import start_logging


@contextlib.contextmanager
def joined(accelerator: str) -> Iterator[None]:
    """Be one of the ranks that the environment names, unless this process has joined them."""
    on_gpu = choose_device(accelerator).type == "cuda"
    if dist.is_initialized():
        require(
            on_gpu or dist.get_backend() != "nccl",
            "This run trains on CPUs, but its ranks have met on GPUs. Add accelerator=cpu.",
        )
        yield
        return
    if on_gpu:
        _check_gpu_count(int(os.environ["LOCAL_WORLD_SIZE"]))
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    # A rank may wait for long while another downloads, or waits for another job's pretraining.
    dist.init_process_group("nccl" if on_gpu else "gloo", timeout=timedelta(days=1))
    yield
    dist.barrier()
    dist.destroy_process_group()


def _check_gpu_count(wanted: int) -> None:
    count = torch.cuda.device_count()
    require(wanted <= count, f"This needs {wanted} GPUs, and there are {count}. Lower devices.")


def spawn_ranks(work: Callable[[], None], count: int, accelerator: str) -> None:
    """Call `work`, which must be picklable, on each of `count` new processes."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    errors = multiprocessing.get_context("spawn").SimpleQueue()
    threads = max(1, torch.get_num_threads() // count)
    ranks = multiprocessing.spawn(
        _rank_main, (work, count, accelerator, port, threads, errors), count, join=False
    )
    try:
        while not ranks.join(grace_period=5):
            pass
    except (multiprocessing.ProcessExitedException, multiprocessing.ProcessRaisedException):
        if errors.empty():
            raise
        raise errors.get() from None
    finally:
        for process in ranks.processes:
            process.terminate()
        for process in ranks.processes:
            process.join(timeout=15)
            process.kill()


def _rank_main(
    rank: int,
    work: Callable[[], None],
    count: int,
    accelerator: str,
    port: int,
    threads: int,
    errors: Any,
) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), GROUP_RANK="0")
    os.environ.update(WORLD_SIZE=str(count), LOCAL_WORLD_SIZE=str(count))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    torch.set_num_threads(threads)
    start_logging()
    keep_freed_memory()
    try:
        with interruptible(), joined(accelerator):
            work()
    except (InputError, OSError, Interrupted) as error:
        errors.put(error)
        sys.exit(1)
