"""What a person has seen, split or named holds, and their likeliest slips are found."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import read_rows, run_command
from reviewing import BLUE, DARK, YELLOW, ids_of, labels_of
from torchvision.datasets import ImageFolder

from byop_lightning import Project, export
from byop_lightning.clustering.slips import candidates_of


@pytest.mark.parametrize("is_seen", [True, False])
def test_images_that_were_seen_do_not_follow_the_strays(project, is_seen):
    page = project.members(DARK)
    project.answer(dict.fromkeys(page[:12], "lemon"), seen=page if is_seen else [])
    stayed = set(labels_of(Project.open("run"))[page[12:]])
    assert (stayed == {DARK}) == is_seen
    assert set(project.table().set_index("id")["source"][page[12:]]) == {"guessed"}


def test_images_that_were_seen_in_another_copy_stay_after_a_join(project):
    other = Project.open(shutil.copytree("run", "other"))
    page = other.members(DARK)
    other.answer(dict.fromkeys(page[:12], "lemon"), seen=page)
    project.join("other")
    assert labels_of(project).equals(labels_of(other))


def test_seen_images_go_along_when_a_question_names_their_cluster(project):
    page = project.members(BLUE)
    project.answer({page[-1]: "stray"}, seen=page)
    question = next(image for image in project.suggest(200) if image == page[0])
    project.answer({question: "sky"})
    assert set(labels_of(project)[page[:-1]]) == {"sky"}


def test_a_split_holds_against_answers_for_the_other_part(project):
    first, second = project.split(BLUE)
    part = project.members(second)
    project.name(first, "sky")
    project.answer(dict.fromkeys(project.members("sky") + part[-5:], "sky"))
    assert project.members(second) != []
    assert set(labels_of(project)[part[:-5]]) == {second}
    project.merge(second, into="sky")
    assert set(labels_of(project)[part]) == {"sky"}


def test_the_name_of_an_emptied_class_is_free_in_any_letter_case(project):
    image = ids_of(project, "dark")[0]
    project.answer({image: "CROW"})
    project.answer({image: DARK})
    project.name(YELLOW, "crow")
    assert len(project.members("crow")) == 30
    assert "crow" in set(labels_of(project))


def test_the_key_after_a_plausible_class_is_doubted_more_than_a_typed_name():
    scores = np.tile([0.0, 0.7, 0.3], (3, 1))
    candidates = candidates_of(
        np.array([2, 2, 1]),
        scores=scores,
        centers=scores,
        beliefs=0 * scores,
        offers=[[], [1, 2], [1, 2]],
    )
    places, likelier = candidates.likely_slips()
    assert (places.tolist(), likelier.tolist()) == ([1, 0], [1, 1])


def test_file_names_match_before_folders():
    ids = ["owl/a.png", "jay/barn owl.png", "jay/owl 1.png", "jay/b.png"]
    np.savez("x.npz", features=np.random.default_rng(0).normal(size=(4, 8)), id=ids)
    assert run_command("data=features", "data.file=x.npz", "hydra.run.dir=run") == 0
    assert Project.open("run").search("OWL") == [ids[2], ids[1], ids[0]]


def test_the_answers_that_a_plan_asks_for_give_validation_its_share(project, capsys):
    assert export.main(["run=run", "format=folders", "split=0.2", "out=out", "dry_run=true"]) == 0
    assert "val lacks 3 classes" in capsys.readouterr().out
    assert not Path("out").exists()
    project.export("early", split=0.2)
    tied = project.plan_split()
    assert (tied.to_confirm, tied.without_val) == ([], [BLUE, YELLOW, DARK])

    labels = labels_of(project)
    project.answer(labels[project.plan_split(afresh=True).to_confirm].to_dict())
    plan = project.plan_split(afresh=True)
    assert (plan.to_confirm, plan.without_val) == ([], [])
    assert 0.17 < plan.num_val / 135 < 0.22
    sides = [
        row["side"]
        for row in read_rows(project.export("out", split=0.2, afresh=True) / "manifest.csv")
    ]
    assert (sides.count("train"), sides.count("val")) == (plan.num_train, plan.num_val)
    assert project.plan_split().num_val == plan.num_val


def test_a_splits_readme_loads_both_sides_with_the_same_numbers(project, monkeypatch):
    monkeypatch.chdir(project.export("out", split=0.2))
    names = {}
    exec(re.search(r"```python\n(.*?)```", Path("README.md").read_text(), re.DOTALL)[1], names)
    assert isinstance(names["val"], ImageFolder)
    assert names["val"].class_to_idx == names["train"].class_to_idx
    assert len(set(names["val"].targets)) < len(names["val"].classes)


def test_the_report_draws_every_class_by_its_name_and_its_grids_have_totals(project, monkeypatch):
    from byop_lightning.project.report import page

    drawn = {}
    monkeypatch.setattr(page, "_as_images", lambda titled: drawn.update(titled) or {})
    project.name(BLUE, "sky")
    text = project.write_report(by="batch").read_text()
    axes = drawn["Class sizes"].axes[0]
    assert [each.get_text() for each in axes.get_yticklabels()] == ["sky", YELLOW, DARK, "=red <b>"]
    assert sorted(bar.get_width() for bar in axes.patches) == [15, 20, 30, 50]
    assert '<th scope="row">All</th><th>135</th><th>135</th>' in text
