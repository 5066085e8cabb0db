"""A review without its page: actions, the files that follow, later batches and exports."""

import csv
import json
import re
import shutil
import sqlite3
from collections import Counter
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import folder_overrides, read_rows, run_command
from PIL import Image
from reviewing import (
    BLUE,
    DARK,
    KINDS,
    RED,
    YELLOW,
    kind_of,
    labels_in,
    opened,
    rows_of,
    run_on,
    write_batch,
)
from torchvision.datasets import ImageFolder

from byop_lightning import InputError, export, predict_images
from byop_lightning.cli import review
from byop_lightning.project import actions
from byop_lightning.project.check import estimates_of
from byop_lightning.project.collection import JUNK
from byop_lightning.project.outputs import datasets


def publish(run):
    run.catch_up(may_write=True)
    run.publish(run.review.labels, with_report=True)


def save_table(path, rows, **options):
    with Path(path).open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, rows[0], **options)
        writer.writeheader()
        writer.writerows(rows)


def test_names_reach_the_tables_the_report_and_predict(squares):
    run = opened()
    before = Path("run/assignments.csv").read_bytes()
    actions.name(run.review, YELLOW, "<i>sun</i>")
    actions.name(run.review, BLUE, "GRÜN")
    actions.answer(run.review, rows_of(run, "dark")[:2], DARK)
    publish(run)
    assert Path("run/assignments-before-review.csv").read_bytes() == before
    table = "run/assignments.csv"
    assert labels_in(table, "name") == {
        "yellow": {"<i>sun</i>"},
        "blue": {"grün"},
        "dark": {""},
        "red": {"'=red <b>"},
    }
    assert labels_in(table, "cluster") == {
        "yellow": {"1"},
        "dark": {"2"},
        "blue": {""},
        "red": {""},
    }
    assert [(row["cluster"], row["estimated"]) for row in read_rows("run/prior.csv")] == [
        ("1", "0.6"),
        ("2", "0.4"),
    ]
    assert Counter(row["source"] for row in read_rows("run/dataset.csv")) == {
        "given": 20,
        "confirmed": 2,
        "guessed": 113,
    }
    assert "&lt;i&gt;sun&lt;/i&gt;" in Path("run/report.html").read_text()
    found = predict_images("run", np.eye(24)[[0, 1, 2, 20]])
    assert [(each.name, each.cluster) for each in found[:3]] == [
        ("grün", None),
        ("<i>sun</i>", 1),
        (None, 2),
    ]
    assert [each.fits_nothing for each in found] == [False, False, False, True]


def test_every_action_can_be_undone_and_redone_after_a_restart(squares):
    run = opened()
    seen = []
    blue = rows_of(run, "blue")
    steps = [
        lambda r: actions.answer(r, blue[:3], "sky", strays=blue[3:5]),
        lambda r: actions.answer(r, [0, blue[5]], JUNK),
        lambda r: actions.split(r, YELLOW, run.space.split(r.labels, YELLOW, 2)),
        lambda r: actions.merge(r, DARK, RED),
        lambda r: actions.name(r, RED, "rose"),
    ]

    def look():
        again = opened()
        again.catch_up(may_write=True)
        labels = again.review.labels
        return [labels.state.groups[each].label for each in labels.group], labels.sources.tolist()

    for step in steps:
        seen.append(look())
        step(run.review)
    seen.append(look())
    assert len({str(each) for each in seen}) == 6
    for expected in seen[-2::-1]:
        history = opened().review
        history.undo(history.done[-1].id)
        assert look() == expected
    for expected in seen[1:]:
        history = opened().review
        history.redo(history.undone[0].id)
        assert look() == expected


def test_a_refit_overrules_no_answer_and_moves_no_number(squares):
    run = opened()
    blue = rows_of(run, "blue")
    yellow = rows_of(run, "yellow")
    actions.answer(run.review, blue[1:40], BLUE, strays=blue[:1])
    actions.answer(run.review, yellow[:1], RED)
    actions.answer(run.review, yellow[1:20], YELLOW)
    actions.answer(run.review, [], RED, strays=[0])
    for _ in range(2):
        group = run.review.labels.group
        assert (group[blue[0]] != BLUE, group[yellow[0]], group[0] != RED) == (True, RED, True)
        assert (set(group[blue[1:]]), set(group[yellow[1:]])) == ({BLUE}, {YELLOW})
        run.catch_up(may_write=True)


def test_the_answer_to_a_question_names_a_cluster(squares):
    run = opened()
    run.space.prepare(None, may_write=False)
    for row in run.space.refit(run.review.labels, is_untouched=True).questions[:6].tolist():
        kind = kind_of(run.review.images.ids[row])
        if kind != "red":
            actions.answer(run.review, [row], kind, asked=True)
    publish(run)
    names = labels_in("run/dataset.csv")
    assert all(names[kind] == {kind} for kind in ("blue", "yellow", "dark"))


