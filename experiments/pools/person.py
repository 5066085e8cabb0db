"""A simulated person, who reviews a project with the calls that the page makes."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import numpy as np

from byop_lightning import Project
from byop_lightning.cli.main import main
from byop_lightning.project.answers.steps import Draft
from byop_lightning.project.folder import RunFolder
from byop_lightning.project.project import workspace_of
from byop_lightning.project.store.store import Store
from byop_lightning.project.workspace import Workspace, learning
from byop_lightning.utils.labels import JUNK_LABEL
from experiments.pools.splits import Split

PAGE = 40
SHARE_OF_WILD_SLIPS = 0.1


def in_memory(folder: Path) -> Workspace:
    """Open a copy of the project in `folder`, whose changes never reach the disk."""
    run = RunFolder(folder)
    store = Store(Workspace.open(run).store.database.copied_to(folder))
    return Workspace(run, store, is_held=True)


class HurriedProject(Project):
    """A project in memory. Like the page, it takes an action without waiting for the refit."""

    @contextmanager
    def _acting(self) -> Iterator[Draft]:
        draft = self._workspace.draft()
        yield draft
        self._workspace.do(draft)


class Person:
    """Knows each image's class, but gets a share of the answers wrong.

    Attributes:
        slipped: The key that was pressed for each image whose answer was wrong, or 0 for a name.
    """

    def __init__(
        self, project: Project, truth: dict[str, str], slip_rate: float, seed: int
    ) -> None:
        self.project = project
        self.truth = truth
        self.classes = sorted(set(truth.values()))
        self.slip_rate = slip_rate
        self.random = np.random.default_rng(seed)
        self.slipped: dict[str, int] = {}
        self.workspace = workspace_of(project)
        self.look_at_pool()

    def look_at_pool(self) -> None:
        """Take note of the unlabelled images, at the start and after each batch."""
        catalog = self.workspace.labels.catalog
        self.pool = catalog.pool
        self.images = np.array(catalog.ids)[self.pool]
        self._wanted = np.array([self.truth[image] for image in self.images])

    @classmethod
    def at(cls, split: Split, folder: Path, *, slip_rate: float = 0, seed: int = 0) -> Self:
        """Sit down at a fresh copy of the run on `split`. The run in `folder` is made once."""
        ids = [f"image {row}" for row in range(len(split.truth))]
        names = [f"class {number}" for number in split.truth]
        if not (folder / "metrics.json").exists():
            file = folder.with_suffix(".npz")
            file.parent.mkdir(parents=True, exist_ok=True)
            labels = np.where(split.given >= 0, names, "")
            np.savez(file, features=split.features, id=ids, label=labels)
            if main(["data=features", f"data.file={file}", f"hydra.run.dir={folder}"]):
                raise SystemExit(1)
            file.unlink()
        project = HurriedProject(in_memory(folder))
        return cls(project, dict(zip(ids, names, strict=True)), slip_rate, seed)

    def hits(self) -> np.ndarray:
        """Mark the images of the pool that have their class's name."""
        labels = self.workspace.current_labels()
        names = np.array([labels.names.get(x, "") for x in range(labels.state.num_classes)])
        return names[labels.class_ids[self.pool]] == self._wanted

    def nameless(self) -> list[str]:
        """List the clusters without a name, from the largest."""
        return [x for x in self.project.counts()["label"] if x.startswith("cluster_")]

    def name_clusters(self) -> None:
        """Give each cluster the name of the commonest class on its first page."""
        pages = {label: self.project.members(label)[:PAGE] for label in self.nameless()}
        for label, page in pages.items():
            self.project.name(label, self._commonest(page))

    def answer_questions(self, count: int) -> None:
        images = self.project.suggest(count)
        offers = self._offers(images) if self.slip_rate else {}
        self.project.answer({x: self._answer(x, offers.get(x, [])) for x in images})

    def _offers(self, images: list[str]) -> dict[str, list[str]]:
        """Return the labels that the page would offer for each image, on the keys 1 to 5."""
        labels = self.workspace.current_labels()
        choices = learning.infer(self.workspace.index, labels).choices
        rows = {image: labels.catalog.row_of_id[image] for image in images}
        return {
            image: [
                labels.names[each]
                for each in choices[row]
                if labels.names.get(each, JUNK_LABEL) != JUNK_LABEL
            ]
            for image, row in rows.items()
        }

    def move_strays(self, label: str, is_seen: bool = True) -> tuple[list[str], int]:
        """Move the strays on a class's first page to their classes, one class at a time.

        Returns:
            The right images on that page, and the number of strays.
        """
        table = self.project.table()
        is_open = set(table["id"][table["source"] == "guessed"])
        page = [image for image in self.project.members(label) if image in is_open][:PAGE]
        strays = [image for image in page if self.truth[image] != label]
        for name in dict.fromkeys(self.truth[image] for image in strays):
            moved = {image: name for image in strays if self.truth[image] == name}
            self.project.answer(moved, seen=page if is_seen else [])
        return [image for image in page if image not in strays], len(strays)

    def accept_pages(self, count: int) -> None:
        """Accept the next page of each of the `count` classes that have most images unchecked."""
        table = self.project.table()
        unchecked = table[(table["source"] == "guessed") & (table["label"] != JUNK_LABEL)]
        is_open = set(unchecked["id"])
        labels = unchecked["label"].value_counts().index[:count]
        pages = {x: [i for i in self.project.members(x) if i in is_open][:PAGE] for x in labels}
        for label, page in pages.items():
            belongs = np.array([self.truth[image] == label for image in page])
            slips = self.random.random(len(page)) < self.slip_rate
            self.project.accept(label, page, but=np.array(page)[belongs == slips].tolist())

    def _commonest(self, images: list[str]) -> str:
        return Counter(self.truth[image] for image in images).most_common(1)[0][0]

    def _answer(self, image: str, offers: list[str]) -> str:
        """Press the key of the true class, or by a slip the next one, or rarely any other class."""
        truth = self.truth[image]
        if self.random.random() >= self.slip_rate:
            return truth
        if self.random.random() < SHARE_OF_WILD_SLIPS:
            self.slipped[image] = 0
            return str(self.random.choice([each for each in self.classes if each != truth]))
        if truth not in offers[:-1]:
            return truth
        self.slipped[image] = offers.index(truth) + 2
        return offers[offers.index(truth) + 1]
