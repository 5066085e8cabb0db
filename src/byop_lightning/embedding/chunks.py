"""Sharing work on many images between threads."""

from collections.abc import Callable, Sequence

import torch
from joblib import Parallel, delayed

from byop_lightning.utils.hardware import worker_threads
from byop_lightning.utils.progress import progress_bar


def in_chunks(
    description: str,
    work: Callable[[Sequence[int]], object],
    rows: Sequence[int],
    size: int,
    threads: int | None = None,
) -> None:
    """Run `work` on chunks of `rows`. Each core takes whole ones, and so waits for no other."""

    def on_one_core(chunk: Sequence[int]) -> int:
        torch.set_num_threads(1)
        work(chunk)
        return len(chunk)

    threads_before = torch.get_num_threads()
    pool = Parallel(threads or worker_threads(), backend="threading", return_as="generator")
    tasks = (
        delayed(on_one_core)(rows[start : start + size]) for start in range(0, len(rows), size)
    )
    try:
        with progress_bar(description, len(rows), "image") as bar:
            for count in pool(tasks):
                bar.update(count)
    finally:
        torch.set_num_threads(threads_before)
