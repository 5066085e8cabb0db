"""How long a person waits after an action, in a large pool that resembles the plankton.

python -m experiments.pools.latency FOLDER [ROWS]
"""

import shutil
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright
from tabulate import tabulate

from byop_lightning import Project
from byop_lightning.review.server import make_app, serve
from byop_lightning.review.session import Session
from byop_lightning.utils.hardware import choose_device, describe
from experiments.pools.large import large_split
from experiments.pools.person import Person
from experiments.pools.review import RUNS

REPEATS = 3
KEYS = 12
PACE_MS = 700
_TIME_NEXT_KEY = """() => {
  const subject = () => document.querySelector("[data-subject]")?.dataset.subject;
  const before = subject();
  window.timing = new Promise((resolve) => addEventListener("keydown", ({ timeStamp }) => {
    const afterFrame = () => setTimeout(() => resolve(performance.now() - timeStamp));
    const look = () => (subject() === before ? requestAnimationFrame(look) : afterFrame());
    requestAnimationFrame(look);
  }, { once: true }));
}"""


def on_the_page(project: Project, truth: dict[str, str]) -> list[tuple[float, float]]:
    """Answer questions, and time the server's reply and the new labels."""
    session = Session(project)
    client = make_app(session, "token").test_client()
    times = []
    for _ in range(REPEATS):
        session.refit()
        question = client.get("/token/api/question").get_json()["questions"][0]
        body = {"row": question["row"], "target": truth[question["name"]]}
        start = time.perf_counter()
        assert client.post("/token/api/do/reply", json=body).status_code == 200
        acknowledged = time.perf_counter()
        session.workspace.current_labels()
        times.append((acknowledged - start, time.perf_counter() - start))
    return times


def in_a_browser(project: Project) -> tuple[float, float]:
    """Time a key until the next frame is drawn with its effect: for a question, and for a page."""
    session = Session(project)
    session.start()
    server, link = serve(session, 0)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    largest = np.bincount(session.workspace.labels.class_ids).argmax()
    medians = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for screen, key in [("questions", "1"), (f"class/{largest}", "Enter")]:
            page.goto(f"{link}#{screen}")
            times = []
            for _ in range(KEYS):
                page.wait_for_timeout(PACE_MS)
                page.wait_for_selector("[data-subject]")
                page.evaluate(_TIME_NEXT_KEY)
                page.keyboard.press(key)
                times.append(page.evaluate("window.timing") / 1000)
            medians.append(statistics.median(times))
    server.shutdown()
    session.stop()
    return medians[0], medians[1]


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
        on_screen = in_a_browser(project)
    seconds = [*on_screen, *map(statistics.median, (replies, refits, answering))]
    print(describe(choose_device()), end="\n\n")
    headers = [
        "Images",
        "Next question, s",
        "Next page, s",
        "The server's reply, s",
        "New labels, s",
        "`Project.answer`, s",
    ]
    print(tabulate([[size, *seconds]], headers, "github", floatfmt=".3f", intfmt=","))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 100_000)
