"""Random work on a project, which after each step must equal a twin that had an easy life.

python -m experiments.twins [STEPS [SEED]]

The project is reopened, undone, redone, starved of disk space and killed. Its twin stays in memory,
and takes only the steps that stand. The tests run this briefly. Killing needs `os.fork`.
"""

import logging
import os
import shutil
import signal
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from random import Random
from typing import Any, NamedTuple
from unittest.mock import patch

import hypothesis
import numpy as np
import pandas as pd
from hypothesis import stateful, strategies

from byop_lightning import InputError, Project
from byop_lightning.cli.main import main as run
from byop_lightning.project.project import workspace_of
from byop_lightning.project.report.files import update_files
from byop_lightning.project.store.store import note_asked
from byop_lightning.project.workspace import Workspace
from byop_lightning.review.server import make_app
from byop_lightning.review.session import Session
from experiments.pools.person import in_memory

Verb = Callable[[Project], Any]
NAMES = ["jay", "tit", "007", "grün", "(junk)"]
RANDOM = strategies.randoms(use_true_random=True)
WRITERS = ("database.py", "storage.py", "ownership.py")
"""A kill comes at a line of these files, which do all the writing."""
DISK = [
    "byop_lightning.project.store.database.Database.commit",
    "byop_lightning.project.store.database.Database._write_blob",
    "byop_lightning.project.store.database.Database._back_up",
    "byop_lightning.project.report.files.write_again",
]


class Step(NamedTuple):
    verb: Verb
    asked: set[str]
    """The questions that had been suggested by then. Undo does not take those back."""


def save_batch(file: Path, size: int, seed: int, labels: list[str] | None = None) -> Path:
    """Write features of seven classes, which overlap so that answers change other labels."""
    random = np.random.default_rng(seed)
    kinds = np.arange(size) % 5 if labels else random.integers(0, 7, size)
    features = np.eye(16)[kinds] + random.normal(0, 0.22, (size, 16))
    ids = [f"image {seed}.{row}" for row in range(size)]
    np.savez(file, features=features, id=ids, label=labels or [""] * size)
    return file


def prepare(home: Path) -> None:
    """Make a run, and a colleague's copy of it that has been worked on."""
    first = save_batch(
        home / "first.npz", 90, seed=0, labels=["a", "b", "", "", ""] * 6 + [""] * 60
    )
    assert run(["data=features", f"data.file={first}", f"hydra.run.dir={home / 'run'}"]) == 0
    colleague = Project.open(shutil.copytree(home / "run", home / "colleague"))
    colleague.name("cluster_000", "wren")
    colleague.answer(dict.fromkeys(colleague.suggest(3), "jay"))


def read_text(file: Path) -> pd.DataFrame:
    return pd.read_csv(file, dtype=str, keep_default_na=False)


def without_numbers(project: Project) -> pd.DataFrame:
    """Return the table with the clusters renumbered, since an undone one keeps its number."""
    table = project.table()
    order = {number: place for place, number in enumerate(table["cluster"].dropna().unique())}
    table["cluster"] = table["cluster"].map(order)
    for column in ("label", "written_as"):
        if column in table:
            table[column] = table[column].str.replace(r"^cluster_\d+", "cluster", regex=True)
    return table


