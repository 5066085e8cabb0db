"""How long a person waits after an action, in a large pool that resembles the plankton.

python -m experiments.pools.latency FOLDER [ROWS]
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

from byop_lightning import Project
from byop_lightning.review.server import make_app
from byop_lightning.review.session import Session
from byop_lightning.utils.hardware import choose_device, describe
from experiments.pools.large import large_split
from experiments.pools.person import Person
from experiments.pools.review import RUNS

REPEATS = 3


def on_the_page(project: Project, truth: dict[str, str]) -> list[tuple[float, float]]:
    """Answer questions, and time the server's reply and the new labels."""
    session = Session(project)
    client = make_app(session, "token").test_client()
    times = []
    for _ in range(REPEATS):
        session.refit()
        question = client.get("/token/api/question").get_json()
        body = {"row": question["row"], "target": truth[question["name"]]}
        start = time.perf_counter()
        assert client.post("/token/api/do/reply", json=body).status_code == 200
        acknowledged = time.perf_counter()
        session.workspace.current_labels()
        times.append((acknowledged - start, time.perf_counter() - start))
    return times


def from_python(project: Project, truth: dict[str, str]) -> list[float]:
    times = []
    for image in project.suggest(REPEATS):
        start = time.perf_counter()
        project.answer({image: truth[image]})
        times.append(time.perf_counter() - start)
    return times


def main(folder: Path, size: int) -> None:
    run = RUNS.absolute() / f"large-{size}"
    truth = Person.at(large_split(folder / "plankton.npz", size), run).truth
    with tempfile.TemporaryDirectory() as scratch:
        project = Project.open(shutil.copytree(run, Path(scratch, "run")))
        answering = from_python(project, truth)
        replies, refits = zip(*on_the_page(project, truth), strict=True)
    seconds = [statistics.median(each) for each in (replies, refits, answering)]
    print(describe(choose_device()), end="\n\n")
    headers = ["Images", "The page's reply, s", "New labels, s", "`Project.answer`, s"]
    print(tabulate([[size, *seconds]], headers, "github", floatfmt=".2f", intfmt=","))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 100_000)
