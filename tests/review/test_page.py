"""The review page in Chromium, against the real server."""

import os
import re
import shutil
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers import read_rows
from playwright.sync_api import expect, sync_playwright
from processes import start_command
from reviewing import ids_of, kind_of, labels_in, num_actions, write_batch

from byop_lightning import Project
from byop_lightning.project.folder import RunFolder
from byop_lightning.project.project import workspace_of
from byop_lightning.project.store.state import JUNK
from byop_lightning.project.workspace import Workspace
from byop_lightning.review.server import make_app, serve
from byop_lightning.review.session import Session
from byop_lightning.utils.logs import tracked

pytestmark = pytest.mark.xdist_group("page")
# The classes' ids: the known classes, and then the clusters by size.
RED = 1
BLUE = 3
YELLOW = 4
DARK = 5
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    """One window for all tests, since a new one takes longer than most of them."""
    program = shutil.which("chromium")
    if not program:
        assert not os.environ.get("BYOP_REQUIRE_ALL"), "chromium is missing"
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        window = chromium.new_context(viewport={"width": 1366, "height": 650})
        window.new_page()
        yield window


@pytest.fixture(autouse=True)
def closed_tabs(browser):
    yield
    for page in browser.pages[1:]:
        page.close()


@pytest.fixture
def session(project):
    session = Session(project)
    session.start()
    yield session
    session.stop()


@pytest.fixture
def visit(browser, session):
    """Opens a tab on a screen. No tab may fail, or ask anything of another address."""
    server, link = serve(session, 0)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    faults = []

    def visit(screen):
        page = browser.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda each: each.url.startswith(link) or faults.append(each.url))
        page.goto(f"{link}#{screen}")
        page.wait_for_selector("main h1")
        return page

    yield visit
    for page in browser.pages[1:]:
        page.close()
    server.shutdown()
    assert faults == []


def press(page, *keys):
    for key in keys:
        if key == getattr(page, "last_key", None):
            page.wait_for_timeout(210)  # Any sooner, the page would take it for a bounce.
        page.last_key = key
        page.keyboard.press(key)
        settle(page)


def settle(page):
    page.wait_for_selector("body:not([aria-busy])")


def type_name(page, name):
    """Type as a person does, whether the box is open or not."""
    page.keyboard.type(name)
    press(page, "Enter")
    page.last_key = None


def freeze(page):
    """Keep a tab from hearing of other tabs' actions, as in the moment before it next asks."""
    reply = page.request.get(page.url.partition("#")[0] + "api/status").json()
    page.route("**/api/status", lambda route: route.fulfill(json=reply))


def tiles(page):
    return page.locator(".tile").evaluate_all("all => all.map(each => +each.dataset.image)")


def shown(page):
    return int(page.locator(".large").get_attribute("data-image"))


def stored():
    return Workspace.open(RunFolder(Path("run").absolute())).labels


def test_the_overview_leads_to_naming_and_a_name_stays_text(visit):
    page = visit("overview")
    expect(page.locator(".card")).to_have_count(5)
    expect(page.locator(".card").first).to_contain_text("cluster_000 50 images, 0 checked")
    page.get_by_text("Open the largest").click()
    page.wait_for_selector(".tile")
    press(page, "n")
    name = "<img src=x onerror=alert(1)>"
    type_name(page, name)
    expect(page.locator("main h1")).to_contain_text(name)
    press(page, "o")
    expect(page.locator(".hint")).to_contain_text("2 clusters to name")
    expect(page.locator(".card b", has_text=name)).to_have_count(1)
    press(page, "i")
    expect(page.frame_locator("iframe").locator(".name")).to_have_text(name)
    assert labels_in("run/assignments.csv", "name")["blue"] == {name}
    assert "onerror=alert(1)&gt;" in Path("run/report.html").read_text()


def test_a_page_is_accepted_by_keyboard_and_the_next_is_not_reshuffled(visit):
    page = visit(f"class/{BLUE}")
    first = tiles(page)
    press(page, "f")
    second = tiles(page)
    press(page, "b", "ArrowRight", "Space", "Enter")
    labels = stored()
    assert labels.is_confirmed.nonzero()[0].tolist() == sorted(set(first) - {first[1]})
    assert labels.excluded.tolist() == [[first[1], BLUE]]
    expect(page.locator("#progress")).to_have_text("39 of 115 confirmed")
    assert (len(second), tiles(page)) == (10, second)
    press(page, "t")
    reversed_order = tiles(page)
    press(page, "t")
    assert tiles(page) == reversed_order[::-1]
    press(page, "k")
    assert len(tiles(page)) == 40 - 1