class Twins(stateful.RuleBasedStateMachine):
    """A project in a copy of the run in `home`, and its twin. `counts` tallies what happens."""

    def __init__(self, home: Path, counts: Counter[str]) -> None:
        super().__init__()
        self.home = home
        self.counts = counts
        self.scratch = Path(tempfile.mkdtemp(dir=home))
        self.folder = Path(shutil.copytree(home / "run", self.scratch / "run"))
        self.project = Project.open(self.folder)
        self.done: list[Step] = []
        self.undone: list[Step] = []
        self.tables: list[Path] = []
        self.twin = self.new_twin()

    def teardown(self) -> None:
        shutil.rmtree(self.scratch)

    def new_twin(self) -> Project:
        twin = Project(in_memory(self.home / "run"))
        for step in self.done:
            take(step, twin)
        return twin

    def new_file(self, suffix: str) -> Path:
        self.counts["files"] += 1
        return self.scratch / f"{self.counts['files']}{suffix}"

    def draw_verb(self, random: Random) -> Verb:
        """Choose what to do. A class goes by one of its images, which the twin has too."""
        ids = self.project.table()["id"].tolist()
        image, other, *some = random.sample(ids, random.randint(3, 8))
        name = random.choice(NAMES)
        seed = random.randrange(1, 10**9)

        def label(project: Project, of: str = image) -> str:
            return project.table().set_index("id")["label"][of]

        def ask(project: Project) -> None:
            project.answer(dict.fromkeys(questions, name))

        def answer_on_the_page(project: Project) -> None:
            if workspace_of(project).is_held:
                project.answer(dict.fromkeys(some, name))
                return
            catalog = workspace_of(project).labels.catalog
            numbers = [int(catalog.numbers[catalog.row_of_id[each]]) for each in some]
            session = Session(project)
            client = make_app(session, "token").test_client()
            client.post("/token/api/do/answer", json={"rows": numbers, "target": name})
            session.write_files(with_report=False)

        def accept(project: Project) -> None:
            stray, *page = project.members(label(project))[:6]
            project.accept(label(project), page, but=[stray])

        def start_check(project: Project) -> None:
            with patch("numpy.random.default_rng", return_value=np.random.default_rng(seed)):
                project.start_check(60)

        def correct_a_table(project: Project) -> None:
            file = project.export(self.new_file(".csv"), "csv")
            table = read_text(file)
            table.loc[table["id"] == image, "label"] = name
            table.loc[table["id"] == other, "label"] = ""
            table.loc[table["id"].isin(some), "source"] = "confirmed"
            table.to_csv(file, index=False)
            project.read_answers(file)

        def edit_columns(project: Project) -> None:
            workspace = workspace_of(project)
            rows = [workspace.labels.catalog.row_of_id[each] for each in some]
            file = self.new_file(".npz")
            np.savez(file, features=workspace.features[rows], id=some, site=[name] * len(some))
            project.add(file)

        verbs: dict[str, Verb] = {
            "name": lambda project: project.name(label(project), name),
            "merge": lambda project: project.merge(label(project), label(project, other)),
            "keep apart": lambda project: project.keep_apart(label(project), label(project, other)),
            "split": lambda project: project.split(label(project)),
            "answer": lambda project: project.answer(dict.fromkeys(some, name)),
            "ask": ask,
            "page": answer_on_the_page,
            "reject": lambda project: project.reject({image: label(project)}),
            "accept": accept,
            "skip": lambda project: project.skip(some),
            "start a check": start_check,
            "check": lambda project: project.check({image: name}),
            "spreadsheet": correct_a_table,
            "columns": edit_columns,
            "join": lambda project: project.join(self.home / "colleague"),
            "add": lambda project: project.add(save_batch(self.new_file(".npz"), 12, seed)),
        }
        kind = random.choice([*verbs, "add"])
        questions = self.project.suggest(2) if kind == "ask" else []
        self.counts[kind] += 1
        return verbs[kind]

    def attempt(self, verb: Verb, how: Callable[[Verb], None], is_certain: bool = False) -> None:
        """Let `how` run the `verb`. Unless it `is_certain`, it may as well have had no effect."""
        step = Step(verb, workspace_of(self.project).store.asked())
        how(verb)
        workspace_of(self.project).sync()
        has_happened = len(workspace_of(self.project).history.done) - 1 != len(self.done)
        if verb is Project.undo:
            if self.done and (has_happened or is_certain):
                self.undone.append(self.done.pop())
                self.twin = self.new_twin()
        elif verb is Project.redo:
            if self.undone and (has_happened or is_certain):
                self.done.append(self.undone.pop())
                self.twin = self.new_twin()
        elif (has_happened or is_certain) and take(step, self.twin):
            self.done.append(step)
            self.undone.clear()

    def plainly(self, verb: Verb) -> None:
        with suppress(InputError):
            verb(self.project)

    @stateful.rule(random=RANDOM)
    def act(self, random: Random) -> None:
        self.attempt(self.draw_verb(random), self.plainly, is_certain=True)

    @stateful.rule(verb=strategies.sampled_from([Project.undo, Project.redo]))
    def undo_or_redo(self, verb: Verb) -> None:
        self.counts[verb.__name__] += 1
        self.attempt(verb, self.plainly, is_certain=True)

    @stateful.rule(random=RANDOM)
    def act_on_another_day(self, random: Random) -> None:
        verb = self.draw_verb(random)
        self.counts["reopen"] += 1
        self.project = Project.open(self.folder)
        self.attempt(verb, self.plainly, is_certain=True)

    @stateful.rule(random=RANDOM)
    def read_an_untouched_table(self, random: Random) -> None:
        self.tables.append(self.project.export(self.new_file(".csv"), "csv"))
        self.plainly(lambda project: project.read_answers(random.choice(self.tables)))

    @stateful.rule(random=RANDOM)
    def fill_the_disk(self, random: Random) -> None:
        def starved(verb: Verb) -> None:
            with patch(random.choice(DISK), side_effect=OSError), suppress(OSError):
                self.plainly(verb)

        self.counts["failure"] += 1
        self.attempt(random.choice([Project.undo, *[self.draw_verb(random)] * 4]), starved)
        Project.open(self.folder)  # The object that has failed goes on.

    @stateful.rule(random=RANDOM)
    def kill(self, random: Random) -> None:
        def killed(verb: Verb) -> None:
            line = random.randrange(1, 1200)
            self.counts["kill"] += is_killed_at(line, lambda: self.plainly(verb))
            self.counts["files"] += 10  # The other process may have made some.
            self.project = Project.open(self.folder)

        self.attempt(random.choice([Project.undo, *[self.draw_verb(random)] * 4]), killed)

    @stateful.invariant()
    def equals_its_twin_and_its_files(self) -> None:
        self.counts["steps"] += 1
        assert len(workspace_of(self.project).history.done) - 1 == len(self.done)
        ours = without_numbers(self.project)
        pd.testing.assert_frame_equal(ours, without_numbers(self.twin), check_exact=True)
        assert self.project.followers().keys() == self.twin.followers().keys()

        labels = self.project.table()["label"]
        assert read_text(self.folder / "dataset.csv")["label"].tolist() == labels.tolist()
        counts = read_text(self.folder / "counts.csv").set_index("label")["images"].astype(int)
        pool = workspace_of(self.project).labels.catalog.pool
        assert Counter(counts.to_dict()) == Counter(labels[pool])
        assert not list(self.folder.rglob(".byop-draft-*"))