def test_a_check_corrects_the_shares(squares):
    run = opened()
    actions.name(run.review, BLUE, "blue")
    actions.name(run.review, DARK, "blue")
    actions.name(run.review, YELLOW, "yellow")
    actions.start_check(run.review)
    for row in run.review.state.check["rows"]:
        kind = kind_of(run.review.images.ids[row])
        actions.check(run.review, row, RED if kind == "red" else kind)
    assert estimates_of(run.review.state).accuracy.value == pytest.approx(95 / 115)
    publish(run)
    shares = {row["label"]: float(row["true_share"]) for row in read_rows("run/counts.csv")}
    assert (shares["blue"], shares["dark"]) == pytest.approx((50 / 115, 20 / 115), abs=1e-4)
    assert "the accuracy was 82.6%" in Path("run/report.html").read_text()


@pytest.mark.parametrize("name", ["", " ", "a\nb", "x" * 201, "Cluster 99"])
def test_an_unusable_name_is_refused(squares, name):
    with pytest.raises(InputError, match="A name"):
        actions.name(opened().review, BLUE, name)


def test_a_corrected_table_gives_only_its_corrections_however_old_it_is(squares):
    assert export.main(["run=run", "format=csv", "out=table.csv"]) == 0
    actions.name(opened().review, BLUE, "sky")
    rows = read_rows("table.csv")
    edits = {20: "=red <b>", 21: "junk", 22: "007", 23: "", 24: "cluster_001"}
    for row, label in edits.items():
        rows[row]["label"] = label
    rows[25]["source"] = "Confirmed"
    save_table("fixed.csv", rows[::-1], delimiter=";")
    assert review.main(["run=run", "answers=fixed.csv"]) == 0
    now = read_rows("run/dataset.csv")
    confirmed = {
        row: each["label"] for row, each in enumerate(now) if each["source"] == "confirmed"
    }
    assert confirmed == {20: "'=red <b>", 21: "(junk)", 22: "007", 24: "cluster_001", 25: "sky"}
    assert now[23]["label"] != "sky"


@pytest.mark.parametrize(
    ("second", "message"), [("gone.png", "Line 3 .* not of this run"), (None, "two labels")]
)
def test_a_table_with_a_bad_line_changes_nothing(squares, second, message, capsys):
    first = read_rows("run/assignments.csv")[0]["id"]
    save_table("t.csv", [{"id": first, "label": "a"}, {"id": second or first, "label": "b"}])
    assert review.main(["run=run", "answers=t.csv"]) == 2
    assert re.search(message, capsys.readouterr().err)
    assert opened().review.is_untouched


def test_guesses_are_not_taken_for_answers_when_a_column_is_lost(squares, capsys):
    assert export.main(["run=run", "format=csv", "out=table.csv"]) == 0
    text = Path("table.csv").read_text(encoding="utf-8")
    for header, code in [("Written As", 0), ("other", 2)]:
        Path("t.csv").write_text(text.replace("written_as", header), encoding="utf-8")
        assert review.main(["run=run", "answers=t.csv"]) == code
    assert "written_as" in capsys.readouterr().err
    assert opened().review.is_untouched


def test_nothing_of_the_users_is_lost(squares, capsys):
    run = opened()
    actions.name(run.review, BLUE, "sky")
    publish(run)
    Path("run/dataset.csv").write_text("mine")
    publish(run)
    assert Path("run/dataset-edited.csv").read_text() == "mine"
    assert run_on(squares, "run", "overwrite=true") == 2
    assert "previous=" in capsys.readouterr().err
    Path("out").mkdir()
    Path("out/mine").touch()
    assert export.main(["run=run", "format=folders", "out=out"]) == 2
    assert export.main(["run=run", "format=csv", "out=run/review.sqlite"]) == 2


@pytest.mark.parametrize(
    ("pragma", "message"), [("user_version = 99", "Upgrade"), ("application_id = 1", "Move it")]
)
def test_a_foreign_or_later_store_is_refused(squares, pragma, message):
    opened()
    sqlite3.connect("run/review.sqlite").execute(f"PRAGMA {pragma}").connection.close()
    with pytest.raises(InputError, match=message):
        opened()


