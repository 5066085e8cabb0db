"""A review while its page is open: one lock for all requests, and a thread that refits."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from byop_lightning.project.review import Review
from byop_lightning.runner.reviewed import ReviewedRun

log = logging.getLogger(__name__)
QUIET_SECONDS = 2
"""The tables are written once nothing has happened for so long."""


class Session:
    """Keeps the guesses, the questions and the run's tables up to date with the actions.

    Attributes:
        is_ready: The first refit is over, so there are questions.
        trouble: Why the last refit or writing failed, if it did.
    """

    def __init__(self, run: ReviewedRun) -> None:
        self.run = run
        self.review = run.review
        self.space = run.space
        self.is_ready = len(run.review.guessed.questions) > 0
        self.trouble = ""
        self.lock = threading.RLock()
        self._files_lock = threading.Lock()
        self._changed = threading.Event()
        self._is_over = False
        self._changed.set()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    @contextmanager
    def acting(self) -> Iterator[Review]:
        with self.lock:
            yield self.review
        self._changed.set()

    def write_files(self, with_report: bool) -> None:
        """Write the tables, unless they are still the run's own."""
        with self._files_lock:
            with self.lock:
                labels = self.review.labels
                is_untouched = self.review.is_untouched
            if not is_untouched or self.run.is_published:
                self.run.publish(labels, with_report)

    def stop(self) -> None:
        """End the refits, and wait for the one that is under way."""
        self._is_over = True
        self._changed.set()
        self._thread.join()

    def close(self) -> None:
        """Bring all files up to date. An untouched review has nothing to wait for."""
        if not self.review.is_untouched or self.run.is_published:
            log.info("Your answers are saved. Writing the tables and the report.")
            self.stop()
            if self.review.needs_refit:
                self._refit()
            self.write_files(with_report=True)

    def _work(self) -> None:
        while self._changed.wait():
            self._changed.clear()
            if self._is_over:
                return
            try:
                self._refit()
                if not self._changed.wait(QUIET_SECONDS):
                    self.write_files(with_report=False)
                self.trouble = ""
            except Exception as error:  # The page goes on, and says so.
                self.trouble = f"Your answers are saved, but updating from them failed: {error}"
                log.error("%s", self.trouble)

    def _refit(self) -> None:
        store = self.review.store
        assert store
        if self.space.nearest is None:
            self.space.prepare(store, may_write=True)
        with self.lock:
            labels = self.review.labels
            is_untouched = self.review.is_untouched
        guessed = self.space.refit(labels, is_untouched)
        with self.lock:
            self.review.take(guessed)
            self.is_ready = True
        store.save("guessed", guessed._asdict())