def test_a_whole_page_is_in_sight_on_a_small_screen(visit):
    page = visit(f"class/{BLUE}")
    last = page.locator(".tile").nth(39).bounding_box()
    assert last["y"] + last["height"] <= page.locator("footer").bounding_box()["y"]


def test_images_are_moved_junked_and_seen_large(visit):
    page = visit(f"class/{YELLOW}")
    rows = tiles(page)
    press(page, "l")
    expect(page.locator("dialog img")).to_have_js_property("naturalWidth", 16)
    expect(page.locator("dialog")).to_contain_text("yellow_")
    press(page, "Escape")
    for place in (2, 3):
        page.locator(".tile").nth(place).click()
    press(page, "v")
    type_name(page, "=RED <b>")
    page.locator(".tile").first.click()
    press(page, "0")
    assert stored().answer[rows[:4]].tolist() == [JUNK, -1, RED, RED]
    press(page, "z")
    assert stored().answer[rows[0]] == -1
    press(page, "y")
    assert stored().answer[rows[0]] == JUNK


def test_a_merge_is_split_again_after_a_preview(visit):
    page = visit(f"class/{DARK}")
    press(page, "n")
    type_name(page, "cluster_001")
    expect(page.locator("main h1")).to_contain_text("cluster_001")
    page.locator(".tile").first.click()
    press(page, "Enter")
    press(page, "z")
    expect(page.locator("main h1")).to_contain_text("cluster_001 50 images")
    press(page, "s", "+")
    expect(page.locator("dialog h2")).to_have_count(3)
    press(page, "-")
    expect(page.locator("dialog h2").last).to_have_text("New cluster: 20 images")
    assert num_actions() == 1
    press(page, "Enter")
    labels = stored()
    is_dark = [kind_of(image) == "dark" for image in labels.catalog.ids]
    assert {labels.names[class_id] for class_id in labels.class_ids[is_dark]} == {"cluster_003"}


def test_proposed_pairs_are_merged_or_kept_apart(visit):
    page = visit("merges")
    pairs = []
    for key in ".21":
        links = page.locator(".sides a").evaluate_all("all => all.map(each => each.hash)")
        pairs.append([int(each.rpartition("/")[2]) for each in links])
        press(page, key)
    state = stored().state
    assert len({tuple(each) for each in pairs}) == 3
    assert (state.apart, state.merged) == ({tuple(sorted(pairs[1]))}, dict([pairs[2]]))


def test_a_question_is_answered_by_one_key(visit, session):
    page = visit("questions")
    rows = []
    for key in "10.-n":
        rows.append(shown(page))
        best = session.workspace.labels.class_ids[rows[0]]
        press(page, key)
    type_name(page, "heron")
    labels = stored()
    heron = labels.state.find("heron")
    assert labels.answer[[rows[0], rows[1], rows[2], rows[4]]].tolist() == [best, JUNK, -1, heron]
    assert labels.excluded[:, 0].tolist() == [rows[3]]


def test_a_question_can_name_its_cluster(visit, session):
    page = visit("questions")
    row = shown(page)
    class_id = session.workspace.labels.class_ids[row]
    press(page, "e")
    type_name(page, "heron")
    assert (stored().answer[row], stored().state.classes[class_id].name) == (class_id, "heron")
    press(page, "z")
    assert (stored().answer[row], stored().state.classes[class_id].name) == (-1, None)


def test_a_check_is_blind_and_gives_the_accuracy(visit, session):
    page = visit("check")
    press(page, "1")
    wrong = 0
    for _ in range(8):
        assert not re.search("luster|red|grün", page.locator("main").inner_text())
        is_red = kind_of(session.workspace.labels.catalog.ids[shown(page)]) == "red"
        type_name(page, "=red <b>" if is_red else "other")
        wrong += not is_red
    press(page, "Escape", "r")
    expect(page.locator("#accuracy")).to_contain_text(f"Accuracy: {1 - wrong / 8:.1%}")
    expect(page.locator("#shares")).to_contain_text("=red <b>")
    press(page, "b")
    expect(page.locator("main")).to_contain_text("Choose its size first")
    press(page, "o")
    expect(page.locator("#accuracy")).to_contain_text(f"check began, {1 - wrong / 8:.1%}")
    press(page, "c")
    page.get_by_text("See your answers").click()
    expect(page.locator(".tile")).to_have_count(8)


