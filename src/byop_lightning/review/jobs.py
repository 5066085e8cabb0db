"""Long work for the page, such as an export. It runs beside the answers, and shows its progress."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

from byop_lightning.project.project import Project
from byop_lightning.utils.errors import InputError
from byop_lightning.utils.logs import watching_progress

log = logging.getLogger(__name__)


class Job:
    """One piece of work in a thread of its own.

    Args:
        work: It gets a project that no other thread uses meanwhile, and returns plain data.
        turn: Gives that project, once the earlier jobs have ended.
    """

    def __init__(self, title: str, work: Callable[[Project], Any], turn: "Turns") -> None:
        self.title = title
        self._began = time.monotonic()
        self._bar: tqdm | None = None
        self._ending: dict[str, Any] = {}
        self._thread = threading.Thread(target=self._run, args=(work, turn), daemon=True)
        self._thread.start()

    def _run(self, work: Callable[[Project], Any], turn: "Turns") -> None:
        try:
            with watching_progress(lambda bar: setattr(self, "_bar", bar)):
                self._ending = {"result": turn.take(work)}
        except Exception as error:  # The page shows it, and goes on.
            if not isinstance(error, InputError | OSError):
                log.exception("%s failed.", self.title)
            self._ending = {"error": str(error)}

    def wait(self) -> None:
        self._thread.join()

    def describe(self) -> dict[str, Any]:
        bar = self._bar
        is_counting = bar is not None and bar.n < bar.total
        return {
            "title": self.title,
            "seconds": int(time.monotonic() - self._began),
            "step": [bar.desc, bar.n, bar.total] if bar and is_counting else None,
            "is_done": bool(self._ending),
            **self._ending,
        }


class Turns:
    """Lends the jobs a second view of the project, one at a time, so the page's own stays free."""

    def __init__(self, open_project: Callable[[], Project]) -> None:
        self._open_project = open_project
        self._project: Project | None = None
        self._lock = threading.Lock()

    def take(self, work: Callable[[Project], Any]) -> Any:
        with self._lock:
            self._project = self._project or self._open_project()
            return work(self._project)
