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

pytestmark = pytest.mark.xdist_group("page")
# The classes' ids: the known classes, and then the clusters by size.
RED = 1
BLUE = 3
YELLOW = 4
DARK = 5
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    if not program:
        assert not os.environ.get("BYOP_REQUIRE_ALL"), "chromium is missing"
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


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
    threading.Thread(target=server.serve_forever, daemon=True).start()
    context = browser.new_context(viewport={"width": 1366, "height": 650})
    faults = []
    context.on("weberror", lambda each: faults.append(str(each.error)))
    context.on("request", lambda each: each.url.startswith(link) or faults.append(each.url))

    def visit(screen):
        page = context.new_page()
        page.goto(f"{link}#{screen}")
        page.wait_for_selector("main h1")
        return page

    yield visit
    context.close()
    server.shutdown()
    assert faults == []


def press(page, *keys):
    for key in keys:
        if key == getattr(page, "last_key", None):
            page.wait_for_timeout(310)  # Any sooner, the page would take it for a slip.
        page.last_key = key
        page.keyboard.press(key)
        page.wait_for_selector("body:not([aria-busy])")


def type_name(page, name):
    page.get_by_role("combobox").fill(name)
    press(page, "Enter")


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
    press(page, "w")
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
    press(page, "j")
    assert stored().answer[rows[:4]].tolist() == [JUNK, -1, RED, RED]
    press(page, "z")
    assert stored().answer[rows[0]] == -1
    press(page, "y")
    assert stored().answer[rows[0]] == JUNK


def test_a_merge_is_split_again_after_a_preview(visit):
    page = visit(f"class/{DARK}")
    press(page, "n")
    type_name(page, "cluster 1")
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
    for key in "s21":
        links = page.locator(".sides a").evaluate_all("all => all.map(each => each.hash)")
        pairs.append([int(each.rpartition("/")[2]) for each in links])
        press(page, key)
    state = stored().state
    assert len({tuple(each) for each in pairs}) == 3
    assert (state.apart, state.merged) == ({tuple(sorted(pairs[1]))}, dict([pairs[2]]))


def test_a_question_is_answered_by_one_key(visit, session):
    page = visit("questions")
    rows = []
    for key in "1jsxn":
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
    expect(page.locator("table")).to_contain_text("=red <b>")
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
    page.keyboard.press("1")
    page.wait_for_selector("body:not([aria-busy])")
    page.keyboard.press("1")
    page.wait_for_selector("body:not([aria-busy])")
    assert stored().is_confirmed.sum() == 41


@pytest.mark.parametrize("key", ["1", "s"])
def test_undo_shows_the_question_again_and_says_what_it_undid(visit, key):
    page = visit("questions")
    page.wait_for_selector(".large")
    press(page, "1")
    row = shown(page)
    press(page, key, "z")
    assert (shown(page), stored().is_confirmed.sum()) == (row, 1)
    expect(page.locator("#last")).to_contain_text("Undone: " + ("Skip" if key == "s" else "Mark"))


def test_the_image_that_a_button_acts_on_is_framed(visit):
    page = visit(f"class/{YELLOW}")
    for _ in range(2):
        page.locator(".tile").nth(4).click()
    framed = int(page.locator(".cursor").get_attribute("data-image"))
    page.get_by_text("Mark the framed one as junk").click()
    expect(page.locator(".tile")).to_have_count(29)
    assert stored().is_confirmed.nonzero()[0].tolist() == [framed]


def test_names_complete_and_a_refused_one_is_kept(visit):
    page = visit(f"class/{YELLOW}")
    rows = tiles(page)
    press(page, "v")
    type_name(page, "gr")
    press(page, "v")
    page.get_by_role("combobox").fill("gr")
    press(page, "ArrowDown", "Enter")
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


def test_a_name_that_is_typed_into_no_field_does_nothing(visit):
    page = visit(f"class/{YELLOW}")
    page.keyboard.type("ejas\n")
    expect(page.locator("#error")).to_contain_text("does nothing here")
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
    expect(page.locator(".hint")).to_contain_text("No label is contradicted")
    assert stored().answer[row] == BLUE


def test_images_are_found_by_name_and_by_likeness(visit):
    page = visit("overview")
    press(page, "/")
    page.keyboard.type("DARK_a105\n")
    expect(page.locator(".tile")).to_have_count(1)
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

    page.get_by_text("Export the result").click()
    page.wait_for_selector("#written", state="attached")
    press(page, "1")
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
    page.locator("#filters button").click()
    expect(page.locator(".tile")).to_have_count(40)


def test_the_export_screen_writes_a_split_and_says_what_to_expect(visit):
    page = visit("finish")
    expect(page.locator("#outlook")).to_contain_text("On new images like these, expect")
    press(page, "5")
    expect(page.locator("#written")).to_contain_text("export-1")
    assert len(list(Path("run/exports/export-1/val").glob("*/*"))) == 4