def test_two_tabs_lose_nothing(visit):
    first = visit(f"class/{YELLOW}")
    second = visit(f"class/{DARK}")
    press(first, "Enter")
    press(second, "Enter")
    press(first, "z")
    expect(first.locator("#error")).to_contain_text("Another tab")
    assert stored().is_confirmed.sum() == 50


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_confirmed_answer_survives_the_end_of_the_command(browser, squares, stop):
    process = start_command("run=run", module="byop_lightning.review")
    link = next(line for line in process.stdout if line.startswith("http://127.0.0.1:")).strip()
    page = browser.new_page()
    page.goto(f"{link}#class/{DARK}")
    page.wait_for_selector(".tile")
    press(page, "Enter")
    process.send_signal(stop)
    output = process.communicate()[0]
    assert stored().is_confirmed.sum() == 20
    if stop == signal.SIGINT:
        assert process.returncode == 0, output
        assert sum(row["source"] == "confirmed" for row in read_rows("run/assignments.csv")) == 20
    expect(page.locator("#error")).to_contain_text("has stopped")
    press(page, "n")
    type_name(page, "late")
    expect(page.locator(".refusal")).to_contain_text("has stopped. Run it again")
    page.close()


def test_the_server_answers_only_its_own_page(session):
    client = make_app(session, "secret").test_client()
    body = {"class_id": BLUE, "text": "sky"}
    refused = [
        *(client.get(path) for path in ("/", "/api/status", "/wrong/api/status", "/sécret/")),
        client.get("/secret/api/status", headers={"Host": "example.org"}),
        client.post("/secret/api/do/name", json=body, headers={"Origin": "http://localhost:9"}),
        client.post("/secret/api/do/name", data=str(body)),
        client.post("/secret/api/do/name", json=body | {"class_id": 3.0}),
        client.post("/secret/api/do/answer", json={"rows": [-1], "target": BLUE}),
        client.post("/secret/api/do/answer", json={"rows": ["a"], "target": BLUE}),
        *(client.get(f"/secret/{path}") for path in ("images/small/135", "static/..%2Fserver.py")),
    ]
    assert [each.status_code for each in refused if not 400 <= each.status_code < 500] == []
    assert num_actions() == 0
    assert client.get("/secret/images/small/134").mimetype == "image/jpeg"
    server = serve(session, 0)[0]
    assert server.socket.getsockname()[0] == "127.0.0.1"
    server.server_close()


def test_the_page_shows_what_a_notebook_does_meanwhile(visit):
    page = visit(f"class/{YELLOW}")
    Project.open("run").name("cluster_000", "sky")
    press(page, "Enter", "o")
    expect(page.locator(".card b", has_text="sky")).to_have_count(1)
    assert stored().is_confirmed.sum() == 30


def test_a_double_click_or_a_key_twice_acts_once(visit):
    page = visit(f"class/{BLUE}")
    page.get_by_text("Accept all 40").dblclick(delay=60)
    expect(page.get_by_text("Accept all 10")).to_be_visible()
    press(page, "q")
    page.wait_for_selector(".large")
    page.keyboard.type("11")
    settle(page)
    expect(page.locator("#error")).to_contain_text("was ignored")
    assert stored().is_confirmed.sum() == 41


@pytest.mark.parametrize("key", ["1", "."])
def test_undo_shows_the_question_again_and_says_what_it_undid(visit, key):
    page = visit("questions")
    page.wait_for_selector(".large")
    press(page, "1")
    row = shown(page)
    press(page, key, "z")
    assert (shown(page), stored().is_confirmed.sum()) == (row, 1)
    expect(page.locator("#last")).to_contain_text("Undone: " + ("Skip" if key == "." else "Mark"))


def test_the_image_that_a_button_acts_on_is_framed(visit):
    page = visit(f"class/{YELLOW}")
    for _ in range(2):
        page.locator(".tile").nth(4).click()
    framed = int(page.locator(".cursor").get_attribute("data-image"))
    page.get_by_text("Mark the framed one as junk").click()
    expect(page.locator(".tile")).to_have_count(29)
    assert stored().is_confirmed.nonzero()[0].tolist() == [framed]


