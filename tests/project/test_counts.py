"""A survey's counts: estimates, intervals, checks that add up, snapshots, and their tables."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import read_rows, run_command
from reviewing import save_table

from byop_lightning import InputError, Project, export
from byop_lightning.cli.review import main as review
from byop_lightning.clustering.chances import adapted_to_batches, prior_ratios
from byop_lightning.io.readers import TableReader
from byop_lightning.project.estimates.counts import estimate_counts
from byop_lightning.project.project import workspace_of

WIDTH = 16
WEEKS = {
    "2026-03-02": {"ant": 150, "bee": 150, "fly": 60},
    "2026-03-09": {"ant": 30, "bee": 330},
    "2026-03-16": {"ant": 100, "bee": 100, "fly": 40, "moth": 80},
}
KINDS = ["ant", "bee", "fly", "moth"]
BY = ["site", "week"]


def save_week(folder, number):
    """The classes overlap, and a moth is much like a fly."""
    day, sizes = list(WEEKS.items())[number]
    random = np.random.default_rng(number)
    kinds = np.repeat(list(sizes), list(sizes.values()))
    centers = np.eye(WIDTH)[:4].copy()
    centers[3] += 0.4 * centers[2]
    features = centers[list(map(KINDS.index, kinds))] + random.normal(0, 0.3, (len(kinds), WIDTH))
    np.savez(
        folder / f"week{number}.npz",
        features=features,
        id=[f"{kind} {number} {row}" for row, kind in enumerate(kinds)],
        label=np.where((number == 0) & (np.arange(len(kinds)) % 15 == 0), kinds, ""),
        site=random.choice(["north", "south"], len(kinds)),
        date=[day] * len(kinds),
        litres=[2 + number] * len(kinds),
    )
    return folder / f"week{number}.npz"


def truths(images):
    return {image: image.split()[0] for image in images}


def review_week(project):
    for label in project.counts()["label"]:
        if label.startswith("cluster_"):
            project.name(label, pd.Series(truths(project.members(label)[:40])).mode()[0])
    project.answer(truths(project.suggest(20)))


def true_counts(project):
    table = project.table()
    return table.groupby(
        [table["id"].map(truths(table["id"])).rename("label"), "site", "date"]
    ).size()


def by_cell(counts):
    return counts.rename(columns={"week": "date"}).set_index(["label", "site", "date"])


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("survey")
    run = folder / "run"
    settings = ["data=features", f"data.file={save_week(folder, 0)}", f"hydra.run.dir={run}"]
    assert run_command(*settings, f"cache_dir={folder}/cache") == 0
    project = Project.open(run)
    review_week(project)
    project.add(save_week(folder, 1))
    review_week(project)
    save_week(folder, 2)
    return folder


@pytest.fixture
def survey(made):
    """Two reviewed weeks. The third lies in week2.npz."""
    shutil.copytree(made, ".", dirs_exist_ok=True)
    return Project.open("run")


def test_em_finds_the_prior_of_each_cell():
    random = np.random.default_rng(0)
    cells = np.repeat([0, 1], 3000)
    classes = (random.random(6000) < np.array([0.1, 0.7])[cells]).astype(int)
    odds = np.exp(2 * random.normal(2 * classes - 1))
    chances = np.c_[1 / (1 + odds), odds / (1 + odds)].astype(np.float32)
    start = np.array([0.5, 0.5])
    ratios = prior_ratios(chances, cells, answers=np.full(6000, -1), start=start, pseudo_counts=1)
    assert (ratios * start)[:, 1] == pytest.approx([0.1, 0.7], abs=0.02)
    assert chances[:3000, 1].mean() > 0.25


def test_a_rare_class_that_is_a_close_second_does_not_swell():
    labels = np.repeat([0, 1], [998, 2])
    chances = np.float32([[0.7, 0.3], [0.1, 0.9]])[labels]
    answers = np.where(labels == 1, 1, -1)
    adapted = adapted_to_batches(chances, 0 * labels, answers=answers)
    assert np.array_equal(adapted.argmax(axis=1), labels)


def test_every_cell_has_every_label_and_counting_changes_nothing(survey):
    before = survey.table()
    counts = survey.counts(BY)
    assert list(counts) == ["label", *BY, "images", "guessed", "estimate", "low", "high"]
    assert len(counts) == counts["label"].nunique() * 4
    totals = counts.groupby(BY)[["images", "estimate"]].sum()
    assert totals["estimate"].tolist() == pytest.approx(totals["images"].tolist(), abs=0.3)
    pd.testing.assert_frame_equal(Project.open("run").table(), before)


def test_a_bloom_does_not_leak_into_the_class_that_is_absent(survey):
    counts = by_cell(survey.counts(BY))
    assert counts.loc["fly", :, "2026-03-09"]["estimate"].sum() < 4
    assert counts.loc["bee", :, "2026-03-09"]["estimate"].sum() == pytest.approx(330, abs=10)


def test_only_a_check_gives_intervals_and_they_hold_the_truth(survey, caplog):
    assert survey.counts(BY)[["low", "high"]].isna().all(axis=None)
    assert "answer start_check(300), or export format=check" in caplog.text
    survey.check(truths(survey.start_check(200)))
    counts = by_cell(survey.counts(BY))
    true = true_counts(survey).reindex(counts.index, fill_value=0)
    assert true.between(counts["low"], counts["high"]).mean() > 0.8
    assert counts["estimate"].between(counts["low"], counts["high"]).all()
    assert 0 < (counts["high"] - counts["low"]).mean() < 25


def test_a_check_of_one_week_holds_for_it_whatever_comes_later(survey, caplog):
    sample = survey.start_check(100, where={"week": "2026-03-04"})
    assert {image.split()[1] for image in sample} == {"0"}
    result = survey.check(truths(sample[:60]))
    survey.add("week2.npz")
    assert survey.check().accuracy == result.accuracy
    survey.start_check(50, where={"site": "North", "batch": 2})
    assert survey.check(truths(sample[60:])).size == 100
    assert [row["where"] for row in read_rows("run/checks.csv")] == ["week=2026-03-02"]

    has_interval = survey.counts(BY).groupby("week")["low"].count() > 0
    assert has_interval.tolist() == [True, False, False]
    survey.check(truths(survey.start_check(100, where={"batch": 2})))
    survey.counts(BY)
    assert "start_check(300, where={'week': '2026-03-16'})" in caplog.text
    with pytest.raises(InputError, match=r"No image has site=east\. There is north, south"):
        survey.start_check(10, where={"site": "east"})


def test_further_checks_narrow_the_intervals(survey):
    """One check alone may widen them, where it finds more errors than the earlier ones."""
    widths = []
    for _ in range(4):
        survey.check(truths(survey.start_check(100)))
        counts = survey.counts(BY)
        widths.append((counts["high"] - counts["low"]).sum())
    assert widths[-1] < widths[0]


def test_two_checks_that_are_too_small_alone_give_intervals_together(survey):
    for has_intervals in (False, True):
        survey.check(truths(survey.start_check(20)))
        assert survey.counts(BY)["low"].notna().all() == has_intervals


def test_a_burst_counts_once_in_an_interval(survey):
    survey.check(truths(survey.start_check(100)))
    workspace = workspace_of(survey)
    labels = workspace.labels
    rows = np.arange(len(labels.catalog))
    widths = []
    for bursts in (rows, rows // 10):
        taxa = np.arange(labels.state.num_classes)
        counts = estimate_counts(
            labels, workspace.chances()["chances"], 0 * rows, taxa=taxa, bursts=bursts
        )
        widths.append((counts.high - counts.low).sum())
    assert widths[1] > 1.3 * widths[0]


def test_a_class_is_not_seen_before_it_came(survey):
    survey.add("week2.npz")
    review_week(survey)
    survey.answer(truths([image for image in survey.suggest(200) if "moth" in image]))
    moths = survey.counts("week").query("label == 'moth'")
    assert moths["images"].tolist()[:2] == moths["estimate"].tolist()[:2] == [0, 0]
    assert moths["estimate"].iloc[2] > 50
    survey.check(truths(survey.start_check(100)))
    assert survey.counts("week").query("label == 'moth'")["low"].tolist()[:2] == [0, 0]

    # One answer in an earlier week is evidence there.
    survey.answer(
        {
            image: "moth"
            for image in survey.table()["id"]
            if image[:6] == "fly 0 " and image[-1] in "12"
        }
    )
    assert survey.counts("week").query("label == 'moth'")["guessed"].iloc[0] > 0


def test_a_snapshot_gives_the_same_table_however_the_project_changes(survey):
    survey.check(truths(survey.start_check(100)))
    command = ["run=run", "format=counts", "by=site,week"]
    assert export.main([*command, "snapshot=slip", "effort=none", "out=first.csv"]) == 2
    assert export.main([*command, "snapshot=March report", "out=first.csv"]) == 0
    reported = survey.table()
    while "Add batch" not in survey.undo():
        pass
    survey.add("week2.npz")
    survey.name("bee", "wasp")
    Path("run").rename("moved")
    assert export.main(["run=moved", *command[1:], "at=March report", "out=again.csv"]) == 0
    assert Path("again.csv").read_bytes() == Path("first.csv").read_bytes()
    then = Project.open("moved", at="March report")
    pd.testing.assert_frame_equal(then.table(), reported)
    assert then.predict(np.eye(WIDTH)[[1]])[0].name == "bee"
    with pytest.raises(InputError, match="read-only"):
        then.name("ant", "other")
    with pytest.raises(InputError, match="never replaced"):
        Project.open("moved").snapshot("March report")
    with pytest.raises(InputError, match=r"no snapshot May\. The project has March report"):
        Project.open("moved", at="May")


def test_a_later_export_says_what_has_changed(survey):
    survey.snapshot("v1")
    before = by_cell(survey.counts(BY)).rename(index={"bee": "wasp"})
    survey.name("bee", "wasp")
    survey.answer({"ant 0 1": "fly"})
    survey.add("week2.npz")
    after = by_cell(survey.counts(BY, since="v1"))
    assert after["estimate_then"].loc[before.index].tolist() == before["estimate"].tolist()
    assert after.loc[:, :, "2026-03-16"]["images_then"].sum() == 0
    assert after["change"].sum() == pytest.approx(320, abs=1)
    rows = {row["id"]: row for row in read_rows(survey.export("all.csv", "csv", since="v1"))}
    assert (rows["ant 0 1"]["label_then"], rows["ant 2 1"]["label_then"]) == ("ant", "")


def test_counts_are_divided_by_effort_and_summed_over_taxa(survey):
    save_table(
        "taxa.csv",
        [{"order": "stinging", "label": x, "note": "ok"} for x in ("Ant", "bee", "wasp")],
    )
    fine = survey.counts("week", effort="litres").set_index(["label", "week"])
    coarse = survey.counts("week", effort="litres", taxa="taxa.csv").set_index(["label", "week"])
    summed = fine.loc["ant", "estimate"] + fine.loc["bee", "estimate"]
    assert coarse.loc["stinging", "estimate"].tolist() == pytest.approx(summed.tolist(), abs=0.11)
    assert coarse.loc["stinging", "rate"].tolist() == pytest.approx(
        (summed / [2, 3]).tolist(), abs=0.1
    )
    assert "fly" in coarse.index
    with pytest.raises(InputError, match="differ in litres"):
        survey.counts("site", effort="litres")


def test_a_sample_without_images_is_a_zero_only_if_the_users_table_lists_it(survey, caplog):
    samples = [
        ("North", "02.03.2026", "1,5"),
        ("north", "04.03.2026", "2"),
        ("east", "03.03.2026", "4"),
    ]
    samples.append(("Total", "", "7,5"))
    rows = [dict(zip(["Site", "Date", "Hours"], each, strict=True)) for each in samples]
    save_table("samples.csv", rows, delimiter=";")
    assert "east" not in set(survey.counts(BY)["site"])
    ants = by_cell(survey.counts(BY, samples="samples.csv", effort="hours")).loc["ant"]
    assert ants.loc["east", "2026-03-02"].tolist() == [0, 0, 0, 0, 0, 4, 0, 0, 0]
    assert ants.loc[("north", "2026-03-02"), "effort"] == 3.5
    assert (len(ants), ants["rate"].isna().sum()) == (5, 3)
    assert "no effort, and so no rate, for 3 cells" in caplog.text


def filled(file):
    rows = read_rows(file)
    save_table(file, [row | {"label": row["id"].split()[0]} for row in rows[::-1]], delimiter=";")
    return rows


def test_questions_are_answered_in_a_spreadsheet(survey):
    assert export.main(["run=run", "format=questions", "size=12", "out=q.csv"]) == 0
    rows = filled("q.csv")
    assert {row["label"] for row in rows} == {""}
    assert review(["run=run", "answers=q.csv"]) == 0
    table = survey.table().set_index("id").loc[[row["id"] for row in rows]]
    assert table["source"].tolist() == ["confirmed"] * 12
    assert survey.check() is None


def test_a_check_is_answered_blindly_in_a_spreadsheet_over_two_sittings(survey):
    command = ["run=run", "format=check"]
    assert export.main([*command, "size=40", "where=site=north,week=2026-03-09", "out=c.csv"]) == 0
    rows = read_rows("c.csv")
    assert not set(KINDS) & {cell for row in rows for cell in row.values()}
    save_table("c.csv", [row | {"label": row["id"].split()[0]} for row in rows[:25]] + rows[25:])
    survey.read_answers("c.csv")
    assert survey.check().size == 25
    assert export.main([*command, "out=rest.csv"]) == 0
    assert [row["id"] for row in filled("rest.csv")] == [row["id"] for row in rows[25:]]
    survey.read_answers("rest.csv")
    assert survey.check().size == 40


def test_ecotaxa_gets_a_category_with_a_status_or_neither(project):
    project.name("cluster_000", "Copepoda")
    first = project.members("Copepoda")[0]
    project.answer({first: "Copepoda"})
    table = project.export("upload", "ecotaxa") / "ecotaxa_byop.tsv"
    with table.open(encoding="utf-8") as file:
        kinds, *rows = csv.DictReader(file, delimiter="\t")
    assert set(kinds.values()) == {"[t]"}
    pairs = {(x["object_annotation_category"], x["object_annotation_status"]) for x in rows}
    assert pairs >= {("Copepoda", "predicted"), ("Copepoda", "validated"), ("", "")}
    assert all(bool(category) == bool(status) for category, status in pairs)
    assert len({row["object_id"] for row in rows}) == len(rows)
    listing = TableReader(file=table).read()
    assert all(image.is_file() for image in listing.images)
    assert listing.labels.count("Copepoda") == 1
    with pytest.raises(InputError, match=r"ecotaxa_table\.tsv"):
        project.export("table.tsv", "ecotaxa")


def test_ecotaxas_table_has_its_dates(survey):
    table = pd.read_csv(survey.export("ecotaxa_a.tsv", "ecotaxa"), sep="\t", dtype=str)
    assert set(table["object_date"]) == {"[t]", "20260302", "20260309"}


def test_the_report_draws_the_counts(survey):
    report = survey.write_report(by=BY).read_text()
    assert 'id="trends"' in report
    assert "No check covers" in report
