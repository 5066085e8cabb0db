"""Any order of actions on a project keeps every answer, can be undone, and has one table."""

import itertools
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
from helpers import read_rows
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from reviewing import JUNK, save_table

from byop_lightning import Project
from byop_lightning.project.project import workspace_of
from byop_lightning.utils.errors import InputError
from byop_lightning.utils.text import as_typed

PLACES = st.integers(0, 10**4)
NAMES = st.sampled_from(["jay", "tit", "007", "grün"])
NUMBERS = itertools.count()


class Review(RuleBasedStateMachine):
    """Keeps its own record of the answers, and the table before each action."""

    def __init__(self):
        super().__init__()
        self.folder = Path(shutil.copytree("run", f"run{next(NUMBERS)}"))
        self.project = Project.open(self.folder)
        self.answers = {}
        self.before = []
        self.exports = []

    def image(self, place):
        ids = workspace_of(self.project).labels.catalog.ids
        return ids[place % len(ids)]

    def label(self, place):
        labels = [label for label in self.project.counts()["label"] if label != JUNK]
        return labels[place % len(labels)]

    def act(self, action, answers=(), renamed=None):
        """Take an action. `renamed` says which label follows one of its images from now on."""
        before = (self.project.table(), self.answers)
        count = len(workspace_of(self.project).history.done)
        try:
            action()
        except InputError:
            assert self.project.table().equals(before[0])
            return
        if len(workspace_of(self.project).history.done) > count:
            self.before.append(before)
        self.answers = {key: (renamed or {}).get(x, x) for key, x in self.answers.items()}
        self.answers |= dict(answers)

    @rule(place=PLACES, name=NAMES)
    def name(self, place, name):
        label = self.label(place)
        self.act(lambda: self.project.name(label, name), renamed={label: name})

    @rule(first=PLACES, second=PLACES)
    def merge(self, first, second):
        label = self.label(first)
        into = self.label(second)
        keeps_name = into.startswith("cluster_") and not label.startswith("cluster_")
        renamed = {into: label} if keeps_name else {label: into}
        self.act(lambda: self.project.merge(label, into), renamed=renamed)

    @rule(place=PLACES)
    def split(self, place):
        self.act(lambda: self.project.split(self.label(place)))

    @rule(places=st.lists(PLACES, min_size=1, max_size=6), name=NAMES | st.just(JUNK))
    def answer(self, places, name):
        answers = {self.image(place): name for place in places}
        self.act(lambda: self.project.answer(answers), answers)

    @rule(name=NAMES)
    def answer_a_question(self, name):
        answers = dict.fromkeys(self.project.suggest(1), name)
        self.act(lambda: self.project.answer(answers), answers)

    @rule(place=PLACES)
    def accept(self, place):
        label = self.label(place)
        stray, *page = self.project.members(label)[:6]
        self.act(lambda: self.project.accept(label, page, but=[stray]), dict.fromkeys(page, label))
        self.answers.pop(stray, None)

    @rule()
    def export(self):
        self.exports.append(read_rows(self.project.export(f"{next(NUMBERS)}.csv", "csv")))

    @precondition(lambda self: self.exports)
    @rule(place=PLACES)
    def read_an_untouched_table_back(self, place):
        ids = set(self.project.table()["id"])
        rows = self.exports[place % len(self.exports)]
        save_table("back.csv", [row for row in rows if row["id"] in ids])
        before = self.project.table()
        self.project.read_answers("back.csv")
        assert self.project.table().equals(before)

    @rule(place=PLACES, name=NAMES)
    def correct_a_table(self, place, name):
        rows = read_rows(self.project.export(f"{next(NUMBERS)}.csv", "csv"))
        row = rows[place % len(rows)]
        answers = {} if row["label"] == name else {row["id"]: name}
        row["label"] = name
        save_table("back.csv", rows)
        self.act(lambda: self.project.read_answers("back.csv"), answers)

    @precondition(lambda self: workspace_of(self.project).labels.latest_batch < 3)
    @rule(kind=st.integers(0, 6))
    def add_a_batch(self, kind):
        number = next(NUMBERS)
        features = np.eye(24)[kind] + np.random.default_rng(number).normal(0, 0.06, (12, 24))
        np.savez("batch.npz", features=features, id=[f"{number}.{row}x" for row in range(12)])
        self.act(lambda: self.project.add("batch.npz"))

    @rule()
    def reopen(self):
        before = self.project.table()
        self.project = Project.open(self.folder)
        assert self.project.table().equals(before)

    @precondition(lambda self: self.before)
    @rule()
    def undo(self):
        self.project.undo()
        table, self.answers = self.before.pop()
        assert self.project.table().equals(table)

    @invariant()
    def the_answers_stand_and_every_output_agrees(self):
        table = self.project.table()
        said = table[table["source"] == "confirmed"]
        assert dict(zip(said["id"], said["label"], strict=True)) == self.answers
        written = read_rows(self.folder / "dataset.csv")
        assert [as_typed(row["label"]) for row in written] == table["label"].tolist()

        pool = table.iloc[workspace_of(self.project).labels.catalog.pool]
        counts = {
            as_typed(x["label"]): int(x["images"]) for x in read_rows(self.folder / "counts.csv")
        }
        assert counts == Counter(pool["label"])
        assignments = read_rows(self.folder / "assignments.csv")
        for row, label in zip(assignments, pool["label"], strict=True):
            name = as_typed(row["name"]) or f"cluster_{int(row['cluster']):03d}"
            assert label == (JUNK if row["fits_nothing"] == "1" else name)


def test_any_order_of_actions(squares, monkeypatch):
    monkeypatch.setattr(
        "byop_lightning.project.report.page.write_report", lambda path, *_, **__: path.touch()
    )
    options = settings(
        max_examples=5, stateful_step_count=20, suppress_health_check=list(HealthCheck)
    )
    run_state_machine_as_test(Review, settings=options)