def take(step: Step, twin: Project) -> bool:
    """Let the twin take a step, and return whether that was an action."""
    workspace = workspace_of(twin)
    workspace.commit(note_asked(step.asked))
    before = workspace.history.head
    with suppress(InputError):
        step.verb(twin)
    return workspace.history.head.id != before.id


def is_killed_at(line: int, work: Callable[[], None]) -> bool:
    """Do `work` in another process, which is killed at that `line` of writing, if it gets there."""

    def count(frame: Any, *_: Any) -> Any:
        nonlocal line
        if not frame.f_code.co_filename.endswith(WRITERS):
            return None
        line -= 1
        if line == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return count

    child = os.fork()
    if child == 0:
        try:
            sys.settrace(count)
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def walk(home: Path, *, num_walks: int, length: int, seed: int) -> Counter[str]:
    """Take random walks of up to `length` steps, and count what happened in them."""

    def update_files_but_for_twins(workspace: Workspace, **options: Any) -> None:
        if not workspace.is_held:
            update_files(workspace, **options)

    counts = Counter[str]()
    settings = hypothesis.settings(
        max_examples=num_walks,
        stateful_step_count=length,
        deadline=None,
        derandomize=False,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    with ExitStack() as stack:
        stack.enter_context(
            patch("byop_lightning.project.project.update_files", update_files_but_for_twins)
        )
        stack.enter_context(  # The report takes longer than all the rest.
            patch("byop_lightning.project.report.files._write_report", lambda *x: x[-1].touch())
        )
        prepare(home)
        logging.disable()
        stack.callback(logging.disable, logging.NOTSET)
        machine = hypothesis.seed(seed)(lambda: Twins(home, counts))
        stateful.run_state_machine_as_test(machine, settings=settings)
    return counts


def main(num_steps: int = 10_000, seed: int = 0) -> None:
    counts = Counter[str]()
    while counts["steps"] < num_steps:
        with tempfile.TemporaryDirectory() as home:
            counts += walk(Path(home), num_walks=25, length=40, seed=seed + counts["steps"])
        print(dict(counts), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
