"""The processes of a job on several devices.

Lightning's own launcher starts each rank with the whole command line, which would replay a sweep.
So ranks start here or by torchrun, and Lightning finds their process group ready.
"""

import os
import socket
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
from torch import distributed as dist
from torch import multiprocessing

from byop_lightning.allocator import keep_freed_memory
from byop_lightning.cli.console import start_logging
from byop_lightning.cli.launch import Job
from byop_lightning.cli.pipeline import run
from byop_lightning.cli.plan import Plan
from byop_lightning.errors import InputError
from byop_lightning.hardware import choose_device
from byop_lightning.interrupts import Interrupted, interruptible


def run_as_rank(job: Job, prepare: Callable[[], Plan] | None = None) -> None:
    """Join the ranks that the environment names. One with `prepare` fills the caches first."""
    on_gpu = choose_device(job.config["accelerator"]).type == "cuda"
    if on_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    # Ranks wait while the first one downloads or embeds. The launcher ends them if it fails.
    dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo", timeout=timedelta(days=1))
    plan = prepare() if prepare else None
    dist.barrier()
    run(plan or Plan(job.config, job.images, job.folder.checkpoint), job.folder, job.group)
    dist.barrier()
    dist.destroy_process_group()


def spawn_ranks(job: Job) -> None:
    count = job.config["devices"]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    errors = multiprocessing.get_context("spawn").SimpleQueue()
    threads = max(1, torch.get_num_threads() // count)
    ranks = multiprocessing.spawn(_rank_main, (job, port, threads, errors), count, join=False)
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


def _rank_main(rank: int, job: Job, port: int, threads: int, errors: Any) -> None:
    count = str(job.config["devices"])
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), GROUP_RANK="0")
    os.environ.update(WORLD_SIZE=count, LOCAL_WORLD_SIZE=count)
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    torch.set_num_threads(threads)
    start_logging()
    keep_freed_memory()
    try:
        with interruptible():
            run_as_rank(job)
    except (InputError, OSError, Interrupted) as error:
        errors.put(error)
        sys.exit(1)
