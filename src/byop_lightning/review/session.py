"""A project while its page is open: one lock for all requests, and a thread that refits."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from byop_lightning.project.project import Project

log = logging.getLogger(__name__)

QUIET_SECONDS = 2
"""The tables are written once nothing has happened for so long."""


class Session:
    """Answers an action at once, and brings the guesses and the files up to date behind it.

    Attributes:
        trouble: Why the last refit or writing failed, if it did.
        on_finish: Called from another thread, when the person ends the review on the page.
    """

    def __init__(self, project: Project) -> None:
        self.project = project
        self.trouble = ""
        self.on_finish: Callable[[], None] = lambda: None
        self._lock = threading.RLock()
        self._wakes = threading.Event()
        self._has_acted = False
        self._has_stale_tables = False
        self._is_over = False
        self._thread = threading.Thread(target=self._work, daemon=True)

    def start(self) -> None:
        self._wakes.set()
        self._thread.start()

    @contextmanager
    def looking(self) -> Iterator[Project]:
        """Read the project, with all that a notebook or a command has done to it meanwhile."""
        with self._lock:
            self.project.sync()
            if not self.project.has_current_refit and not self.trouble:
                self._wakes.set()
            yield self.project

    @contextmanager
    def acting(self) -> Iterator[Project]:
        with self._lock, self.project.changing():
            yield self.project
            self._has_acted = True
            self._has_stale_tables = True
        self._wakes.set()

    def write_files(self, with_report: bool) -> None:
        self._refit()  # Outside the lock, so that the page goes on meanwhile.
        with self._lock, self.project.changing():
            self.project.write_files(with_report)
            self._has_stale_tables = False

    def stop(self) -> None:
        """End the refits, and wait for the one that is under way."""
        self._is_over = True
        self._wakes.set()
        if self._thread.is_alive():
            self._thread.join()

    def close(self) -> None:
        """Bring all files up to date. If nothing has been said, there is nothing to wait for."""
        if self._has_acted or self.project.has_saved_actions:
            log.info("Your answers are saved. Writing the tables and the report.")
            self.stop()
            self.write_files(with_report=True)

    def _work(self) -> None:
        while self._wakes.wait() and not self._is_over:
            self._wakes.clear()
            try:
                self._refit()
                if self._has_stale_tables and not self._wakes.wait(QUIET_SECONDS):
                    self.write_files(with_report=False)
                self.trouble = ""
            except Exception as error:  # The page goes on, and says so.
                self.trouble = f"Your answers are saved, but updating from them failed: {error}"
                log.error("%s", self.trouble)

    def _refit(self) -> None:
        with self._lock:
            if self.project.has_current_refit:
                return
            work = self.project.prepare_refit()
        refit = work()
        with self._lock:
            if not self.project.has_current_refit:
                self.project.take_refit(refit)