def test_names_complete_only_when_picked_and_a_refused_one_is_kept(visit):
    page = visit(f"class/{YELLOW}")
    rows = tiles(page)
    press(page, "v")
    page.keyboard.type("gr")
    press(page, "Tab", "Enter", "v")
    type_name(page, "gr")
    press(page, "v")
    type_name(page, "=red")
    labels = stored()
    assert [labels.names[class_id] for class_id in labels.answer[rows[:3]]] == [
        "grün",
        "gr",
        "=red",
    ]
    press(page, "n")
    type_name(page, "nan")
    expect(page.locator(".refusal")).to_contain_text("cannot be nan")
    expect(page.get_by_role("combobox")).to_have_value("nan")


def test_a_word_that_has_no_box_does_nothing(visit):
    page = visit("merges")
    page.keyboard.type("quince 1.2\n")
    expect(page.locator("#error")).to_contain_text("nothing to name here")
    page.get_by_text("Overview").click()
    expect(page.locator("#error")).to_be_hidden()
    assert num_actions() == 0


def test_a_question_fits_a_small_screen_and_its_dialog_hides_no_image(visit):
    page = visit("questions")
    expect(page.locator(".file")).to_contain_text(".png")
    bottom = page.locator("footer").bounding_box()["y"]
    boxes = [each.bounding_box() for each in page.locator("main button").all()]
    assert max(box["y"] + box["height"] for box in boxes) <= bottom
    press(page, "n")
    image = page.locator(".large img").bounding_box()
    assert page.locator("dialog").bounding_box()["x"] >= image["x"] + image["width"]
    press(page, "Escape")
    # The closed dialog's field keeps the focus for a frame, and would take the next key.
    expect(page.locator("dialog input")).not_to_be_focused()
    press(page, "l", "l")
    expect(page.locator(".zoomed img")).to_be_visible()


def test_the_page_says_what_followed_and_shows_those_images(visit):
    page = visit("questions")
    page.wait_for_selector(".large")
    press(page, "n")
    type_name(page, "heron")
    expect(page.locator("#followed")).to_contain_text("other images became heron")
    count = int(page.locator("#followed").inner_text().split()[0])
    assert count == Project.open("run").table()["label"].eq("heron").sum() - 1
    press(page, "g")
    expect(page.locator(".tile")).to_have_count(min(count, 40))


def test_a_slip_is_shown_to_confirm_or_to_change(visit, project):
    row = workspace_of(project).labels.catalog.ids.index(ids_of(project, "blue")[0])
    Project.open("run").answer({ids_of(project, "blue")[0]: "grün"})
    page = visit("slips")
    assert shown(page) == row
    press(page, "2")
    expect(page.locator(".hint")).to_contain_text("No further label stands out")
    assert stored().answer[row] == BLUE


def test_images_are_found_by_name_and_by_likeness(visit):
    page = visit("overview")
    press(page, "/")
    page.keyboard.type("DARK_a105\n")
    expect(page.locator(".tile")).to_contain_text(["dark_a105.png"])
    press(page, "r")
    expect(page.locator(".tile")).to_have_count(40)
    expect(page.locator(".tile").nth(19)).to_contain_text("cluster_002?")
    press(page, "v")
    type_name(page, "crow")
    expect(page.locator(".tile").first).to_have_text("crow")


def test_the_latest_batch_has_its_own_view(visit):
    Path("week2").mkdir()
    write_batch(Path("week2"), {"blue": 5, "white": 20}, batch="b")
    Project.open("run").add("week2/features.npz")
    page = visit("batch")
    expect(page.locator(".card")).to_contain_text("cluster_003 new 20 images")
    page.locator("td a", has_text="cluster_000").click()
    expect(page.locator(".tile")).to_have_count(5)


@pytest.mark.parametrize("gesture", ["accept", "rename"])
def test_a_stale_tab_is_told_and_reverses_nothing(visit, gesture):
    page = visit(f"class/{YELLOW}")
    freeze(page)
    other = Project.open("run")
    if gesture == "accept":
        other.answer({workspace_of(other).labels.catalog.ids[tiles(page)[0]]: "sun"})
        press(page, "Enter")
    else:
        other.name("cluster_001", "grün")
        press(page, "n")
        type_name(page, "sun")
    expect(page.locator("#error")).to_contain_text("Another tab has changed this")
    assert num_actions() == 1


