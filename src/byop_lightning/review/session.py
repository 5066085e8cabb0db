"""A project while its page is open: one lock for all requests, and a thread that refits."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from byop_lightning.project.project import Project, workspace_of
from byop_lightning.project.report.files import update_files
from byop_lightning.project.workspace import Workspace, learning
from byop_lightning.review.jobs import Job, Turns

log = logging.getLogger(__name__)

NUM_QUESTIONS = 50
QUIET_SECONDS = 2
"""The tables are written after this many seconds without an action."""


class Session:
    """Answers an action at once, and brings the guesses and the files up to date behind it.

    Attributes:
        questions: The last that were chosen. Actions may have followed.
        trouble: Why the last refit or writing failed, if it did.
        jobs: The latest long work of each kind.
        on_finish: Called from another thread, when the person ends the review on the page.
    """

    def __init__(self, project: Project) -> None:
        self.project = project
        self.workspace = workspace_of(project)
        self.questions: learning.Questions | None = None
        self.trouble = ""
        self.on_finish: Callable[[], None] = lambda: None
        self.jobs: dict[str, Job] = {}
        self._turns = Turns(
            partial(Project.open, self.workspace.folder.path, trust=self.workspace.trust)
        )
        self._lock = threading.RLock()
        self._wakes = threading.Event()
        self._has_acted = False
        self._has_stale_tables = False
        self._is_over = False
        self._thread = threading.Thread(target=self._work, daemon=True)

    @property
    def is_refitting(self) -> bool:
        """Whether the guesses or the questions are behind the last action."""
        head = self.workspace.history.head
        return not self.questions or self.questions.labels.action.id != head.id

    def start(self) -> None:
        self._wakes.set()
        self._thread.start()

    @contextmanager
    def looking(self) -> Iterator[Workspace]:
        """Read the project, with all that a notebook or a command has done to it meanwhile."""
        with self._lock:
            self.workspace.sync()
            if self.is_refitting and not self.trouble:
                self._wakes.set()
            yield self.workspace

    @contextmanager
    def acting(self) -> Iterator[Workspace]:
        with self._lock, self.workspace.changing():
            yield self.workspace
            self._has_acted = True
            self._has_stale_tables = True
        self._wakes.set()

    def start_job(self, name: str, title: str, work: Callable[[Project], Any]) -> dict[str, Any]:
        self.jobs[name] = Job(title, work, self._turns)
        return self.jobs[name].describe()

    def write_files(self, with_report: bool) -> None:
        self.refit()
        with self._lock, self.workspace.changing():
            update_files(self.workspace, with_report)
            self._has_stale_tables = False

    def stop(self) -> None:
        """End the refits, and wait for the one that is under way."""
        self._is_over = True
        self._wakes.set()
        if self._thread.is_alive():
            self._thread.join()

    def close(self) -> None:
        """Bring all files up to date. If nothing has been said, there is nothing to wait for."""
        if "export" in self.jobs:
            self.jobs["export"].wait()
        if self._has_acted or len(self.workspace.history.actions) > 1:
            log.info("Your answers are saved. Writing the tables and the report.")
            self.stop()
            self.write_files(with_report=True)

    def _work(self) -> None:
        while self._wakes.wait() and not self._is_over:
            self._wakes.clear()
            try:
                self.refit()
                if self._has_stale_tables and not self._wakes.wait(QUIET_SECONDS):
                    self.write_files(with_report=False)
                self.trouble = ""
            except Exception as error:  # The page keeps working, and shows the error.
                self.trouble = f"Your answers are saved, but updating from them failed: {error}"
                log.error("%s", self.trouble)

    def refit(self) -> None:
        """Guess again and choose questions, outside the lock so that the page goes on meanwhile."""
        with self._lock:
            if not self.is_refitting:
                return
            labels = self.workspace.labels
            index = self.workspace.index
        inference = learning.infer(index, labels)
        guesses = None if labels.is_current else learning.refit(index, labels, inference)
        questions = learning.suggest(index, labels, inference, NUM_QUESTIONS)
        with self._lock:
            if guesses:
                self.workspace.take_guesses(labels, guesses)
            self.questions = questions