def test_a_later_batch_keeps_names_numbers_and_answers_by_content(squares):
    run = opened()
    odd = rows_of(run, "blue")[0]
    actions.name(run.review, DARK, "night")
    actions.name(run.review, RED, "rose")
    actions.answer(run.review, rows_of(run, "blue")[1:9], BLUE)
    actions.answer(run.review, [odd], JUNK)
    home = Path(shutil.copytree(squares, "moved", ignore=shutil.ignore_patterns("run"))).absolute()
    write_batch(home, {"dark": 60, "white": 25, "red": 5}, batch="b")
    assert run_on(home, "next", "previous=run", "export=links") == 0

    table = read_rows("next/dataset.csv")
    assert (table[odd]["label"], table[odd]["source"]) == ("(junk)", "confirmed")
    names = labels_in("next/dataset.csv")
    assert [names[kind] for kind in ("dark", "red", "yellow", "white")] == [
        {"night"},
        {"rose"},
        {"cluster_001"},
        {"cluster_003"},
    ]
    assert labels_in("next/assignments.csv", "cluster")["dark"] == {"2"}
    assert len(list(Path("next/clusters/cluster_002").iterdir())) == 80
    counts = {
        row["label"]: (row["batch_1"], row["batch_2"]) for row in read_rows("next/counts.csv")
    }
    assert (counts["night"], counts["cluster_003"]) == (("20", "60"), ("0", "25"))
    later = opened("next").review
    assert set(later.images.batch[later.guessed.questions]) == {2}
    assert predict_images("next", np.eye(24)[[2]])[0].name == "night"

    write_batch(home, {"red": 5}, batch="c")
    assert run_on(home, "third", "previous=next") == 0
    assert labels_in("third/dataset.csv")["red"] == {"rose"}
    assert read_rows("third/dataset.csv")[-1]["batch"] == "3"


@pytest.mark.parametrize("previous", ["missing", "run"])
def test_a_bad_previous_is_refused(squares, previous, capsys):
    assert run_on(squares, "run", f"previous={previous}", "overwrite=true") == 2
    assert "previous" in capsys.readouterr().err
    assert Path("run/metrics.json").exists()


def test_a_network_from_scratch_predicts_the_names(photos):
    settings = ["recipe=quick", "data.side=8", "epochs=8", "pretrain_epochs=1", "num_novel=3"]
    assert run_command(*folder_overrides(photos), *settings, "hydra.run.dir=run") == 0
    run = opened()
    before = predict_images("run", photos / "unlabeled")
    actions.name(run.review, 3, "largest")
    after = predict_images("run", photos / "unlabeled")
    assert [each.name == "largest" for each in after] == [each.cluster == 0 for each in before]
    assert any(each.name == "largest" for each in after)


@pytest.fixture
def named(squares):
    run = opened()
    actions.name(run.review, BLUE, "../sky")
    actions.name(run.review, YELLOW, "..?sky")
    actions.answer(run.review, rows_of(run, "dark")[1:], DARK)
    actions.answer(run.review, rows_of(run, "dark")[:1], JUNK)
    return {"=red <b>": 25, "grün": 10, "../sky": 50, "..?sky": 30, "cluster_002": 19}


def test_torchvision_reads_the_folders(named):
    assert export.main(["run=run", "format=folders", "out=out"]) == 0
    found = ImageFolder("out")
    assert sorted(Counter(found.targets).values()) == sorted(named.values())
    assert len({(kind_of(path), label) for path, label in found.samples}) == 5
    assert (
        export.main(["run=run", "format=folders", "out=sure", "guessed=false", "links=true"]) == 0
    )
    assert len(ImageFolder("sure")) == 39


def test_an_image_that_torchvision_would_pass_over_becomes_png():
    Image.new("RGB", (5, 3), "red").save("a.gif")
    item = datasets.Item("a.gif", Path("a.gif").absolute(), "con", "given", 1)
    datasets.write_folders(Path("out"), [item, item], links=False)
    assert [(image.size, label) for image, label in ImageFolder("out")] == [((5, 3), 0)] * 2


def test_fiftyones_layout_has_every_label(named):
    assert export.main(["run=run", "format=fiftyone", "out=out"]) == 0
    written = json.loads(Path("out/labels.json").read_text())
    assert {each.stem for each in Path("out/data").iterdir()} == written["labels"].keys()
    assert (
        Counter(written["classes"][each["label"]] for each in written["labels"].values()) == named
    )


def test_label_studios_tasks_tell_guesses_from_answers(named, squares):
    assert export.main(["run=run", "format=label_studio", "out=tasks.json"]) == 0
    tasks = json.loads(Path("tasks.json").read_text())
    assert all(
        (squares / unquote(each["data"]["image"].partition("=")[2])).exists() for each in tasks
    )
    assert sum("annotations" in each for each in tasks) == 39
    verdicts = [(each.get("annotations") or each["predictions"])[0] for each in tasks]
    assert Counter(each["result"][0]["value"]["choices"][0] for each in verdicts) == named
    assert {
        each.get("value") for each in ElementTree.parse("tasks-config.xml").iter("Choice")
    } == set(named)


def test_a_finished_run_prints_the_command(squares, capsys):
    assert run_on(squares, "again") == 0
    assert f"byop_lightning.review run={Path('again').absolute()}" in "".join(capsys.readouterr())
    assert len(read_rows("again/assignments.csv")) == sum(KINDS.values())