def test_a_splits_preview_counts_the_checked_images_too(visit):
    other = Project.open("run")
    other.merge("cluster_002", into="cluster_001")
    other.accept("cluster_001", ids_of(other, "yellow")[:10])
    page = visit(f"class/{YELLOW}")
    press(page, "s")
    expect(page.locator("dialog h2").first).to_contain_text("30 images")


def test_a_finished_review_offers_the_export_and_ends(browser, project):
    project.answer({x: kind_of(x) for x in project.table().query("source == 'guessed'")["id"]})
    process = start_command("run=run", module="byop_lightning.review")
    link = next(line for line in process.stdout if line.startswith("http://127.0.0.1:")).strip()
    page = browser.new_page()
    page.goto(link)
    expect(page.locator(".hint")).to_contain_text("Every image is named and confirmed")

    process.send_signal(signal.SIGSTOP)
    expect(page.locator("#error")).to_contain_text("type fg")
    process.send_signal(signal.SIGCONT)
    expect(page.locator("#error")).to_be_hidden()
    stale = page.request.get(link.replace(link.split("/")[3], "earlier") + "api/status")
    assert "Open the one that the command printed" in stale.json()["error"]

    tab = browser.new_page()
    tab.goto(link.replace(link.split("/")[3], "earlier"))
    assert tab.locator("body").inner_text().startswith("This link is not")
    tab.close()

    page.get_by_text("Export the result").click()
    page.wait_for_selector("#written", state="attached")
    press(page, "1")
    expect(page.locator("#written")).to_contain_text("export-1")
    assert len(list(Path("run/exports/export-1/blue").iterdir())) == 50
    press(page, "x")
    expect(page.locator("main")).to_contain_text("The review has ended")
    output = process.communicate()[0]
    assert process.returncode == 0, output
    page.close()


def test_a_filter_holds_on_every_screen_until_it_is_removed(project, squares, visit):
    ids = project.table()["id"].tolist()
    sites = ["north" if row % 5 else "<b>south & 1" for row in range(len(ids))]
    np.savez(
        "sites.npz", features=np.load(squares / "features.npz")["features"], path=ids, site=sites
    )
    project.add("sites.npz")
    page = visit("overview")
    press(page, "=")
    page.get_by_role("button", name="site", exact=True).click()
    expect(page.locator("dialog button.main")).to_have_text("site")
    page.get_by_label("Find a value").fill("SOUTH")
    expect(page.locator("#values button")).to_have_count(1)
    page.locator("#values button").click()
    expect(page.locator(f"a.card[href='#class/{BLUE}']")).to_contain_text("10 images")

    page.locator(f"a.card[href='#class/{BLUE}']").click()
    expect(page.locator(".tile")).to_have_count(10)
    assert {sites[row] for row in tiles(page)} == {"<b>south & 1"}
    press(page, "l")
    expect(page.locator("dialog")).to_contain_text("site: <b>south & 1")
    press(page, "Escape")
    page.reload()
    expect(page.locator(".tile")).to_have_count(10)
    press(page, "/")
    type_name(page, Path(ids[21]).name)
    expect(page.locator("main")).to_contain_text("The filter hides 1 image here")
    page.go_back()
    page.locator("#filters button").click()
    expect(page.locator(".tile")).to_have_count(40)


def test_a_split_says_what_it_lacks_and_takes_the_answers_right_there(visit):
    page = visit("finish")
    expect(page.locator("#outlook")).to_contain_text("Of the next batch's predictions, expect")
    press(page, "5")
    expect(page.locator("#plan")).to_contain_text("val lacks 3 classes")
    page.wait_for_selector(".tile .caption")
    press(page, "Enter")
    expect(page.locator("#plan")).to_have_text(
        re.compile(r"which is (1[89]|20)%. val takes no guesses.$")
    )
    num_val = int(re.search(r"val gets (\d+)", page.locator("#plan").inner_text())[1])
    press(page, "1")
    expect(page.locator("#written")).to_contain_text("export-1")
    folders = list(Path("run/exports/export-1/val").iterdir())
    assert all(any(folder.iterdir()) for folder in folders)
    assert (len(folders), len(list(Path("run/exports/export-1/val").glob("*/*")))) == (5, num_val)


