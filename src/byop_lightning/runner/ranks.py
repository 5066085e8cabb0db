"""The processes of a job on several devices.

Lightning's own launcher starts each rank with the whole command line, which would replay a sweep.
So ranks start here or by torchrun, and Lightning finds their process group ready.
"""

import contextlib
import logging
import os
import sys
import uuid
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import torch
from torch import distributed as dist
from torch import multiprocessing
from torch.distributed.elastic.multiprocessing import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.hardware import choose_device
from byop_lightning.utils.interrupts import Interrupted, handlers_restored, interruptible
from byop_lightning.utils.logs import start_logging
from byop_lightning.utils.machine import keep_freed_memory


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
    config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=count,
        run_id=uuid.uuid4().hex,
        rdzv_backend="c10d",
        rdzv_endpoint="127.0.0.1:0",
        local_addr="127.0.0.1",
        max_restarts=0,
    )
    errors = multiprocessing.get_context("spawn").SimpleQueue()
    threads = max(1, torch.get_num_threads() // count)
    # The launcher would print a traceback for every error, also for one that the user can mend.
    launcher_log = logging.getLogger("torch.distributed.elastic.multiprocessing.api")
    agent_log = logging.getLogger("torch.distributed.elastic.agent.server.api")
    with contextlib.ExitStack() as stack:
        stack.enter_context(handlers_restored())
        for logger in (launcher_log, agent_log):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        try:
            elastic_launch(config, _rank_main)(work, accelerator, threads, errors)
        except SignalException as stop:
            raise Interrupted(stop.sigval) from None
        except ChildFailedError:
            if errors.empty():
                raise
            raise errors.get() from None


def _rank_main(work: Callable[[], None], accelerator: str, threads: int, errors: Any) -> None:
    # Unlike under torchrun, `threads` is this rank's whole share of the cores already.
    del os.environ["TORCHELASTIC_RUN_ID"]
    torch.set_num_threads(threads)
    start_logging()
    keep_freed_memory()
    try:
        with interruptible(), joined(accelerator):
            work()
    except (InputError, OSError, Interrupted) as error:
        errors.put(error)
        sys.exit(1)