def test_a_long_export_shows_its_progress_while_the_page_goes_on(visit, monkeypatch):
    may_end = threading.Event()

    def export(self, out, *_, **__):
        for step in tracked(range(3), "Converting", 3, "layer"):
            if step == 2:
                may_end.wait(30)
        return out

    monkeypatch.setattr(Project, "export", export)
    page = visit("finish")
    press(page, "6")
    expect(page.locator("main")).to_contain_text("Converting: 2 of 3")
    press(page, "q")
    page.wait_for_selector(".large")
    press(page, "1")
    assert stored().is_confirmed.sum() == 1
    expect(page.locator("#progress")).to_contain_text("Converting")
    may_end.set()
    press(page, "p")
    expect(page.locator("#written")).to_contain_text("export-1")


def test_the_images_that_stayed_on_a_page_do_not_follow_its_strays(visit):
    page = visit(f"class/{YELLOW}")
    rows = tiles(page)
    for place in range(12):
        page.locator(".tile").nth(place).click()
    type_name(page, "lemon")
    assert tiles(page) == rows[12:]
    table = Project.open("run").table()
    assert table.loc[rows[12:], ["label", "source"]].drop_duplicates().values.tolist() == [
        ["cluster_001", "guessed"]
    ]


def test_a_typo_and_letter_case_are_corrected_and_an_empty_class_is_gone(visit):
    page = visit(f"class/{YELLOW}")
    type_name(page, "Tomatoe")
    for name in ("Tomato", "tomato"):
        press(page, "n")
        type_name(page, name)
        assert stored().names[YELLOW] == name
    type_name(page, "kiwii")
    press(page, "w")
    type_name(page, "kiwi")
    expect(page.locator(".tile")).to_have_text(["kiwi"])
    page.keyboard.type("kiw")
    expect(page.locator("#options li")).to_have_text(["kiwi"])


def test_no_merge_happens_unless_it_was_said(visit):
    page = visit(f"class/{DARK}")
    type_name(page, "cluster_00")
    expect(page.locator(".refusal")).to_contain_text("No cluster is called cluster_00")
    freeze(page)
    Project.open("run").name("cluster_001", "sun")
    page.get_by_role("combobox").fill("sun")
    press(page, "Enter")
    expect(page.locator(".refusal")).to_contain_text("sun exists already")
    assert stored().state.merged == {}


def test_a_merge_is_announced_and_shows_the_merged_class(visit):
    page = visit(f"class/{DARK}")
    own = tiles(page)
    page.keyboard.type("cluster_000")
    expect(page.locator("dialog")).to_contain_text(
        "merges cluster_002 into cluster_000, which has 50"
    )
    press(page, "Enter")
    expect(page.locator("main h1")).to_have_text("cluster_000 70 images to check")
    assert tiles(page)[:20] == own
    press(page, "Enter")
    expect(page.locator(".tile")).to_have_count(30)


def test_work_in_hand_survives_a_detour_a_reload_and_an_undo(visit):
    page = visit(f"class/{BLUE}")
    unticked = page.locator(".tile[aria-checked=false]")
    press(page, "f", "Space", "ArrowRight", "Space")
    rows = tiles(page)
    press(page, "r")
    page.go_back()
    expect(unticked).to_have_count(2)
    page.keyboard.type("half a na")
    page.reload()
    expect(page.get_by_role("combobox")).to_have_value("half a na")
    press(page, "Escape", "Enter", "z")
    expect(unticked).to_have_count(2)
    assert tiles(page) == rows


def test_undoing_the_split_that_made_a_cluster_leads_to_the_overview(visit):
    Project.open("run").split("cluster_000")
    page = visit(f"class/{DARK + 1}")
    press(page, "z")
    expect(page.locator(".card")).to_have_count(5)


def test_rejected_images_that_become_junk_are_said_and_found(visit):
    other = Project.open("run")
    image = ids_of(other, "dark")[0]
    for label in ("cluster_000", "cluster_001", "grün", "=red <b>"):
        other.reject({image: label})
    page = visit(f"class/{DARK}")
    page.locator(f".tile[title='{image}']").click()
    press(page, "Enter")
    expect(page.locator("#followed")).to_contain_text("1 rejected image fit no class")
    press(page, "g")
    expect(page.locator(".tile").first).to_have_text("(junk)?")


def test_cards_follow_a_name_in_their_places_and_no_answer_removes_it(visit, session):
    page = visit("questions")
    page.wait_for_selector(".choice")
    row = shown(page)
    labels = page.locator(".choice b").all_inner_texts()
    other = Project.open("run")
    typical = other.members(labels[0])[0]
    session.workspace.note_questions([session.workspace.labels.catalog.row_of_id[typical]])
    other.answer({typical: "lemon"})
    expect(page.locator(".choice b").first).to_have_text("lemon")
    assert (shown(page), page.locator(".choice b").all_inner_texts()[1:]) == (row, labels[1:])
    size = other.table()["label"].eq("lemon").sum()
    other.answer({other.members("lemon")[1]: labels[0]})
    assert other.table()["label"].eq("lemon").sum() == size > 10


@pytest.mark.parametrize("word", ["juice", "zucchini", "ORANGE", "c1"])
def test_a_typed_word_goes_to_the_name_box_and_fires_no_shortcut(visit, word):
    Project.open("run").name("cluster_000", "sky")
    page = visit("questions")
    page.wait_for_selector(".large")
    row = shown(page)
    page.keyboard.type(word, delay=60)
    expect(page.get_by_role("combobox")).to_have_value(word)
    press(page, "Enter")
    assert (num_actions(), stored().names[stored().answer[row]]) == (2, word)


def test_quick_keys_and_caps_lock_lose_nothing(visit):
    page = visit("questions")
    page.wait_for_selector(".large")
    page.keyboard.type("1heron\ncrow\n")
    settle(page)
    assert {"heron", "crow"} < set(stored().names.values())
    page.keyboard.type("ZZZ", delay=100)
    settle(page)
    assert num_actions() == 0


def test_an_input_method_keeps_its_arrows_and_its_enter(visit):
    page = visit(f"class/{YELLOW}")
    page.locator("body").dispatch_event("keydown", {"key": "Process"})
    box = page.get_by_role("combobox")
    expect(box).to_be_focused()
    devtools = page.context.new_cdp_session(page)
    devtools.send("Input.imeSetComposition", {"text": "g", "selectionStart": 1, "selectionEnd": 1})
    box.dispatch_event("keydown", {"key": "ArrowDown", "isComposing": True})
    expect(page.locator("#options [aria-selected=true]")).to_have_count(0)
    devtools.send("Input.insertText", {"text": "鳥"})
    press(page, "Enter")
    assert stored().names[YELLOW] == "鳥"


def test_a_zoomed_image_begins_at_its_middle_and_pans(visit):
    page = visit(f"class/{YELLOW}")
    press(page, "l")
    expect(page.locator("dialog img")).to_have_js_property("naturalWidth", 16)
    press(page, "l")
    frame = page.locator(".frame")
    top, room = frame.evaluate("x => [x.scrollTop, x.scrollHeight - x.clientHeight]")
    assert room > 0
    assert top == pytest.approx(room / 2, abs=1)
    page.mouse.move(600, 300)
    page.mouse.down()
    page.mouse.move(600, 200)
    page.mouse.up()
    assert frame.evaluate("x => x.scrollTop") == pytest.approx(top + 100, abs=2)
    assert (
        page.get_by_text("Zoom").evaluate("x => getComputedStyle(x, '::after').textTransform")
        == "uppercase"
    )


def test_own_answers_are_listed_and_corrected(visit):
    other = Project.open("run")
    images = ids_of(other, "dark")[:3]
    for image, label in zip(images, ["crow", "auk", "jay"], strict=True):
        other.answer({image: label})
    page = visit("list/answers/newest")
    expect(page.locator(".tile")).to_have_text(["jay", "auk", "crow"])
    press(page, "t")
    expect(page.locator(".tile")).to_have_text(["auk", "crow", "jay"])
    type_name(page, "crow")
    expect(page.locator(".tile")).to_have_text(["crow", "crow", "jay"])


def test_the_counts_and_the_checks_before_a_batch_are_a_click_away(visit):
    other = Project.open("run")
    other.check({image: kind_of(image) for image in other.start_check(5)})
    Path("week2").mkdir()
    write_batch(Path("week2"), {"white": 20}, batch="b")
    other.add("week2/features.npz")
    page = visit("overview")
    page.locator("nav").get_by_text("Check").click()
    expect(page.locator("#checks")).to_contain_text("5 of 5")
    page.locator("nav").get_by_text("Counts").click()
    expect(page.locator(".grid tr").last.locator("th")).to_have_text(["All", "135", "40", "175"])
